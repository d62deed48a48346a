"""What a browser can run, and how a build for one is told from others."""

import json
from pathlib import Path
from typing import Any

from pipelines.models import shapes
from pipelines.record import Source

BACKENDS = ("wasm", "webgpu")
GRAPHS = "onnx"  # The folder in which Transformers.js looks for graphs and weights.
SETTINGS = "transformers.js_config"  # Its key in config.json.
# Transformers.js has a class for each of these that feeds the graphs as they are exported.
FAMILIES = {"gemma3", "granite", "granite4", "lfm2", "llama", "mistral", "olmo2", "olmo3", "phi3", "qwen2", "qwen3"}
FAMILIES |= {"qwen3_5", "smollm3", "whisper"}

ROOM_TOKENS = 1024
_WASM_BYTES = 1 << 32
_RUNTIME_BYTES = 400e6  # The runtime itself, a prompt's activations, and what the allocator wastes.


def settings(folder: Path) -> dict[str, Any]:
    """Empty unless the folder is laid out for Transformers.js."""
    config = folder / "config.json"
    return dict(json.loads(config.read_text(encoding="utf-8-sig")).get(SETTINGS, {})) if config.is_file() else {}


def wasm_room(source: Source) -> int:
    """The weights that fit into wasm's memory beside a conversation of `ROOM_TOKENS`."""
    if source.task == "speech":
        heads, positions = source.config.get("encoder_attention_heads", 1), source.config.get("max_source_positions", 0)
        kept = 2 * source.config.get("decoder_layers", 1) * positions * shapes.width(source) + heads * positions**2
    else:
        (attention_outputs, _), (_, queries), *_ = shapes.layer_matrices(source)
        kept = shapes.layers(source) * (attention_outputs - queries) * ROOM_TOKENS
    # Each step copies the cache of keys and values, so it is there twice, in float32.
    return max(0, int(_WASM_BYTES - _RUNTIME_BYTES - 2 * 4 * kept))
