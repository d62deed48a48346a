"""What the page and the CLI do with runs. Both are thin views of these functions."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pipelines.data.questions import Question, QuestionSet
from pipelines.engine import sizing
from pipelines.engine.supervisor import Supervisor
from pipelines.errors import Refused
from pipelines.models import locate
from pipelines.models.source import inspect
from pipelines.plan import request, stages
from pipelines.plan.request import Prepared
from pipelines.record import ACTIVE, Record, Result
from pipelines.service import task_names
from pipelines.spec import RunSpec
from pipelines.store.database import Store, stop

_EARLIER_VARIANT = re.compile(r"(\d{6}-[0-9a-f]+|latest)[/:]([\w-]+)")


@dataclass(frozen=True)
class Proposal:
    """A run that has passed every check of its input, and what it would take."""

    prepared: Prepared
    estimate: list[sizing.Line]

    @property
    def record(self) -> Record:
        return self.prepared.record


def variant_of(record: Record, name: str | None) -> Result:
    """By name, or else the recommended or the only one."""
    names = [variant.name for variant in record.variants]
    wanted = (
        name or (record.recommendation and record.recommendation.variant) or (names[0] if len(names) == 1 else None)
    )
    if not wanted or wanted.strip().lower() not in names:
        problem = f"has no variant '{name}'" if name else "recommends no variant"
        raise Refused(f"Run {record.id} {problem}; choose one of: {', '.join(names)}.")
    return record.variants[names.index(wanted.strip().lower())]


def artifact_of(record: Record, variant: Result) -> Path:
    """The folder of a variant that passed its checks."""
    if record.recorded:
        raise Refused("A recorded example holds results and no weights; build the model yourself first.")
    if variant.status != "done" or not variant.path:
        reason = f" ({variant.error})" if variant.error else ""
        raise Refused(
            f"{variant.name} is {variant.status}{reason}; only a variant that has passed its checks can be used."
        )
    if not Path(variant.path).is_dir():
        raise Refused(f"The files of {variant.name} are gone from the store; resume the run to build them again.")
    return Path(variant.path)


def propose(store: Store, spec: RunSpec, token: str | None, *, shared: bool = False) -> Proposal:
    earlier = None
    if not shared and (found := _EARLIER_VARIANT.fullmatch(spec.model)):
        earlier = store.get(store.resolve(found[1]))
        spec = spec.model_copy(update={"model": str(artifact_of(earlier, variant_of(earlier, found[2])))})
    prepared = request.prepare(spec, token or False, shared=shared)
    if earlier:  # Its folder's name says nothing, and its licence is still the source's.
        inherited = earlier.source.model_dump(include={"name", "gated", "licence"})
        prepared.record.source = prepared.record.source.model_copy(update=inherited)
    if spec.address:
        from pipelines.engine.ray_executor import connect

        connect(spec.address)
    if spec.tasks:
        task_names.ensure_known(spec.tasks, prepared.record.spec.task_path)
    return Proposal(prepared, sizing.estimate(store, prepared.record))


def start(store: Store, proposal: Proposal, *, owner: str | None = None, unattended: bool = False) -> FileLock:
    """Add the run to the store, and return its lock. A server's queue takes it once that is released."""
    sizing.ensure_fits(store, proposal.record, proposal.estimate)
    lock = store.claim(proposal.record.id)
    assert lock is not None
    store.add(proposal.record, proposal.prepared.contents, owner=owner, unattended=unattended)
    return lock


def carry_out(
    store: Store,
    run_id: str,
    lock: FileLock,
    token: str | None,
    interrupt: threading.Event,
    on_change: Callable[[Record], None] = lambda record: None,
) -> Record:
    try:
        return Supervisor(store, store.load(run_id), token, interrupt, on_change).run()
    finally:
        lock.release()


def reopen(store: Store, run_id: str, *, questions: int | None = None, unattended: bool = False) -> FileLock:
    """Queue a run again, to do what it lacks or to extend its sample to `questions`."""
    if not (lock := store.claim(run_id, wait_s=0.5)):
        raise Refused(f"Run {run_id} is still going; wait for it, or cancel it first.")
    try:
        record = store.load(run_id)
        if questions is not None:
            if "questions" not in record.data or questions <= asked(record):
                raise Refused(
                    f"Run {run_id} has asked {asked(record)} questions; "
                    f"extending needs a run with fewer than {questions}."
                )
            record.spec = record.spec.model_copy(update={"questions": questions})
        _look_again(record)
        store.requeue(record, unattended=unattended)
    except BaseException:
        lock.release()
        raise
    return lock


def _look_again(record: Record) -> None:
    """A folder may have changed since; a Hub revision can't."""
    for role in ("source", "original"):
        source = getattr(record, role)
        if source and not source.on_hub:
            if not Path(source.location).is_dir():
                raise Refused(f"The folder {source.location} is gone; put it back, or start a new run.")
            place = locate.in_folder(Path(source.location))
            if place.revision != source.revision:
                fresh = inspect(place, trust_remote_code=record.spec.trust_remote_code)
                setattr(record, role, fresh.model_copy(update={"name": source.name}))
                record.notes.append(
                    f"{source.name} changed after the run began, so everything made from it was redone."
                )


def asked(record: Record) -> int:
    available = record.data["questions"].available if "questions" in record.data else 0
    return min(record.spec.questions or available, available)


def next_sample_size(record: Record) -> int | None:
    """Enough to settle the nearest undecided variant, but at least half as many again and at most four times."""
    if "questions" not in record.data or asked(record) >= record.data["questions"].available:
        return None
    now = asked(record)
    more = min(
        (v.verdict.more_questions for v in record.variants if v.verdict and v.verdict.more_questions), default=now
    )
    return min(now + min(max(more, now // 2, 1), 3 * now), record.data["questions"].available)


def sample_of(store: Store, record: Record) -> list[Question]:
    """The run's questions, in the order of its answers. Recorded examples come without them."""
    if record.recorded or "questions" not in record.data:
        return []
    path = store.home / stages.data_path(record.data["questions"].fingerprint)
    return (
        QuestionSet.load(path).sample(asked(record), record.spec.seed, record.spec.subjects) if path.is_file() else []
    )


def cancel(store: Store, run_id: str, wait_s: float = 15) -> Record:
    if (status := store.get(run_id).status) not in (*ACTIVE, "interrupted"):
        raise Refused(f"Run {run_id} is already {status}; there is nothing to cancel.")
    store.request_cancel(run_id)
    if lock := store.claim(run_id, wait_s):
        record = store.load(run_id)
        if record.status in (*ACTIVE, "interrupted"):
            stop(record, "cancelled", "It was cancelled; resume it to go on.")
            store.save(record)
        lock.release()
    return store.load(run_id)
