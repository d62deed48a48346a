"""The checks that every text artifact must pass before it is measured or published."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime_genai as og

from pipelines.errors import Failed
from pipelines.job import Job
from pipelines.measure import agreement, inventory
from pipelines.record import Check
from pipelines.runtime import providers, segments, widen
from pipelines.runtime.decoder import Logits
from pipelines.runtime.genai import GenaiModel
from pipelines.runtime.package import Package

EXPORT_CHECK = "export matches its checkpoint"
_STEPS = 4
_GENERATED = 12
_NUMBER_TYPES = {ir.DataType.FLOAT16: "fp16", ir.DataType.BFLOAT16: "bf16"}


def number_type(folder: Path) -> str:
    """The type that the graph computes in, which is its cache's."""
    inputs = Package.open(folder).models["decoder"].graph.inputs
    return next((_NUMBER_TYPES[value.dtype] for value in inputs if value.dtype in _NUMBER_TYPES), "fp32")


def saved_reference(job: Job) -> tuple[dict[str, Any], Logits]:
    folder = job.inputs["reference"]
    return json.loads((folder / "probe.json").read_text(encoding="utf-8")), np.load(folder / "logits.npy")


def export(job: Job) -> dict[str, Any]:
    """An export must be the checkpoint it was made from, before anything is made from it."""
    probe, expected = saved_reference(job)
    logits = segments.exact_logits(widen.runnable(job.model(), providers.cpu(), job.scratch), probe["tokens"])
    return export_result(agreement.parity(expected, logits, number_type(job.model()), EXPORT_CHECK))


def export_result(check: Check) -> dict[str, Any]:
    if not check.passed:
        raise Failed(
            f"The export does not compute what its checkpoint does ({check.detail}), so nothing was made from it."
        )
    return {"checks": [check.model_dump()]}


def open_artifact(job: Job, *, software: bool) -> GenaiModel:
    provider = providers.choose(job.model(), software=software)
    try:
        return GenaiModel(widen.runnable(job.model(), provider, job.scratch), provider)
    except RuntimeError as error:
        raise Failed(f"onnxruntime-genai can't load the artifact: {error}") from error


def against_source(job: Job, facts: dict[str, Any], expected: Logits, logits: Logits, tolerance: str) -> list[Check]:
    if job.options["own_baseline"]:
        return []
    bits = min((layer["bits"] for layer in facts["layers"]), default=32)
    if bits <= 8:
        return [agreement.under_ceiling(expected, logits, bits)]
    return [agreement.parity(expected, logits, tolerance)]


def load_check(model: GenaiModel) -> Check:
    """Only reached if it did: `open_artifact` fails the stage otherwise."""
    return Check(name="loads", passed=True, detail=f"onnxruntime-genai {og.__version__} on {model.stamp['ran_on']}")


def stop_token_check(model: GenaiModel, wanted: list[int]) -> Check:
    stops = np.atleast_1d(model.config["model"]["eos_token_id"]).tolist()
    return Check(
        name="has the stop tokens", passed=set(wanted) <= set(stops), detail=f"{stops}; the source has {wanted}"
    )


def artifact(job: Job) -> dict[str, Any]:
    probe, expected = saved_reference(job)
    facts = inventory.describe(job.model(), probe["parameters"])
    model = open_artifact(job, software=True)
    # A GPU's half-precision kernels also add up in half precision, which the CPU's do not.
    tolerance = number_type(job.model()) if model.stamp["ran_on"] == "cpu" else "bf16"
    checks = [
        load_check(model),
        stop_token_check(model, probe["stop_tokens"]),
        *_text_checks(model, probe),
        *against_source(job, facts, expected, model.logits(probe["tokens"], _STEPS), tolerance),
    ]
    return facts | {"ran_on": model.stamp["ran_on"], "checks": [check.model_dump() for check in checks]}


def _text_checks(model: GenaiModel, probe: dict[str, Any]) -> Iterator[Check]:
    tokenizer = og.Tokenizer(model.model)

    def differs(sample: str, expected: list[int]) -> bool:
        tokens = tokenizer.encode(sample).tolist()
        # Whether a first token is added is the caller's choice, not the vocabulary's.
        return tokens != expected and not (tokens[1:] == expected and tokens[0] in probe["marks"])

    wrong = [sample for sample, expected in probe["spellings"].items() if differs(sample, expected)]
    detail = f"differs on {wrong[0][:40]!r}" if wrong else f"{len(probe['spellings'])} texts"
    yield Check(name="tokenises as the source does", passed=not wrong, detail=detail)

    reply = list(model.generate(probe["prompt"], _GENERATED, stop=False))
    text = tokenizer.decode(np.array(reply, np.int32))
    yield Check(name="generates", passed=len(reply) == _GENERATED, detail=f"What is the capital of France? {text!r}")
