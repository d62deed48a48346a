"""Trying an untested family on a shrunken copy with random weights, before any real weights are fetched."""

import logging
import textwrap
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from olive.hardware import AcceleratorSpec
from olive.model import HfModelHandler
from olive.passes.olive_pass import create_pass_from_dict
from transformers import AutoConfig

from pipelines.measure import agreement
from pipelines.models import shrink
from pipelines.passes.mobius_builder import PressMobiusBuilder
from pipelines.passes.model_builder import PressModelBuilder
from pipelines.quant import matrices
from pipelines.runtime import providers, segments, source_model, widen
from pipelines.runtime.decoder import Decoder, Logits
from pipelines.runtime.genai import GenaiModel
from pipelines.runtime.onnx_decoder import OnnxDecoder
from pipelines.runtime.package import Package
from pipelines.runtime.torch_decoder import TorchDecoder

logger = logging.getLogger(__name__)
PROMPT_TOKENS = 160  # Longer than the shrunken window, and than the context at which its RoPE stretches.
_STEPS = 4
_LEAST_QUANTIZABLE = 0.75  # Of the parameters. Norms and position tables stay float, and weigh more in a small model.
_EXPORTERS = {exporter.__name__: exporter for exporter in (PressModelBuilder, PressMobiusBuilder)}


@dataclass(frozen=True)
class Outcome:
    outcome: Literal["passed", "failed", "not tried"]
    detail: str


@dataclass(frozen=True)
class Export:
    exporter: str
    precision: str = "fp32"
    provider: str = "CPUExecutionProvider"


@torch.no_grad()
def run(real: Path, export: Export, scratch: Path, *, trust_remote_code: bool = False) -> Outcome:
    """The folder `real` holds the real model's config. The copy is left in `scratch`/source."""
    source, artifact = scratch / "source", scratch / "export"
    tokens = np.random.default_rng(0).integers(10, shrink.VOCABULARY, PROMPT_TOKENS).tolist()
    # Each step runs other people's code on a model that nobody has tried it on, so any error is an answer.
    try:
        config = AutoConfig.from_pretrained(real, trust_remote_code=trust_remote_code)
        shrink.save(config, source, trust_remote_code=trust_remote_code)
        model = source_model.load_stored(source, trust_remote_code=trust_remote_code, dtype=torch.float32)
        expected = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy()
    except Exception as error:
        return Outcome("not tried", f"its config can't be shrunk ({_cause(error)})")

    doing, errors = "the export", []
    try:
        _export(source, artifact, export, trust_remote_code)
        share = sum(matrix.size for matrix in matrices.find(Package.open(artifact))) / model.num_parameters()
        runnable = widen.runnable(artifact, providers.cpu(), scratch)
        readers: dict[str, Callable[[], Logits]] = {
            "the exported graph": lambda: segments.exact_logits(runnable, tokens),
            "onnxruntime-genai": lambda: GenaiModel(runnable, providers.cpu()).logits(tokens, _STEPS),
            "scoring the export": lambda: _scored(OnnxDecoder(runnable, providers.cpu()), tokens),
            "scoring the source": lambda: _scored(
                TorchDecoder(source, trust_remote_code=trust_remote_code, lean=True), tokens
            ),
        }
        for doing, read in readers.items():
            logits = read()
            reference = expected[-len(logits) :] if doing.startswith("scoring") else expected
            check = agreement.parity(reference, logits, export.precision)
            if not check.passed:
                return Outcome("failed", f"{doing} is wrong: {check.detail.partition(',')[0]}")
            errors.append(agreement.relative_error(reference, logits))
    except (MemoryError, OSError):
        raise
    except Exception as error:
        return Outcome("failed", f"{doing} stops with {_cause(error)}")
    if share < _LEAST_QUANTIZABLE:
        return Outcome("failed", f"only {share:.0%} of its weights are exported in a form that can be quantized")
    return Outcome("passed", f"logit error {max(errors):.0e}")


def _export(source: Path, artifact: Path, export: Export, trust_remote_code: bool) -> None:
    device = "cpu" if export.provider == "CPUExecutionProvider" else "gpu"
    step = create_pass_from_dict(
        _EXPORTERS[export.exporter],
        {"precision": export.precision},
        disable_search=True,
        accelerator_spec=AcceleratorSpec(device, export.provider),
    )
    step.run(HfModelHandler(str(source), load_kwargs={"trust_remote_code": trust_remote_code}), str(artifact))


def _scored(decoder: Decoder, tokens: list[int]) -> Logits:
    """The last logits, reached as the scorer does: after another text with the same start, and then step by step."""
    decoder.logits(tokens[:100] + tokens[:20], 1)
    rows = [decoder.logits(tokens[:-1], 40), decoder.logits(tokens, 1)]
    return np.concatenate(rows)


def _cause(error: Exception) -> str:
    """One line for the message. The traceback goes to the log."""
    logger.warning("The trial stopped", exc_info=error)
    # A bare assertion has no message, but its own line says what was wanted.
    said = str(error).strip() or str(traceback.extract_tb(error.__traceback__)[-1].line)
    return f"{type(error).__name__}: {textwrap.shorten(said.splitlines()[0].rpartition('Status Message:')[2], 160)}"
