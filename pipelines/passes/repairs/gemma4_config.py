"""Show mobius-onnx 0.1.0 a Gemma 4 config in the form it reads.

transformers 5.27 keeps the head size and key/value head count of the full-attention layers in
`per_layer_config`, and raises when they are read from the config as a whole.
"""

from typing import Any

from transformers import AutoConfig

_from_pretrained = AutoConfig.from_pretrained


def from_pretrained(*arguments: Any, **options: Any) -> Any:
    config = _from_pretrained(*arguments, **options)
    text = config.get_text_config()
    if text.model_type == "gemma4_text":
        full = text.per_layer_config[text.layer_types.index("full_attention")]
        head_size, heads = full.head_dim, full.num_key_value_heads
        text.per_layer_config = None
        text.global_head_dim, text.num_global_key_value_heads = head_size, heads
    return config
