"""Do the builder's arithmetic on weights in float32 (onnxruntime-genai 0.15.2).

It adds 1 to some families' norms and takes the exponential of decay rates in the checkpoint's own type.
In bf16 that rounds them to three digits, even for an fp32 export, and nothing fails. It also rounds the
scale of Gemma's embeddings to two decimals.
"""

from typing import Any

import torch


class ExactVectors:
    """A mixin for the builder's decoder classes."""

    embed_attrs: dict[str, Any]
    hidden_size: int

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.embed_attrs["scale"] == round(self.hidden_size**0.5, 2):
            self.embed_attrs["scale"] = self.hidden_size**0.5

    def load_weights(self, path: str) -> Any:
        model = super().load_weights(path)  # type: ignore[misc]
        if isinstance(model, torch.nn.Module):  # The reader of quantized checkpoints gives something else.
            for parameter in model.parameters():
                if parameter.ndim == 1:
                    parameter.data = parameter.data.float()
        return model
