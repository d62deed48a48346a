"""Fused block-quantization kernels for the CPU.

Each works on a tile of rows held as [position in block, row], so that every SIMD lane has a block
of its own and nothing is summed across lanes. They release the GIL and the caller brings the
threads: Numba's own pool would compete with torch's.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]
_TILE = 64
_F = np.float32
_Kernel = TypeVar("_Kernel", bound=Callable[..., None])


def _jit(kernel: _Kernel) -> _Kernel:
    fastmath = {"contract", "nnan", "ninf", "nsz"}
    compiled: _Kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath=fastmath)(kernel)
    return compiled


@_jit
def _load(weights: Array, row: int, rows: int, start: int, count: int, tile: Array) -> None:
    for k in range(count):
        for j in range(rows):
            tile[k, j] = weights[row + j, start + k]


@_jit
def search(
    weights: Array, importance: Array, block: int, top: int, candidates: Array, scales: Array, zeros: Array
) -> None:
    """Per block, the candidate grid with the least weighted squared error, its scale refitted by least squares.

    A candidate is (levels added to the range, shift of the zero point before rounding).
    """
    tile = np.zeros((block, _TILE), _F)
    state = np.zeros((10, _TILE), _F)
    low, span, inverse, zero, best = state[0], state[1], state[2], state[3], state[4]
    best_scale, best_zero = state[5], state[6]
    rr, rl, ll = np.zeros(_TILE, _F), np.zeros(_TILE, _F), np.zeros(_TILE, _F)
    limit = _F(top)
    for row in range(0, weights.shape[0], _TILE):
        rows = min(_TILE, weights.shape[0] - row)
        for index in range(scales.shape[1]):
            start = index * block
            count = min(block, weights.shape[1] - start)
            _load(weights, row, rows, start, count, tile)
            low[:], span[:], best[:] = 0, 0, 1e30
            for k in range(count):
                for j in range(rows):
                    low[j] = min(low[j], tile[k, j])
                    span[j] = max(span[j], tile[k, j])
            for j in range(rows):
                span[j] = max(span[j] - low[j], _F(1e-30))
            for c in range(len(candidates)):
                levels = limit + candidates[c, 0]
                for j in range(rows):
                    inverse[j] = levels / span[j]
                    centred = -low[j] * inverse[j] - candidates[c, 0] / _F(2) + candidates[c, 1]
                    zero[j] = min(max(np.rint(centred), _F(0)), limit)
                rr[:], rl[:], ll[:] = 0, 0, 0
                for k in range(count):
                    weight = importance[start + k]
                    for j in range(rows):
                        exact = tile[k, j] * inverse[j]
                        level = min(max(np.rint(exact), -zero[j]), limit - zero[j])
                        rest = exact - level
                        rr[j] += weight * rest * rest
                        rl[j] += weight * rest * level
                        ll[j] += weight * level * level
                for j in range(rows):
                    stretch = rl[j] / max(ll[j], _F(1e-20))
                    error = (rr[j] - stretch * rl[j]) / (levels * levels)
                    if error < best[j]:
                        best[j], best_scale[j], best_zero[j] = error, (_F(1) + stretch) / inverse[j], zero[j]
            for j in range(rows):
                scales[row + j, index], zeros[row + j, index] = best_scale[j], best_zero[j]


@_jit
def encode(weights: Array, block: int, top: int, scales: Array, zeros: Array, codes: Array) -> None:
    """Round every weight to its block's grid."""
    for row in range(0, weights.shape[0], 16):
        for index in range(scales.shape[1]):
            start = index * block
            for j in range(row, min(row + 16, weights.shape[0])):
                inverse, zero = _F(1) / scales[j, index], _F(zeros[j, index])
                for k in range(start, min(start + block, weights.shape[1])):
                    codes[j, k] = np.uint8(min(max(np.rint(weights[j, k] * inverse) + zero, _F(0)), _F(top)))


@_jit
def sweep(
    weights: Array, carried: Array, feedback: Array, top: int, scales: Array, zeros: Array, codes: Array, errors: Array
) -> None:
    """Round inputs one after another, each corrected for the errors before it. Arrays are [input, row]."""
    value = np.zeros(_TILE, _F)
    past = np.zeros((len(weights), _TILE), _F)
    for row in range(0, weights.shape[1], _TILE):
        rows = min(_TILE, weights.shape[1] - row)
        for k in range(len(weights)):
            for j in range(rows):
                value[j] = weights[k, row + j] + carried[k, row + j]
            for earlier in range(k):
                share = feedback[earlier, k]
                for j in range(rows):
                    value[j] += share * past[earlier, j]
            for j in range(rows):
                scale, zero = scales[k, row + j], zeros[k, row + j]
                code = min(max(np.rint(value[j] / scale) + zero, _F(0)), _F(top))
                past[k, j] = weights[k, row + j] - (code - zero) * scale
                codes[k, row + j], errors[k, row + j] = np.uint8(code), past[k, j]
