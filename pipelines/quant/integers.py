"""A block-quantized matrix as bytes with one scale per output, which is all that an integer MatMul can take."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipelines.quant.stored import Bytes, Stored

ZERO = 128
_REACH = 127
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class WholeBytes:
    """weight[input, output] = (byte - ZERO) * scales[output] * input_scales[input]."""

    codes: Bytes
    scales: Floats
    input_scales: Floats


@dataclass(frozen=True)
class Nibbles:
    """weight[input, output] = (nibble * steps[block, output] + offsets[block, output] - ZERO) * scales[output].

    The low halves of the bytes hold the first half of a block, so that a shift unpacks it without interleaving.
    """

    codes: Bytes  # [blocks, block / 2, outputs]
    steps: Bytes  # [blocks, 1, outputs], like the offsets.
    offsets: Bytes
    scales: Floats


def _positive(values: Floats) -> Floats:
    return np.where(values > 0, values, np.float32(1))


def whole_bytes(stored: Stored, width: int) -> WholeBytes:
    weights = stored.codes.astype(np.float32)
    weights -= stored.zeros[..., None]
    weights *= stored.scales[..., None]
    weights = weights.reshape(len(weights), -1)[:, :width]
    # An input with large weights would otherwise set every output's scale.
    input_scales = _positive(np.sqrt(np.einsum("oi,oi->i", weights, weights) / len(weights)))
    weights /= input_scales
    scales = _positive(np.maximum(weights.max(1), -weights.min(1))) / np.float32(_REACH)
    weights /= scales[:, None]
    weights += ZERO
    return WholeBytes(np.rint(weights, out=weights).astype(np.uint8).T, scales, input_scales)


def nibbles(stored: Stored) -> Nibbles:
    """The codes stay as they were chosen. Each block's scale is rounded to a whole multiple of its output's."""
    mirrored = stored.scales < 0
    codes = np.where(mirrored[..., None], 15 - stored.codes, stored.codes)
    zeros = np.where(mirrored, 15 - stored.zeros, stored.zeros).astype(np.float32)
    spacing = np.abs(stored.scales).astype(np.float32)
    scales = _positive((np.maximum(zeros, 15 - zeros) * spacing).max(1)) / np.float32(_REACH)
    spacing /= scales[:, None]
    steps, middle = np.rint(spacing), codes.mean(-1, dtype=np.float32)
    offsets = np.rint(ZERO + (middle - zeros) * spacing - middle * steps).clip(0, 255 - 15 * steps)
    first, second = np.split(codes, 2, axis=-1)
    return Nibbles(
        (first | second << 4).transpose(1, 2, 0),
        steps.astype(np.uint8).T[:, None],
        offsets.astype(np.uint8).T[:, None],
        scales,
    )
