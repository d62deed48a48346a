"""A run as stages, each a function of its inputs and known by a key made from them."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pipelines import machine
from pipelines.models import shapes
from pipelines.plan import recipes, variants
from pipelines.record import Record, Result, Source


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True, eq=False)
class Stage:
    kind: str  # Names its function in the worker.
    label: str
    options: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, "Stage | str"] = field(default_factory=dict)  # A string is a path within the store.
    precision: str = "pytorch"  # Of the model it makes or runs; for estimates only.
    timed: bool = False  # It gets the machine to itself.

    @cached_property
    def key(self) -> str:
        inputs = {name: item if isinstance(item, str) else item.key for name, item in self.inputs.items()}
        order = list(self.options.get("workflow", {}).get("passes", {}))
        toolchain = None if self.kind == "source" else machine.versions()
        return f"{self.kind}-{fingerprint([self.options, order, inputs, toolchain])}"

    @property
    def needs(self) -> list["Stage"]:
        return [item for item in self.inputs.values() if isinstance(item, Stage)]

    def ancestry(self) -> list["Stage"]:
        """Everything that it is made from, and itself."""
        return [*{earlier.key: earlier for need in self.needs for earlier in need.ancestry()}.values(), self]


@dataclass(frozen=True)
class Track:
    """The stages of the baseline or of one variant."""

    model: Stage
    checks: list[Stage]
    measures: list[Stage]

    def stages(self) -> list[Stage]:
        return [self.model, *self.checks, *self.measures]


@dataclass(frozen=True)
class Plan:
    baseline: Track
    variants: list[Track]
    extras: list[Stage]  # About the machine and PyTorch, not about any variant.

    def wanted(self) -> Iterator[Stage]:
        """In the order they run: a first build comes before the baseline's long measurements, to fail early."""
        for track in self.variants[:1]:
            yield from (track.model, *track.checks)
        for track in (self.baseline, *self.variants):
            yield from track.stages()
        yield from self.extras


def data_path(data_fingerprint: str) -> str:
    return f"inputs/{data_fingerprint}"


