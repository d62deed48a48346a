"""From a spec to a record that is ready to run. Every refusal happens here, before any heavy work."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from pipelines import hub, machine
from pipelines.data import files, gather, transcripts
from pipelines.errors import Refused
from pipelines.models import catalog, locate
from pipelines.models.source import inspect
from pipelines.plan import candidates, imports, options, recipes
from pipelines.record import Data, Record, Result, Source, new_id, now
from pipelines.spec import RunSpec


@dataclass(frozen=True)
class Prepared:
    record: Record
    contents: dict[str, str]  # Fingerprint -> the data, for the store to keep.


def prepare(spec: RunSpec, token: hub.Token, *, shared: bool = False, built: Source | None = None) -> Prepared:
    """`built` stands for the model, where that is an artifact of an earlier run."""

    def look(model: str) -> Source:
        place = locate.locate(model, token, shared=shared)
        notes.extend(filter(None, [place.note]))
        return inspect(place, trust_remote_code=spec.trust_remote_code, pickles=not shared)

    notes: list[str] = []
    options.check_names(spec)
    if spec.workflow:
        imports.screen(spec.workflow)
    source, original = built or look(spec.model), look(spec.source) if spec.source else None
    if original and (source.format, original.format, original.task) != ("onnx", "pytorch", source.task):
        raise Refused(
            "--source names the PyTorch model that an ONNX folder was made from; check both, or leave it out."
        )
    baseline, variants, changes = blank_results(spec, source, original)

    origin = original or source
    notes += changes + _notes(spec, origin)
    gathered = _gather(spec, origin, calibrated="$calibration" in json.dumps([each.workflow for each in variants]))
    data = {
        role: Data(
            name=d.name, fingerprint=hashlib.sha256(d.content.encode()).hexdigest(), note=d.note, available=d.available
        )
        for role, d in gathered.items()
    }
    record = Record(
        id=new_id(),
        created=now(),
        spec=spec.model_copy(update={"task_path": spec.task_path and str(files.existing(spec.task_path))}),
        source=source,
        original=original,
        data=data,
        baseline=baseline,
        variants=variants,
        versions=machine.versions(),
        hardware=machine.hardware(),
        seeds={"sample": spec.seed, "calibration": spec.seed},
        notes=notes + [item.note for item in data.values() if item.note],
    )
    return Prepared(record, {data[role].fingerprint: item.content for role, item in gathered.items()})


def blank_results(spec: RunSpec, source: Source, original: Source | None) -> tuple[Result, list[Result], list[str]]:
    """The baseline and the variants before anything is known of them, and notes on what was left out or changed."""
    origin = original or source
    chosen, changes = imports.adapt(spec, source) if spec.workflow else candidates.expand(spec, source)
    baseline = Result(
        backend=origin.backend or "pytorch", precision=origin.precision or "fp32", size_bytes=origin.weight_bytes
    )
    variants = [
        Result(backend=each.backend, precision=each.precision, workflow=recipes.workflow(spec, source, each))
        for each in chosen
    ]
    return baseline, variants, changes


def _notes(spec: RunSpec, origin: Source) -> list[str]:
    if origin.checked:
        return [f"The baseline is an earlier run's build, not {origin.name} in PyTorch; name that with --source."]
    if origin.format == "onnx":
        checked = "finite logits" if origin.task == "speech" else "finite logits and a sane perplexity"
        return [
            f"The ONNX model is its own baseline, and was checked for {checked}. Whether its logits, tokenizer and "
            "stop tokens are those of the model that it was made from could not be checked; name that with --source."
        ]
    entry = catalog.load().entry(origin.name)
    if entry and entry.chat_template and not spec.chat_template and "mmlu" in spec.measure:
        return [f"{origin.name} scores near chance without its chat template; turn that on for a useful score."]
    return []


def _gather(spec: RunSpec, origin: Source, *, calibrated: bool) -> dict[str, gather.Gathered]:
    if origin.task == "speech":
        if spec.mmlu or spec.tasks:
            raise Refused(f"{origin.name} transcribes speech and answers no questions; give it --audio instead.")
        return {"audio": _audio(spec)} if spec.measure else {}
    if spec.audio:
        raise Refused(f"--audio is for Whisper, and {origin.name} is a language model; leave it out.")
    found = {}
    if "mmlu" in spec.measure:
        found["questions"] = gather.questions(spec)
    if "drift" in spec.measure:
        found["drift"] = gather.text("drift", spec.drift_text)
    if calibrated:
        found["calibration"] = gather.text("calibration", spec.calibration)
    if (
        calibrated
        and "drift" in found
        and gather.overlap(found["calibration"].content, found["drift"].content, spec.drift_windows)
    ):
        raise Refused(
            "The drift text is also calibration text, which would flatter the result; give two different texts."
        )
    return found


def _audio(spec: RunSpec) -> gather.Gathered:
    if not spec.audio:
        return gather.Gathered("LibriSpeech test-clean", "openslr/librispeech_asr")
    folder = files.existing(spec.audio)
    listing: list[dict[str, Any]] = [
        {"file": str(clip), "text": text, "bytes": clip.stat().st_size, "changed": clip.stat().st_mtime_ns}
        for clip, text in transcripts.read(folder)
    ]
    return gather.Gathered(folder.name, json.dumps(listing), available=len(listing))
