"""A record's request as stages."""

import json
from dataclasses import replace
from typing import Any

from pipelines.models import families, shapes
from pipelines.passes import EXPORTERS
from pipelines.plan import presets, resizing, web_builds
from pipelines.plan.methods import Passes, float_of
from pipelines.plan.recipes import PROVIDERS
from pipelines.record import Record, Result, Source
from pipelines.stages import measures
from pipelines.stages.base import ModelStage, Stage
from pipelines.stages.browser import CheckInBrowser
from pipelines.stages.build import Build
from pipelines.stages.checks import CheckArtifact, CheckExport, CheckOnItsOwn, Probe
from pipelines.stages.costs import Weights, table_size
from pipelines.stages.fetch import Fetch
from pipelines.stages.measures import Subject
from pipelines.stages.measures.speed import TimeFloatExport
from pipelines.stages.searching import ReadCurve, TrySize
from pipelines.stages.sources import Examine, FitsFp16, Mend, Merge
from pipelines.stages.tracks import Plan, Track
from pipelines.stages.trial import Trial

_FLOATS = ("fp32", "fp16", "bf16")
Proof = CheckExport | CheckOnItsOwn | None


def plan(record: Record) -> Plan:
    planner = _Planner(record)
    on_baseline = [*filter(None, [planner.trial, planner.examined]), *measures.stages_for(planner.baseline)]
    variants = [planner.variant(result) for result in record.variants]
    return Plan(
        Track(planner.origin, [], [stage for stage in on_baseline if not stage.optional]),
        variants,
        [stage for stage in on_baseline if stage.optional] + _float_timing(record, variants),
        record.hardware,
        record.versions,
    )


def _float_timing(record: Record, variants: list[Track]) -> list[Stage[Any]]:
    """If the source has an fp32 export that is no variant, and that takes under a third of the memory."""
    is_timed_anyway = any(result.name == "cpu-fp32" for result in record.variants)
    has_time = bool(record.spec.budget) or "pytorch" in record.spec.measure
    if "speed" not in record.spec.measure or record.source.task != "text" or is_timed_anyway or not has_time:
        return []
    for result, track in zip(record.variants, variants, strict=True):
        proof = track.checks[0]
        if result.backend == "cpu" and isinstance(proof, CheckExport) and isinstance(export := proof.model, Build):
            is_plain = export.passes[0][1].get("precision", "fp32") == "fp32" and not isinstance(export.start, Build)
            if is_plain and 3 * export.weights.size_bytes < record.hardware["memory_bytes"]:
                return [TimeFloatExport.of(proof, record)]
    return []


