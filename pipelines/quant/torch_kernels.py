"""The kernels of `cpu_kernels` in torch, for a GPU. Same arguments, same results."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def search(
    weights: Tensor, importance: Tensor, block: int, top: int, candidates: Tensor, scales: Tensor, zeros: Tensor
) -> None:
    padding = (0, -weights.shape[1] % block)
    blocks = pad(weights, padding).reshape(len(weights), -1, block)
    weight = pad(importance, padding).reshape(-1, block)
    low = blocks.amin(-1, keepdim=True).clamp(max=0)
    span = (blocks.amax(-1, keepdim=True).clamp(min=0) - low).clamp(min=1e-30)
    best = torch.full_like(scales, torch.inf)
    for extra, shift in candidates.tolist():
        inverse = (top + extra) / span
        zero = (-low * inverse - extra / 2 + shift).round().clamp(0, top)
        exact = blocks * inverse
        level = exact.round().clamp(-zero, top - zero)
        rest = exact - level
        along = (weight * rest * level).sum(-1)
        stretch = along / (weight * level * level).sum(-1).clamp(min=1e-20)
        error = ((weight * rest * rest).sum(-1) - stretch * along) / (top + extra) ** 2
        better = error < best
        best = torch.where(better, error, best)
        scales.copy_(torch.where(better, (1 + stretch) / inverse[..., 0], scales))
        zeros.copy_(torch.where(better, zero[..., 0].to(zeros.dtype), zeros))


def encode(weights: Tensor, block: int, top: int, scales: Tensor, zeros: Tensor, codes: Tensor) -> None:
    index = torch.arange(weights.shape[1], device=weights.device) // block
    codes.copy_(((weights / scales[:, index]).round() + zeros[:, index]).clamp(0, top))


def sweep(
    weights: Tensor,
    carried: Tensor,
    feedback: Tensor,
    top: int,
    scales: Tensor,
    zeros: Tensor,
    codes: Tensor,
    errors: Tensor,
) -> None:
    for k in range(len(weights)):
        value = weights[k] + carried[k] + feedback[:k, k] @ errors[:k]
        code = ((value / scales[k]).round() + zeros[k]).clamp(0, top)
        codes[k], errors[k] = code, weights[k] - (code - zeros[k]) * scales[k]