class _Planner:
    def __init__(self, record: Record) -> None:
        self.record, self.spec = record, record.spec
        self.speech = record.source.task == "speech"
        self.trust = {"trust_remote_code": True} if self.spec.trust_remote_code else {}
        # A score is kept for the hardware that gave it. A timing is kept only for its own run.
        self.here = self.trust | {
            "machine": [record.hardware.get("cpu"), record.hardware.get("gpus"), self.spec.address]
        }
        self.this_run = self.trust | {"run": record.id}
        self.start = self._fetch(record.source)
        self.origin = self._fetch(record.original) if record.original else self.start
        self.own_baseline = (record.original or record.source).format == "onnx"
        self.reference = self._reference(self.origin, "the source")

    def _fetch(self, source: Source) -> Stage:
        options = source.model_dump(include={"location", "on_hub", "subfolder", "revision", "files", "format"})
        precision = source.precision if source.format == "onnx" else None
        options["copy"] = self.spec.executor != "local"
        return Stage("source", f"Fetch {source.name}", options, precision=precision or "pytorch")

    def _reference(self, model: Stage, name: str) -> Stage:
        return Stage("speech_reference" if self.speech else "reference", f"Probe {name}", self.trust, {"model": model})

    def _data(self, name: str) -> str:
        return data_path(self.record.data[name].fingerprint)

    def _olive(self, label: str, result: Result, passes: recipes.Passes, precision: str, **inputs: Stage) -> Stage:
        assert result.workflow is not None
        text = json.dumps(passes)
        files: dict[str, Stage | str] = {"calibration": self._data("calibration")} if "$calibration" in text else {}
        if "$source" in text:
            shared = fingerprint([self.origin.key, files["calibration"], machine.versions()])
            files |= {"source": self.origin, "memo": f"answers/calibration-{shared}"}
        return Stage("olive", label, {"workflow": result.workflow | {"passes": passes}}, files | inputs, precision)

    def _export(self, result: Result, step: dict[str, Any], checkpoint: Stage) -> Stage:
        precision = step.get("precision", "fp32")
        return self._olive(
            f"Export {result.backend}-{precision}", result, {"export": step}, precision, model=checkpoint
        )

    def _proof(self, export: Stage, reference: Stage) -> Stage:
        kind = "speech_export_check" if self.speech else "export_check"
        label = f"Check the {export.precision} export"
        return Stage(kind, label, {}, {"model": export, "reference": reference}, export.precision)

    def _start_of(
        self, result: Result, before: recipes.Passes, step: dict[str, Any] | None
    ) -> tuple[Stage, Stage | None]:
        """The ONNX model that the later passes start from, and the stage that proves it."""
        if step is None:
            return self.start, None if self.own_baseline else self._proof(self.start, self.reference)
        checkpoint, reference = self.start, self.reference
        if before:
            checkpoint = self._olive(f"Quantize {result.name}", result, before, "checkpoint", model=self.start)
            reference = self._reference(checkpoint, f"the {result.name} checkpoint")
        export = self._export(result, step, checkpoint)
        if export.precision in variants.FLOATS or any(earlier.get("lm_head") for earlier in before.values()):
            return export, self._proof(export, reference)
        # The exporter rounds whatever is still float, so no checkpoint equals the result; a float export can.
        plain = {"type": step["type"], "precision": variants.float_of(result.backend)}
        return export, self._proof(self._export(result, plain, self.start), self.reference)

    def variant(self, result: Result) -> Track:
        """The workflow is cut round its export, which is checked against its checkpoint and shared."""
        passes = list((result.workflow or {}).get("passes", {}).items())
        cut = next((i for i, (_, step) in enumerate(passes) if step["type"] in recipes.EXPORTERS), -1)
        before, after = dict(passes[: max(cut, 0)]), dict(passes[cut + 1 :])
        model, proof = self._start_of(result, before, passes[cut][1] if cut >= 0 else None)
        if proof and not after and proof.inputs == {"model": model, "reference": self.reference}:
            proof = None  # The artifact's own check makes the same comparison.
        proven = {"proof": proof} if proof else {}
        if after:
            label = f"{'Finish' if before else 'Quantize'} {result.name}"
            model = self._olive(label, result, after, result.precision, model=model, **proven)
        options = self.here | {"own_baseline": self.own_baseline and not passes}
        inputs: dict[str, Stage | str] = {"model": model, "reference": self.reference, **proven}
        check = Stage(
            "speech_check" if self.speech else "check", f"Check {result.name}", options, inputs, model.precision
        )
        return Track(model, [*proven.values(), check], list(self._measures(result.name, model, model.precision)))

    def baseline(self) -> Track:
        return Track(self.origin, [], list(self._measures("baseline", self.origin, self.origin.precision, True)))

    def _measures(self, name: str, model: Stage, precision: str, is_baseline: bool = False) -> Iterator[Stage]:
        spec, data = self.spec, self.record.data

        def stage(kind: str, title: str, options: dict[str, Any], timed: bool = False, **inputs: Stage | str) -> Stage:
            scope = self.this_run if timed else self.here
            return Stage(kind, f"{title}: {name}", scope | options, {"model": model, **inputs}, precision, timed)

        def described(source: str, **settings: Any) -> dict[str, Any]:
            protocol = fingerprint([data[source].fingerprint, settings])
            return settings | {"source": data[source].name, "protocol": protocol}

        if self.speech:
            if "audio" in data:
                sample = {"clips": spec.clips, "seed": spec.seed}
                listing: dict[str, Stage | str] = {"listing": self._data("audio")} if spec.audio else {}
                audio = Stage("audio", "Prepare the audio", sample | ({} if listing else self.this_run), listing)
                options = described("audio", language=spec.language, **sample)
                yield stage("speech", "Word error rate", options, True, audio=audio, source=self.origin)
            return
        scoring: dict[str, Stage | str] = {
            "source": self.origin,
            "answers": f"answers/{model.key}/{fingerprint([machine.versions(), self.here])}",
        }
        asking = {"shots": spec.shots, "chat_template": spec.chat_template}
        if "mmlu" in spec.measure:
            count = min(spec.questions or data["questions"].available, data["questions"].available)
            options = described("questions", questions=count, seed=spec.seed, subjects=sorted(spec.subjects), **asking)
            yield stage("mmlu", data["questions"].name, options, False, questions=self._data("questions"), **scoring)
        if "drift" in spec.measure:
            options = described("drift", windows=spec.drift_windows)
            options["protocol"] = fingerprint([options["protocol"], self.origin.options["revision"]])
            inputs: dict[str, Stage | str] = {"model": self.origin, "text": self._data("drift")}
            reference = Stage("drift_reference", "Drift: baseline", self.here | options, inputs)
            yield reference if is_baseline else stage("drift", "Drift", options, reference=reference)
        if "speed" in spec.measure:
            yield stage("speed", "Speed", self._timing(), True)
        if "repetition" in spec.measure:
            yield stage("repetition", "Conversation", {}, source=self.origin)
        if spec.tasks:
            options = {"tasks": spec.tasks, "limit": spec.task_limit, "task_path": spec.task_path}
            yield stage("tasks", "Tasks", options | asking | self.this_run, False, **scoring)

    def _timing(self) -> dict[str, Any]:
        return {"prompt_lengths": self.spec.prompt_lengths, "expert_share": shapes.expert_share(self.record.source)}

    def extras(self) -> Iterator[Stage]:
        if self.speech:
            return
        if {"speed", "pytorch"} & set(self.spec.measure):
            yield Stage("ceilings", "Memory bandwidth", self.this_run, timed=True)
        if "pytorch" in self.spec.measure and not self.own_baseline:
            for precision in ("bf16", "int8"):
                for compiled in (False, True):
                    label = f"PyTorch {precision}, {'compiled' if compiled else 'eager'}"
                    options = {
                        "precision": precision,
                        "compiled": compiled,
                        "prompt_lengths": self.spec.prompt_lengths[:1],
                    }
                    yield Stage("pytorch", label, self.this_run | options, {"model": self.origin}, timed=True)


def plan(record: Record) -> Plan:
    planner = _Planner(record)
    return Plan(planner.baseline(), [planner.variant(result) for result in record.variants], list(planner.extras()))
