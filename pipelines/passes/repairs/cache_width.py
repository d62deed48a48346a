"""State the head size in the shapes of the key-value cache.

The builder of onnxruntime-genai 0.15 leaves it symbolic, for the sake of compressed caches. Tools that size
their buffers from the graph then fail, among them the evaluator that olive-ai 0.13.0 uses by default.
"""

from typing import Any


class CacheWidth:
    """A mixin for the builder's decoder classes."""

    head_size: int

    def make_key_value_cache_shape(self, layer: int, shape: list[Any]) -> list[Any]:
        found = super().make_key_value_cache_shape(layer, shape)  # type: ignore[misc]
        return [self.head_size if size == "kv_cache_dim" else size for size in found]
