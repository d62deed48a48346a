"""Let mobius-onnx 0.1.0 read a checkpoint as we hold it.

It refuses weights behind a link, which is how the Hub's cache and our store have them, and doesn't know
the pickled format that many older models still come in.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file


def read(folder: str) -> dict[str, torch.Tensor]:
    weights = {}
    for file in sorted(Path(folder).glob("model*.safetensors")):
        weights.update(load_file(file))
    if not weights:
        for file in sorted(Path(folder).glob("pytorch_model*.bin")):
            weights.update(torch.load(file, map_location="cpu", weights_only=True))
    return weights
