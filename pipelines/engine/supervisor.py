"""Carrying out one run: `wanted` says what to do, the scheduler does it, and `view` keeps the record true."""

import functools
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from pipelines.engine.executors import Executor
from pipelines.engine.run_log import RunLog
from pipelines.engine.scheduler import Scheduler
from pipelines.errors import Failed, Refused
from pipelines.judge.view import view
from pipelines.plan import tracks, wanted
from pipelines.record import Record, Status, now
from pipelines.stages.costs import Costs
from pipelines.stages.known import Known
from pipelines.store import stage_cache
from pipelines.store.database import Store, Unwritable, writing

_SAVE_EVERY_S = 1.0


class _Stopped(Exception):  # noqa: N818
    def __init__(self, status: Status, reason: str) -> None:
        self.status, self.reason = status, reason


class Supervisor:
    """The caller holds the run's lock. Setting `interrupt` stops the run in a state that can be resumed.

    `here` is the record with this machine's hardware and versions, which need not be those that it was begun with.
    """

    def __init__(
        self,
        store: Store,
        record: Record,
        here: Record,
        executor: Executor,
        costs: Costs,
        token: str | None,
        interrupt: threading.Event,
        on_change: Callable[[Record], None],
    ) -> None:
        self._store, self._interrupt, self._on_change = store, interrupt, on_change
        self._earlier = self._record = record.model_copy(update={"status": "running", "error": None})
        self._here = here
        self._log = RunLog(store.log_path(record.id), token)
        self._scheduler = Scheduler(store, record.id, executor, costs, self._log, token)
        self._viewed: Known | None = None
        self._saved_at = 0.0

    def run(self) -> Record:
        ending: tuple[Status, str] | None = None
        try:
            with writing():
                self._carry_out()
        except _Stopped as stopped:
            ending = stopped.status, stopped.reason
        except (Failed, Refused) as error:
            ending = "failed", str(error)
        except Exception as error:  # A bug of ours. Left as "interrupted", a server would take it up forever.
            self._log.write("Olive Press", traceback.format_exc())
            ending = (
                "failed",
                f"Olive Press itself failed ({type(error).__name__}: {error}); please report it with the log.",
            )
        self._tidy()
        record = self._record
        record.steps, record.finished = list(self._scheduler.steps.values()), now()
        if ending:
            record.stop(*ending)
        for step in record.steps:
            if step.status == "queued":
                step.status = "cancelled"  # A failure made it pointless.
        self._store.save(record)
        self._on_change(record)
        return record

    def _carry_out(self) -> None:
        self._tidy()
        self._store.keep_reserve()
        self._scheduler.foresee(wanted.foreseen(self._here, Known()))
        self._scheduler.run(functools.partial(wanted.wanted, self._here), self._tick)
        self._scheduler.verify()
        self._update()

    def _tidy(self) -> None:
        with suppress(OSError):
            stage_cache.discard(self._store.home / "tmp" / self._earlier.id)

    def _update(self) -> None:
        self._viewed = self._scheduler.known
        self._record = view(self._earlier, tracks.plan(self._here), self._viewed, str(self._store.home))

    def _tick(self) -> None:
        has_news = self._viewed is not self._scheduler.known
        if has_news:
            self._update()
        if self._interrupt.is_set():
            raise _Stopped("interrupted", "It was interrupted; resume it to go on.")
        if self._store.cancel_requested(self._record.id):
            raise _Stopped("cancelled", "It was cancelled; resume it to go on.")
        if (has_news or time.monotonic() - self._saved_at > _SAVE_EVERY_S) and self._record.status == "running":
            self._record.steps = list(self._scheduler.steps.values())
            with suppress(Unwritable):  # A full disk is reported by the stage that meets it.
                self._store.save(self._record)
            self._saved_at = time.monotonic()
            self._on_change(self._record)
