"""The inputs that onnxruntime-genai would give a decoder graph."""

import re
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


def is_recurrent(name: str) -> bool:
    """Whether an input is state of a fixed size, and not a cache of keys or values that grows with the text."""
    return name.startswith("past") and not name.endswith((".key", ".value"))


def present_name(past_name: str) -> str:
    """The output that is this input's next value."""
    return re.sub("^past(_key_values)?", "present", past_name)


def empty_inputs(model: ir.Model, head_size: int) -> Feeds:
    """No cached positions, recurrent state at zero, no image and no audio."""
    feeds = {}
    for value in model.graph.inputs:
        name, shape, dtype = str(value.name), value.shape, value.dtype
        if shape is None or dtype is None:
            continue
        width = shape[-1] if isinstance(shape[-1], int) else head_size
        if is_recurrent(name):
            feeds[name] = np.zeros((1, *(int(str(size)) for size in shape[1:])), dtype.numpy())
        elif name.startswith("past"):
            feeds[name] = np.zeros((1, int(str(shape[1])), 0, width), dtype.numpy())
        elif name.endswith("_features"):
            feeds[name] = np.zeros((0, width), dtype.numpy())
    return feeds
