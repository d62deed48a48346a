"""What the page and the CLI do with runs. Both are thin views of these functions."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from filelock import FileLock

from pipelines import machine
from pipelines.data import gather
from pipelines.data.questions import Question, QuestionSet
from pipelines.engine.executors import Executor, LocalExecutor
from pipelines.engine.supervisor import Supervisor
from pipelines.errors import Failed, Refused
from pipelines.plan import gpu_use, request, web_builds
from pipelines.plan.request import Prepared
from pipelines.record import ACTIVE, Data, Record, now
from pipelines.service import budgeting, doctor, earlier_builds, sizing, task_names
from pipelines.spec import RunSpec
from pipelines.stages.base import data_path
from pipelines.stages.costs import Costs
from pipelines.store.database import Store

FINDING_OPTIONS = frozenset({"model", "base", "source", "trust_remote_code"})


@dataclass(frozen=True)
class Proposal:
    """A run that has passed every check of its input, and what it would take."""

    prepared: Prepared
    estimate: list[sizing.Line]

    @property
    def record(self) -> Record:
        return self.prepared.record


def look(store: Store, spec: RunSpec, token: str | None, *, shared: bool = False) -> request.Sources:
    """Only the options in FINDING_OPTIONS bear on this."""
    built = None if shared else earlier_builds.find(store, spec.model)
    return request.find(spec, token or False, shared=shared, built=built)


def propose(store: Store, spec: RunSpec, token: str | None, *, shared: bool = False) -> Proposal:
    built = None if shared else earlier_builds.find(store, spec.model)
    if built:
        spec = spec.model_copy(update={"model": built.location})
    prepared = request.prepare(spec, token or False, shared=shared, built=built)
    if spec.address:
        from pipelines.engine.ray_executor import connect

        connect(spec.address)
    if spec.tasks:
        task_names.ensure_known(spec.tasks, prepared.record.spec.task_path)
    budgeting.fit(store, prepared.record)
    return Proposal(prepared, sizing.estimate(store, prepared.record))


def read_files(spec: RunSpec) -> dict[str, Data]:
    """What the files that a spec names hold, whatever the model is."""
    return {role: request.described(item) for role, item in gather.read(spec, gather.named(spec)).items()}


def start(store: Store, proposal: Proposal, *, owner: str | None = None, unattended: bool = False) -> FileLock:
    """Add the run to the store, and return its lock. A server's queue takes it once that is released."""
    sizing.ensure_fits(store, proposal.record, proposal.estimate)
    for data in proposal.record.data.values():
        data.preview = None  # It quotes the user's files, and a record gets published.
    lock = store.claim(proposal.record.id)
    assert lock is not None
    try:
        store.add(proposal.record, proposal.prepared.contents, owner=owner, unattended=unattended)
    except BaseException:
        lock.release()
        raise
    return lock


def at_once() -> int:
    """How many runs to carry out side by side. One run's own stages keep the cores busy, but only one GPU."""
    return max(1, len(machine.gpus()))


def carry_out(
    store: Store,
    run_id: str,
    lock: FileLock,
    token: str | None,
    interrupt: threading.Event,
    on_change: Callable[[Record], None] = lambda record: None,
    executor: Executor | None = None,
) -> Record:
    try:
        record = store.load(run_id)
        hardware = _hardware(record)
        try:
            executor = executor or _executor(store, record.spec, hardware)
        except Refused as refusal:
            record.stop("failed", str(refusal))
            record.finished = now()
            store.save(record)
            return record
        here = record.model_copy(update={"hardware": hardware, "versions": machine.versions()})
        costs = Costs(record, sizing.speeds(store))
        return Supervisor(store, record, here, executor, costs, token, interrupt, on_change).run()
    finally:
        lock.release()


def _executor(store: Store, spec: RunSpec, hardware: dict[str, Any]) -> Executor:
    if not spec.address:
        return LocalExecutor(store, gpu_use.GpuUse(**hardware.get("gpu_use", {})))
    from pipelines.engine.ray_executor import RayExecutor

    return RayExecutor(spec.address, store)


def _hardware(record: Record) -> dict[str, Any]:
    """With what runs each GPU backend today, since that is in the key of whatever is measured on it."""
    hardware = machine.hardware()
    backends = {result.backend for result in record.results} & ({"webgpu", "cuda"} if machine.gpus() else {"webgpu"})
    if backends:
        with suppress(Failed):  # The stages will meet the same error, and report it.
            hardware["providers"] = {name: found for name, found in doctor.providers().items() if name in backends}
    if any(web_builds.is_laid_out(variant, record.source) for variant in record.variants):
        hardware["browser"] = doctor.browser()
    if machine.gpus() and not record.spec.address:
        memory = min(gpu["memory_bytes"] or machine.memory_bytes() for gpu in machine.gpus())  # 0 if it is shared.
        has_runtime = bool(hardware.get("providers", {}).get("cuda"))
        use = gpu_use.decide(record, memory, doctor.torch_gpu_problem(), has_cuda_runtime=has_runtime)
        hardware["gpu_use"] = asdict(use)
    return hardware


def sample_of(store: Store, record: Record) -> list[Question]:
    """The run's questions, in the order of its answers. Recorded examples come without them."""
    if record.recorded or not record.answered:
        return []
    path = store.home / data_path(record.data["questions"].fingerprint)
    if not path.is_file():
        return []
    size = max(score.questions for score in (record.baseline.mmlu, record.baseline.cloze) if score)
    return QuestionSet.load(path).sample(size, record.spec.seed, record.spec.subjects)


def cancel(store: Store, run_id: str, wait_s: float = 15) -> Record:
    if (status := store.get(run_id).status) not in (*ACTIVE, "interrupted"):
        raise Refused(f"Run {run_id} is already {status}; there is nothing to cancel.")
    store.request_cancel(run_id)
    if lock := store.claim(run_id, wait_s):
        record = store.load(run_id)
        if record.status in (*ACTIVE, "interrupted"):
            record.stop("cancelled", "It was cancelled; resume it to go on.")
            store.save(record)
        lock.release()
    return store.load(run_id)
