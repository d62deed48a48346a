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
    folder: Path,
    scratch: Path,
    *,
    trust_remote_code: bool = False,
    parallel: bool = False,
    lean: bool = False,
    quick: bool = False,
) -> Decoder:
    if is_onnx(folder):
        from pipelines.runtime.onnx_decoder import OnnxDecoder

        provider = providers.choose(folder)
        return OnnxDecoder(widen.runnable(folder, provider, scratch), provider, parallel=parallel)
    from pipelines.runtime.torch_decoder import TorchDecoder

    return TorchDecoder(folder, trust_remote_code=trust_remote_code, lean=lean, quick=quick)


def open_generator(folder: Path, scratch: Path, *, trust_remote_code: bool = False) -> Generator:
    if is_onnx(folder):
        from pipelines.runtime.genai import GenaiModel

        provider = providers.choose(folder)
        return GenaiModel(widen.runnable(folder, provider, scratch), provider)
    from pipelines.runtime.torch_model import TorchModel

    return TorchModel(folder, precision=baseline_precision(folder), trust_remote_code=trust_remote_code)


def baseline_precision(folder: Path) -> str:
    """What the source generates in. fp32 is the faster only on a CPU without bf16, and it must have the room."""
    from pipelines import machine
    from pipelines.runtime import source_model

    device = source_model.best_device()
    has_room = 2 * source_model.checkpoint_bytes(folder) < 0.7 * machine.memory_bytes()
    return "fp32" if has_room and device.type == "cpu" and not source_model.runs_in_bf16(folder, device) else "bf16"
