"""Rotating the residual stream, as in QuaRot (Ashkboos et al., 2024), so that no weight stands out from its block."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_WIDEST_FACTOR = 256
_CHUNK_NUMBERS = 1 << 20


def _hartley(size: int) -> Tensor:
    """Orthogonal at any size, and nearly as even as Hadamard's. Its signs keep a constant row from becoming a spike."""
    angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
    signs = np.where(np.random.RandomState(size).rand(size, 1) < 0.5, -1, 1)
    return torch.from_numpy(signs * (np.cos(angles) + np.sin(angles)) / math.sqrt(size))


@dataclass(frozen=True)
class Rotation:
    """The Kronecker product of two small orthogonal matrices, which costs next to nothing to store or apply."""

    outer: Tensor
    inner: Tensor

    @classmethod
    def of(cls, width: int) -> "Rotation | None":
        outer = next(size for size in range(math.isqrt(width), 0, -1) if width % size == 0)
        return cls(_hartley(outer), _hartley(width // outer)) if width // outer <= _WIDEST_FACTOR else None

    def __call__(self, rows: Tensor) -> Tensor:
        """rows · R, in at least float32."""
        turned = rows.new_empty(rows.shape, dtype=torch.promote_types(rows.dtype, torch.float32))
        outer, inner = self.outer.T.to(turned), self.inner.to(turned)
        step = max(1, _CHUNK_NUMBERS // rows.shape[1])
        for part, result in zip(torch.split(rows, step), torch.split(turned, step), strict=True):
            grids = part.to(turned).reshape(len(part), len(outer), len(inner))
            result.copy_((outer @ (grids @ inner)).flatten(1))
        return turned


@dataclass(frozen=True)
class Basis:
    """How a matrix of the build, and what flows through it, differ from the source's. By default they don't."""

    reads: Rotation | None = None
    writes: Rotation | None = None
    gains: Tensor | None = None  # The weights of the norm before it, which move into the matrix.

    def weights(self, weights: Tensor) -> Tensor:
        if self.gains is not None:
            weights = weights * self.gains.to(weights.device)
        if self.reads:
            weights = self.reads(weights)
        return self.writes(weights.T).T if self.writes else weights

    def before_gains(self, inputs: Tensor) -> Tensor:
        if self.gains is None:
            return inputs
        gains = self.gains.to(inputs)
        return torch.where(gains == 0, 0, inputs / gains)

    def inputs(self, inputs: Tensor) -> Tensor:
        inputs = self.before_gains(inputs)
        return self.reads(inputs) if self.reads else inputs

    def gradients(self, gradients: Tensor) -> Tensor:
        return self.writes(gradients) if self.writes else gradients

    def hessian(self, hessian: Tensor) -> Tensor:
        """In float64, since a few huge activations, once spread over every entry, would round the rest away."""
        return self.inputs(self.inputs(hessian.double()).T) if self.reads else hessian
