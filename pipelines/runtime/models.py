"""Opening a model folder of either kind. Imports are late so that an ONNX stage never loads torch."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from pipelines.runtime import providers, widen
from pipelines.runtime.decoder import Decoder, is_onnx


class Generator(Protocol):
    context_length: int
    stamp: dict[str, str]

    def generate(self, prompt: Sequence[int], count: int, *, stop: bool = True) -> Iterator[int]: ...


def open_decoder(
    folder: Path, scratch: Path, *, trust_remote_code: bool = False, parallel: bool = False, lean: bool = False
) -> Decoder:
    if is_onnx(folder):
        from pipelines.runtime.onnx_decoder import OnnxDecoder

        provider = providers.choose(folder)
        return OnnxDecoder(widen.runnable(folder, provider, scratch), provider, parallel=parallel)
    from pipelines.runtime.torch_decoder import TorchDecoder

    return TorchDecoder(folder, trust_remote_code=trust_remote_code, lean=lean)


def open_generator(folder: Path, scratch: Path, *, trust_remote_code: bool = False) -> Generator:
    if is_onnx(folder):
        from pipelines.runtime.genai import GenaiModel

        provider = providers.choose(folder)
        return GenaiModel(widen.runnable(folder, provider, scratch), provider)
    from pipelines.runtime.torch_model import TorchModel

    return TorchModel(folder, precision=baseline_precision(folder), trust_remote_code=trust_remote_code)


def baseline_precision(folder: Path) -> str:
    """What the source generates in: fp32 on a CPU that has room for it, and otherwise bf16."""
    from pipelines import machine
    from pipelines.runtime import source_model

    room = 2 * source_model.checkpoint_bytes(folder) < 0.7 * machine.memory_bytes()
    return "fp32" if room and source_model.best_device().type == "cpu" else "bf16"
