"""From a spec to a record that is ready to run. Every refusal happens here, before any heavy work."""

import hashlib
import json
from dataclasses import dataclass
from typing import NamedTuple

from pipelines import hub, machine
from pipelines.data import files, gather
from pipelines.errors import Refused
from pipelines.models import catalog, families
from pipelines.models.source import Rights, look, no_adapter
from pipelines.plan import candidates, imports, options, recipes
from pipelines.record import Data, Record, Result, Source, new_id, now
from pipelines.spec import AUTO, OPTIONS, PATH_OPTIONS, RunSpec


@dataclass(frozen=True)
class Prepared:
    record: Record
    contents: dict[str, str]  # Fingerprint -> the data, for the store to keep.


class Sources(NamedTuple):
    source: Source
    original: Source | None


class Outline(NamedTuple):
    """What a spec comes to, before any of its data is read."""

    source: Source
    baseline: Result
    variants: list[Result]
    needed: list[str]  # The roles of the data to read.
    notes: list[str]


def find(spec: RunSpec, token: hub.Token, *, shared: bool = False, built: Source | None = None) -> Sources:
    """`built` stands for the model, where that is an artifact of an earlier run."""
    rights = Rights(token, spec.trust_remote_code, shared)
    if built and spec.base and not spec.source:
        raise no_adapter(built.name)
    source = built or look(spec.model, rights, None if spec.source else spec.base)
    original = look(spec.source, rights, spec.base) if spec.source else None
    if original and (source.format, original.format, original.task) != ("onnx", "pytorch", source.task):
        raise Refused(
            "--source names the PyTorch model that an ONNX folder was made from; check both, or leave it out."
        )
    return Sources(source, original)


def outline(spec: RunSpec, sources: Sources) -> Outline:
    options.check_names(spec)
    for name in PATH_OPTIONS:
        if path := getattr(spec, name):
            files.existing(path)
    baseline, variants, changes = blank_results(spec, *sources)
    origin = sources.original or sources.source
    needed = _needed(spec, origin, calibrated="$calibration" in json.dumps([each.workflow for each in variants]))
    notes = [note for source in sources if source for note in source.notes]
    notes += changes + _notes(spec, origin) + _unused(spec, origin, needed)
    return Outline(sources.source, baseline, variants, needed, notes)


def prepare(spec: RunSpec, token: hub.Token, *, shared: bool = False, built: Source | None = None) -> Prepared:
    if spec.workflow:
        imports.screen(spec.workflow)
    sources = find(spec, token, shared=shared, built=built)
    source, baseline, variants, needed, notes = outline(spec, sources)
    gathered = gather.read(spec, needed)
    data = {role: described(item) for role, item in gathered.items()}
    record = Record(
        id=new_id(),
        created=now(),
        spec=spec.model_copy(update={"task_path": spec.task_path and str(files.existing(spec.task_path))}),
        source=source,
        original=sources.original,
        data=data,
        baseline=baseline,
        variants=variants,
        versions=machine.versions(),
        hardware=machine.hardware(),
        seeds={"sample": spec.seed, "calibration": spec.seed},
        notes=notes + [item.note for item in data.values() if item.note],
    )
    return Prepared(record, {data[role].fingerprint: item.content for role, item in gathered.items()})


def described(item: gather.Gathered) -> Data:
    fingerprint = hashlib.sha256(item.content.encode()).hexdigest()
    facts = {name: value for name, value in item._asdict().items() if name != "content"}
    return Data(fingerprint=fingerprint, **facts)


def blank_results(spec: RunSpec, source: Source, original: Source | None) -> tuple[Result, list[Result], list[str]]:
    """The baseline and the variants before anything is known of them, and notes on what was left out or changed."""
    origin = original or source
    chosen, changes = imports.adapt(spec, source) if spec.workflow else candidates.expand(spec, source)
    baseline = Result(
        backend=origin.backend or "pytorch", precision=origin.precision or "fp32", size_bytes=origin.weight_bytes
    )
    return baseline, [recipes.result(spec, source, each) for each in chosen], changes


def _notes(spec: RunSpec, origin: Source) -> list[str]:
    if origin.checked:
        return [f"The baseline is an earlier run's build, not {origin.name} in PyTorch; name that with --source."]
    if origin.format == "onnx":
        checked = "finite logits" if origin.task == "speech" else "finite logits and a sane perplexity"
        return [
            f"The ONNX model is its own baseline, and was checked for {checked}. Whether its logits, tokenizer and "
            "stop tokens are those of the model that it was made from could not be checked; name that with --source."
        ]
    notes, entry = families.notes(origin), catalog.load().entry(origin.name)
    if entry and entry.chat_template and not spec.chat_template and "mmlu" in spec.measure:
        notes.append(f"{origin.name} scores near chance without its chat template; turn that on for a useful score.")
    return notes


def _unused(spec: RunSpec, origin: Source, needed: list[str]) -> list[str]:
    notes = [
        f"{options.flag(gather.OPTIONS[role])} is not read, since no variant or measurement of this run uses it."
        for role in gather.named(spec)
        if role not in needed
    ]
    kind = "Whisper" if origin.task == "speech" else "a language model"
    for name, option in OPTIONS.items():
        if not (option.upload or options.applies(name, origin.task)) and getattr(spec, name) != options.default(name):
            notes.append(f"{options.flag(name)} has no effect on {kind}.")
    return notes


def _needed(spec: RunSpec, origin: Source, *, calibrated: bool) -> list[str]:
    if origin.task == "speech":
        if spec.mmlu or spec.tasks or spec.examples:
            raise Refused(f"{origin.name} transcribes speech and answers no questions; give it --audio instead.")
        return ["audio"] if spec.measure else []
    if spec.audio:
        raise Refused(f"--audio is for Whisper, and {origin.name} is a language model; leave it out.")
    uses = {
        "examples": bool(spec.examples),
        "questions": spec.asks_questions,
        "drift": "drift" in spec.measure,
        "calibration": calibrated,
        "search": AUTO in spec.precision,
    }
    return [role for role, is_used in uses.items() if is_used]