class _Planner:
    def __init__(self, record: Record) -> None:
        self.record, self.spec = record, record.spec
        self.trial = self._trial(record.source)
        self.start = self._plain(record.source)
        self.origin = self._plain(record.original) if record.original else self.start
        self.examined = self._examine(record.original or record.source)
        self.baseline = Subject(record, "baseline", self.origin, self._place(record.baseline.backend), None)
        self.probe = self._probe(self.origin, "the source")

    def _place(self, backend: str) -> str:
        hardware = self.record.hardware
        provider = hardware.get("providers", {}).get(backend)
        if backend == "pytorch":
            provider = hardware.get("gpu_use")
        return json.dumps([hardware.get("cpu"), hardware.get("gpus"), provider, self.spec.address])

    def _trial(self, source: Source) -> Trial | None:
        backends = [variant.backend for variant in self.record.variants]
        if not backends or not families.needs_trial(source):
            return None
        backend, home = "cpu" if "cpu" in backends else backends[0], source.base or source
        code = {name: size for name, size in home.files.items() if name == "config.json" or name.endswith(".py")}
        return Trial(
            label=f"Try a shrunken {source.family}",
            code=self._fetch(home.model_copy(update={"files": code}), f"Read the config of {home.name}", None),
            config=source.config,
            exporter=families.get(source.family).exporter,
            precision=float_of(backend),
            provider=PROVIDERS[backend],
            name=source.name,
        )

    def _fetch(self, source: Source, label: str, proof: Trial | None) -> Fetch:
        is_onnx = source.format == "onnx"
        return Fetch(
            label=label,
            proof=proof,
            source=source,
            identity=Fetch.identity_of(source),
            # onnxruntime refuses weights behind a link, and a cluster's nodes can't follow one out of the store.
            copies=is_onnx or self.spec.executor != "local",
            trust_remote_code=self.spec.trust_remote_code,
            weights=Weights(source.weight_bytes, not is_onnx, is_onnx and source.precision in {"fp16", "bf16"}),
        )

    def _plain(self, source: Source) -> ModelStage:
        """The source as a folder that transformers or the runtime loads as it is."""
        files = self._fetch(source, f"Fetch {source.name}", self.trial)
        shared: dict[str, Any] = {"source": source, "files": files, "reading": (source.config, source.mends)}
        shared["trust_remote_code"] = self.spec.trust_remote_code
        if source.base:
            weights = Weights(source.stored_bytes, is_pytorch=True)
            return Merge(label=f"Merge {source.name}", base=self._plain(source.base), weights=weights, **shared)
        return Mend(label=f"Mend {source.name}", weights=files.weights, **shared) if source.mends else files

    def _examine(self, origin: Source) -> Examine | None:
        if origin.format == "onnx":
            return None
        return Examine(label="Check the source", model=self.origin, name=origin.name, speech=origin.task == "speech")

    def _probe(self, model: ModelStage, name: str) -> Probe:
        speech = self.record.source.task == "speech"
        return Probe(label=f"Probe {name}", model=model, place=self.baseline.place, speech=speech, proof=self.examined)

    def _weights(self, precision: str, fit_bytes: int | None = None) -> Weights:
        source, preset = self.record.source, presets.of(precision)
        tables = table_size(source) * (1 if shapes.is_tied(source) else 2)
        bits = (source.parameters - tables) * preset.bits + tables * max(preset.bits, presets.of("int8").bits)
        size = bits / 8 + shapes.rope_bytes(source, 4)
        size = min(size, fit_bytes or size)
        return Weights(size, is_half=preset.bits == 16, decode_factor=preset.decode_factor)

    def _build(
        self, label: str, result: Result, start: ModelStage, passes: Passes, weights: Weights, proof: Stage[Any] | None
    ) -> Build:
        setting, text = dict(result.workflow or {}), json.dumps(passes)
        del setting["passes"]
        return Build(
            label=label,
            start=start,
            setting=setting,
            passes=tuple(passes.items()),
            proof=proof,
            source=self.origin if "$source" in text else None,
            calibration=self.record.data["calibration"].fingerprint if "$calibration" in text else None,
            trust_remote_code=self.spec.trust_remote_code,
            weights=weights,
        )

    def _export(self, result: Result, step: dict[str, Any], checkpoint: ModelStage) -> Build:
        precision = step.get("precision", "fp32")
        label = f"Export {result.backend}-{precision}"
        proof: Stage[Any] | None = self.examined
        if self.examined and precision == "fp16":
            proof = FitsFp16(label="Check that the weights fit fp16", examined=self.examined)
        return self._build(label, result, checkpoint, {"export": step}, self._weights(precision), proof)

    def _check_export(self, export: ModelStage, probe: Probe, precision: str | None) -> CheckExport:
        return CheckExport(label=f"Check the {precision} export", model=export, place=self._place("cpu"), probe=probe)

    def _from_onnx(self, result: Result) -> tuple[ModelStage, Proof]:
        source = self.record.source
        if self.record.original:
            return self.start, self._check_export(self.start, self.probe, source.precision)
        if source.checked:
            return self.start, None
        label = f"Check {source.name} on its own"
        return self.start, CheckOnItsOwn(label=label, model=self.start, place=self.baseline.place, probe=self.probe)

    def _from_pytorch(self, result: Result, before: Passes, step: dict[str, Any]) -> tuple[ModelStage, Proof]:
        checkpoint: ModelStage = self.start
        probe, precision = self.probe, step.get("precision", "fp32")
        if before:
            weights = Weights(self._weights("int4").size_bytes, is_pytorch=True)
            checkpoint = self._build(f"Quantize {result.name}", result, self.start, before, weights, self.examined)
            probe = self._probe(checkpoint, f"the {result.name} checkpoint")
        export = self._export(result, step, checkpoint)
        if precision in _FLOATS or any(earlier.get("lm_head") for earlier in before.values()):
            return export, self._check_export(export, probe, precision)
        # The exporter rounds whatever is still float, so no checkpoint equals the result; a float export can.
        precision = float_of(result.backend)
        plain = self._export(result, {"type": step["type"], "precision": precision}, self.start)
        return export, self._check_export(plain, self.probe, precision)

    def _calibrating(self, result: Result) -> Build | None:
        """The build of another size that this one should wait for, since after it only an assembly is left to do."""
        fitted = [each for each in self.record.variants if each.backend == result.backend and each.fit_bytes]
        if not result.fit_bytes or not fitted:
            return None
        # The largest, which is the surest to succeed.
        first = max(fitted, key=lambda each: (each.status == "done", not each.is_searching, each.fit_bytes))
        build = None if first.fit_bytes == result.fit_bytes else self.variant(first).model
        return build if isinstance(build, Build) else None

    def _measures(self, result: Result, subject: Subject) -> list[Stage[Any]]:
        if not result.fit_bytes or "drift" not in self.spec.measure:
            return measures.stages_for(subject)
        added = web_builds.added_bytes(self.record.source, result.backend)
        curve = ReadCurve(label=f"Predict other sizes: {result.name}", build=subject.model, added_bytes=added)
        if result.is_searching:
            return [curve, TrySize.of(subject, result.fit_bytes)]
        return [curve, *measures.stages_for(subject)]

    def variant(self, result: Result) -> Track:
        """The workflow is cut round its export, which is checked against its checkpoint and shared."""
        fit_bytes = resizing.size_of(self.record, result)
        passes = list((result.workflow or {}).get("passes", {}).items())
        cut = next((index for index, (_, step) in enumerate(passes) if step["type"] in EXPORTERS), None)
        if cut is None:
            before, after = {}, dict(passes)
            model, proof = self._from_onnx(result)
        else:
            before, after = dict(passes[:cut]), dict(passes[cut + 1 :])
            model, proof = self._from_pytorch(result, before, passes[cut][1])
        if after:
            label = f"{'Finish' if before or result.precision in _FLOATS else 'Quantize'} {result.name}"
            weights, earlier = self._weights(result.precision, fit_bytes), self._calibrating(result)
            model = self._build(label, result, model, after, weights, earlier or proof)
            model = replace(model, is_calibrated=bool(earlier or (result.search and result.search.tried)))
        elif isinstance(proof, CheckExport) and (proof.model, proof.probe) == (model, self.probe):
            proof = None  # The artifact's own check makes the same comparison.
        check = CheckArtifact(
            label=f"Check {result.name}",
            model=model,
            place=self._place(result.backend),
            probe=self.probe,
            proof=proof,
            most_bytes=fit_bytes,
        )
        subject = Subject(self.record, result.name, model, check.place, self.baseline)
        checks: list[Stage[Any]] = [proof, check] if proof else [check]
        if web_builds.is_laid_out(result, self.record.source):
            checks.append(CheckInBrowser.after(check, result.name, self.record))
        return Track(model, checks, self._measures(result, subject))
