"""Queueing a run again: to do what it lacks, to extend its sample, or because its source has changed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import get_token

from pipelines.errors import Refused
from pipelines.judge import forecast, picks
from pipelines.judge.view import with_tolerance
from pipelines.models import locate
from pipelines.models.source import Rights, look
from pipelines.plan import request, resizing
from pipelines.record import Record, Source, new_id
from pipelines.spec import RunSpec
from pipelines.stages.base import data_path
from pipelines.store.database import Store


def reopen(
    store: Store,
    run_id: str,
    *,
    questions: int | None = None,
    sizes: Sequence[int] = (),
    more_s: float | None = None,
    judging: dict[str, Any] | None = None,
    unattended: bool = False,
) -> FileLock:
    """Returns the run's lock. Its finished results stay until their successors are finished too.

    `sizes` are more to fit, `more_s` is further time to spend on deciding, and `judging` is the tolerance to decide
    by from now on.
    """
    if not (lock := store.claim(run_id, wait_s=0.5)):
        raise Refused(f"Run {run_id} is still going; wait for it, or cancel it first.")
    try:
        record = store.load(run_id)
        for data in record.data.values():
            if not (store.home / data_path(data.fingerprint)).is_file():
                raise Refused(f"This store has the results of run {run_id}, but not {data.name}; start a new run.")
        if questions is not None:
            extend(record, questions)
        if sizes:
            resizing.add(record, sizes)
        if more_s:
            record.spec = record.spec.model_copy(update={"budget": record.elapsed_s + more_s})
        record = with_tolerance(record, judging or {})
        _look_again(store, record)
        store.requeue(record, unattended=unattended)
    except BaseException:
        lock.release()
        raise
    return lock


def extend(record: Record, questions: int) -> None:
    available = record.data["questions"].available if "questions" in record.data else 0
    size = min(questions, available)
    if size <= record.answered:
        remedy = "ask for more than that" if record.answered < available else "start a run with more questions to ask"
        raise Refused(f"Run {record.id} has asked {record.answered} questions, so it can't be extended; {remedy}.")
    record.earlier_samples = [earlier for earlier in (*record.earlier_samples, record.asked) if earlier < size]
    record.spec = record.spec.model_copy(update={"questions": questions})


def sample_size(record: Record, typed: str) -> int:
    """A number of questions, or `all`."""
    available = record.data["questions"].available if "questions" in record.data else 0
    return RunSpec.parse(model="any", questions=typed).questions or available


def next_sample_size(record: Record) -> int | None:
    """Enough to settle the nearest undecided variant, but at least half as many again and at most four times."""
    now = record.answered or record.asked
    if "questions" not in record.data or now >= record.data["questions"].available:
        return None
    more = min(
        (v.verdict.more_questions for v in record.variants if v.verdict and v.verdict.more_questions), default=now
    )
    return min(now + min(max(more, now // 2, 1), 3 * now), record.data["questions"].available)


def proof_s(record: Record) -> float | None:
    """About how long it would take to prove the picks that are not, where this run has the data for it."""
    unproven = [picks.variant_of(record, pick) for pick in picks.of(record) if pick.confidence != "proven"]
    proofs = [proof for variant in unproven if (proof := forecast.proof(record, variant))]
    return sum(proof.seconds for proof in proofs if proof.is_available) or None


def time_to_prove(record: Record) -> float | None:
    """A budget with room for a forecast that was too hopeful."""
    expected_s = proof_s(record)
    return expected_s and 2 * expected_s + 30


def _look_again(store: Store, record: Record) -> None:
    source = _as_it_is_now(record.source, record)
    original = _as_it_is_now(record.original, record) if record.original else None
    if (source, original) == (record.source, record.original):
        return
    baseline, variants, _ = request.blank_results(record.spec, source, original)
    note = f"{(original if original and source == record.source else source).name} changed after the run began, "
    note += "so everything made from it was redone."
    if any(variant.status == "done" for variant in record.variants):
        store.set_aside(record.id, copy_id := new_id())
        note += f" The earlier results are run {copy_id}."
    outdated = (record.original or record.source).notes
    record.notes = [*(original or source).notes, *(kept for kept in record.notes if kept not in outdated)]
    record.source, record.original, record.baseline, record.variants = source, original, baseline, variants
    record.pytorch, record.picks, record.rounds, record.steps = [], [], [], []
    record.recommendation = record.float_onnx = None
    record.notes.append(note)


def _as_it_is_now(source: Source, record: Record) -> Source:
    """A user's folder may have changed. A Hub revision can't, nor can an artifact in the store."""
    folders = [part for part in source.parts if not part.on_hub]
    if gone := [part.location for part in folders if not Path(part.location).is_dir()]:
        raise Refused(f"The folder {gone[0]} is gone; put it back, or start a new run.")
    if source.checked or all(locate.in_folder(Path(part.location)).revision == part.revision for part in folders):
        return source
    base = _full_name(source.base) if source.base and record.spec.base else None
    # Only a private server opens folders, so the token is this machine's own.
    rights = Rights(get_token() or False, record.spec.trust_remote_code)
    return look(_full_name(source), rights, base).model_copy(update={"name": source.name})


def _full_name(source: Source) -> str:
    if not source.on_hub:
        return source.location
    return "/".join(filter(None, (source.location, source.subfolder))) + f"@{source.revision}"
