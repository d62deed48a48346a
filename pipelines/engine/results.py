"""Entering a finished stage's result into the record."""

from typing import Any

from pipelines.errors import Failed
from pipelines.plan.stages import Stage
from pipelines.record import Check, Drift, Layer, Mmlu, Repetition, Result, Speech, Speed, TaskScore


def enter(result: Result, stage: Stage, found: dict[str, Any], fit_bytes: int | None = None) -> None:
    if found.get("note") and found["note"] not in result.notes:
        result.notes.append(found["note"])
    match stage.kind:
        case "export_check" | "speech_export_check":
            result.checks += map(Check.model_validate, found["checks"])
        case "check" | "speech_check":
            _enter_checks(result, found, fit_bytes)
        case "mmlu":
            result.mmlu = Mmlu.model_validate(found)
        case "drift" | "drift_reference":
            result.drift = Drift.model_validate(found)
        case "speed":
            result.speed = found["speed"] and Speed.model_validate(found["speed"])
        case "speech":
            result.speech = found["speech"] and Speech.model_validate(found["speech"])
        case "repetition":
            result.repetition = Repetition.model_validate(found)
        case "tasks":
            result.tasks = list(map(TaskScore.model_validate, found["tasks"]))
    if measured := result.mmlu or result.speech or result.drift or result.speed:
        result.ran_on = measured.ran_on


def _enter_checks(result: Result, found: dict[str, Any], fit_bytes: int | None) -> None:
    result.checks += map(Check.model_validate, found["checks"])
    result.layers = list(map(Layer.model_validate, found["layers"]))
    result.size_bytes, result.bits_per_weight = found["size_bytes"], found["bits_per_weight"]
    result.files, result.ran_on = found["files"], found["ran_on"]
    if fit_bytes:
        detail = f"{found['size_bytes']:,} of {fit_bytes:,} bytes"
        result.checks.append(Check(name="fits the size", passed=found["size_bytes"] <= fit_bytes, detail=detail))
    for check in result.checks:
        if not check.passed:
            raise Failed(f"It failed the check '{check.name}': {check.detail}.")
