"""The inputs that onnxruntime-genai would give a decoder graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]


def token_feeds(tokens: Sequence[int], past: int) -> Feeds:
    total = past + len(tokens)
    return {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(past, total, dtype=np.int64)[None],
    }


def empty_inputs(model: ir.Model, head_size: int) -> Feeds:
    """No cached positions, no image and no audio."""
    feeds = {}
    for value in model.graph.inputs:
        name, shape, dtype = str(value.name), value.shape, value.dtype
        if shape is None or dtype is None:
            continue
        width = shape[-1] if isinstance(shape[-1], int) else head_size
        if name.startswith("past"):
            feeds[name] = np.zeros((1, int(str(shape[1])), 0, width), dtype.numpy())
        elif name.endswith("_features"):
            feeds[name] = np.zeros((0, width), dtype.numpy())
    return feeds
