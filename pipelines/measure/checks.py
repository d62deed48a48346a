"""The checks that every text artifact must pass before it is measured or published."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime_genai as og

from pipelines.errors import Failed
from pipelines.measure import agreement, inventory, known_reply, spelling
from pipelines.models import web
from pipelines.record import Check, Inventory, KnownReply
from pipelines.runtime import providers, segments, widen
from pipelines.runtime.decoder import Logits
from pipelines.runtime.genai import GenaiModel
from pipelines.runtime.model_folder import ModelFolder
from pipelines.runtime.package import Package

EXPORT_CHECK = "export matches its checkpoint"
_STEPS = 4
_GENERATED = 12
_SCORER_TOKENS = 48
_SHORT_PROMPT = 31  # From 32 tokens, WebGPU's attention takes another kernel.
_NUMBER_TYPES = {ir.DataType.FLOAT16: "fp16", ir.DataType.BFLOAT16: "bf16"}


def number_type(folder: Path) -> str:
    """The type that the graph computes in, which is its cache's."""
    inputs = Package.open(folder).models["decoder"].graph.inputs
    return next((_NUMBER_TYPES[value.dtype] for value in inputs if value.dtype in _NUMBER_TYPES), "fp32")


def saved_reference(folder: Path) -> tuple[dict[str, Any], Logits]:
    return json.loads((folder / "probe.json").read_text(encoding="utf-8")), np.load(folder / "logits.npy")


def export(build: ModelFolder, reference: Path) -> Check:
    probe, expected = saved_reference(reference)
    logits = segments.exact_logits(widen.runnable(build.folder, providers.cpu(), build.scratch), probe["tokens"])
    return insist(agreement.parity(expected, logits, number_type(build.folder), EXPORT_CHECK))


def insist(check: Check) -> Check:
    if not check.passed:
        raise Failed(
            f"The export does not compute what its checkpoint does ({check.detail}), so nothing was made from it."
        )
    return check


def open_artifact(build: ModelFolder, *, software: bool) -> GenaiModel:
    provider = providers.choose(build.folder, software=software)
    try:
        return GenaiModel(widen.runnable(build.folder, provider, build.scratch), provider)
    except RuntimeError as error:
        raise Failed(f"onnxruntime-genai can't load the artifact: {error}") from error


def against_source(facts: Inventory, expected: Logits, logits: Logits, tolerance: str) -> Check:
    bits = min((layer.bits for layer in facts.layers), default=32)
    if bits <= 8:
        return agreement.under_ceiling(expected, logits, bits)
    return agreement.parity(expected, logits, tolerance)


def load_check(model: GenaiModel) -> Check:
    """Only reached if it did: `open_artifact` fails the stage otherwise."""
    return Check(name="loads", passed=True, detail=f"onnxruntime-genai {og.__version__} on {model.stamp['ran_on']}")


def stop_token_check(model: GenaiModel, wanted: list[int]) -> Check:
    stops = np.atleast_1d(model.config["model"]["eos_token_id"]).tolist()
    return Check(
        name="has the stop tokens", passed=set(wanted) <= set(stops), detail=f"{stops}; the source has {wanted}"
    )


def _tolerance(build: ModelFolder, model: GenaiModel) -> str:
    """A GPU's half-precision kernels also add up in half precision, which the CPU's do not."""
    return number_type(build.folder) if model.stamp["ran_on"] == "cpu" else "bf16"


def artifact(
    build: ModelFolder, reference: Path, *, has_source: bool
) -> tuple[Inventory, str, list[Check], KnownReply | None]:
    """What it holds, what it ran on, its checks, and a reply of its."""
    probe, expected = saved_reference(reference)
    facts = inventory.describe(build.folder, probe["parameters"])
    model = open_artifact(build, software=False)
    ran_on, tolerance = model.stamp["ran_on"], _tolerance(build, model)
    checks = [load_check(model), stop_token_check(model, probe["stop_tokens"]), *_text_checks(model, probe)]
    if has_source:
        checks.append(against_source(facts, expected, model.logits(probe["tokens"], _STEPS), tolerance))
    tokens = probe["tokens"][:_SCORER_TOKENS]
    shipped = model.logits(tokens, _STEPS)
    reply = known_reply.of(model, probe["prompt"], probe["first_tokens"])
    del model  # Two copies of a large model would not fit.
    checks.append(_scored_as_shipped(build, facts, tokens, shipped, tolerance))
    if (adapter := providers.choose(build.folder, software=True)).software:
        ran_on = adapter.ran_on
        checks.append(_on_software_adapter(build, tokens, shipped))
    return facts, ran_on, checks, reply


def _on_software_adapter(build: ModelFolder, tokens: list[int], on_cpu: Logits) -> Check:
    """At the CPU's own limit. Mesa's adapter gets a long prompt's attention wrong, whatever the model."""
    model, name = open_artifact(build, software=True), "matches the CPU on the software WebGPU adapter"
    # Only a web build is sure not to have its activations rounded on the CPU.
    tolerance = number_type(build.folder) if web.settings(build.folder) else "fp16"
    at_once = agreement.parity(on_cpu, model.logits(tokens, _STEPS), tolerance, name)
    if at_once.passed:
        return at_once
    in_steps = agreement.parity(on_cpu, model.logits(tokens, len(tokens) - _SHORT_PROMPT), tolerance, name)
    if not in_steps.passed:
        return at_once
    detail = (
        f"The software WebGPU adapter has a fault of its own. Given {len(tokens) - _STEPS} tokens at once, it is "
        f"wrong: {at_once.detail}. Given {_SHORT_PROMPT} and then one at a time, it is right: {in_steps.detail}."
    )
    return Check(name=name, passed=True, detail=detail, caution=True)


def _scored_as_shipped(
    build: ModelFolder, facts: Inventory, tokens: list[int], shipped: Logits, tolerance: str
) -> Check:
    """Scores come from a rewritten graph. It is fed as the runtime was: a prompt, then a token at a time."""
    decoder, prompt = build.decoder(), len(tokens) - _STEPS
    rows = [decoder.logits(tokens[:prompt], prompt // 2)]
    rows += [decoder.logits(tokens[: prompt + step + 1], 1) for step in range(_STEPS)]
    scored = np.concatenate(rows)
    if tolerance == "fp32" and any(layer.bits <= 8 for layer in facts.layers):
        tolerance = "fp16"  # The fast kernels round activations to 8 bits, which magnifies a last digit's difference.
    return agreement.parity(shipped[-len(scored) :], scored, tolerance, "is scored as it is shipped")


def on_its_own(build: ModelFolder, reference: Path) -> list[Check]:
    """What can be said of an ONNX model without its source."""
    probe, _ = saved_reference(reference)
    model = open_artifact(build, software=False)
    shipped = model.logits(probe["tokens"], _STEPS)
    checks = [agreement.finite(shipped)]
    if checks[0].passed:
        checks.append(agreement.predicts_text(shipped, probe["tokens"]))
    return checks


def _text_checks(model: GenaiModel, probe: dict[str, Any]) -> Iterator[Check]:
    tokenizer = og.Tokenizer(model.model)
    yield spelling.check(model, tokenizer.encode, probe)

    reply = list(model.generate(probe["prompt"], _GENERATED, stop=False))
    text = tokenizer.decode(np.array(reply, np.int32)) if reply else ""  # Decoding nothing kills the process.
    yield Check(name="generates", passed=len(reply) == _GENERATED, detail=f"What is the capital of France? {text!r}")
