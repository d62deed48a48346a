"""Carrying out one run: each stage once, in order, with the record true at every moment."""

import errno
import functools
import secrets
import sqlite3
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from pipelines import machine, privacy
from pipelines.engine import attempt, results, sizing
from pipelines.engine.executors import Executor, LocalExecutor, acquire
from pipelines.engine.worker import DISK_FULL
from pipelines.errors import Failed, Refused
from pipelines.judge import verdicts
from pipelines.plan import request, stages
from pipelines.plan.estimates import Estimator
from pipelines.plan.stages import Stage, Track
from pipelines.record import PytorchRow, Record, Result, Status, Step
from pipelines.spec import FIT
from pipelines.store import stage_cache
from pipelines.store.database import Store, stop

_TRIES_WHEN_LOST = 3
_SAVE_EVERY_S = 1.0


class _Stopped(Exception):  # noqa: N818
    def __init__(self, status: Status, reason: str) -> None:
        self.status, self.reason = status, reason


class Supervisor:
    """The caller holds the run's lock. Setting `interrupt` stops the run in a state that can be resumed."""

    def __init__(
        self,
        store: Store,
        record: Record,
        token: str | None,
        interrupt: threading.Event,
        on_change: Callable[[Record], None] = lambda record: None,
    ) -> None:
        self._store, self._record, self._token = store, record, token
        self._interrupt, self._on_change = interrupt, on_change
        self._local = LocalExecutor(store)
        self._executor: Executor = self._local
        self._failures: dict[str, str] = {}
        self._steps: dict[str, Step] = {}
        self._saving, self._saved_at = threading.Lock(), 0.0
        self._baseline = threading.Lock()

    def run(self) -> Record:
        record = self._record
        try:
            self._start()
            tracks = list(zip(record.variants, self._plan.variants, strict=True))
            with ThreadPoolExecutor(self._executor.width) as pool:
                list(pool.map(lambda pair: self._follow(*pair), tracks))
            if not tracks:
                self._measure_baseline()
            if record.baseline.status == "done":
                self._extras()
            self._finish()
        except _Stopped as stopped:
            stop(record, stopped.status, stopped.reason)
        except (Failed, Refused) as error:
            stop(record, "failed", str(error))
        except (OSError, sqlite3.OperationalError) as error:
            full = getattr(error, "errno", None) == errno.ENOSPC or "disk is full" in str(error)
            stop(record, "failed", DISK_FULL if full else f"The store could not be written ({error}).")
        except Exception as error:  # A bug of ours. Left as "interrupted", a server would take it up forever.
            self._log(traceback.format_exc())
            stop(
                record,
                "failed",
                f"Olive Press itself failed ({type(error).__name__}: {error}); please report it with the log.",
            )
        finally:
            stage_cache.discard(self._store.home / "tmp" / record.id)
        record.finished = request.now()
        self._save()
        return record

    def _start(self) -> None:
        """Results are rebuilt from the stages every time, so that none outlives a change of source or toolchain."""
        record = self._record
        stage_cache.discard(self._store.home / "tmp" / record.id)
        record.status, record.error, record.pytorch, record.recommendation = "running", None, [], None
        record.versions, record.hardware = machine.versions(), machine.hardware()
        record.baseline = Result(**record.baseline.model_dump(include={"backend", "precision", "size_bytes"}))
        record.variants = [
            Result(**v.model_dump(include={"backend", "precision", "workflow"})) for v in record.variants
        ]
        self._plan = stages.plan(record)
        self._estimator = Estimator(record, sizing.speeds(self._store))
        with self._store.lock("cleaning"):
            for key, (stage, done) in sizing.outline(self._store, self._plan.wanted()).items():
                seconds = 0 if done else self._estimator.needs(stage).seconds
                status: Status = "done" if done else "queued"
                self._steps[key] = Step(key=key, label=stage.label, status=status, reused=done, estimate_s=seconds)
            record.steps = list(self._steps.values())
            self._store.save(record)
        if record.spec.address:
            from pipelines.engine.ray_executor import RayExecutor

            self._executor = RayExecutor(record.spec.address)

    def _finish(self) -> None:
        record = self._record
        failed = [result for result in record.results if result.status == "failed"]
        stop(record, "cancelled", None)  # What a failure made pointless.
        record.status = "failed" if failed else "done"
        if failed:
            record.error = f"{'The baseline' if failed[0] is record.baseline else failed[0].name}: {failed[0].error}"

    def _follow(self, result: Result, track: Track) -> None:
        result.status = "running"
        try:
            self._ensure(track.model)
            folder = str(self._store.home / "stages" / track.model.key / "model")
            if result is not self._record.baseline:
                self._check(result, track)
                result.path = folder
                self._measure_baseline()
            for stage in track.measures:
                results.enter(result, stage, self._ensure(stage)["result"])
                self._save()
            result.status = "done"
        except Failed as error:
            result.status, result.error = "failed", privacy.redact(str(error), [self._token])
        self._save()

    def _check(self, result: Result, track: Track) -> None:
        for stage in track.checks:
            fit = self._record.spec.fit if result.precision == FIT else None
            results.enter(result, stage, self._ensure(stage)["result"], fit)
        building = [stage for stage in track.checks[-1].ancestry() if stage.kind != "source"]
        outcomes = {
            stage: found
            for stage in building
            if (found := stage_cache.outcome(self._store.home / "stages" / stage.key))
        }
        result.build_s = sum(found["seconds"] for stage, found in outcomes.items() if stage.kind == "olive")
        result.check_s = sum(found["seconds"] for stage, found in outcomes.items() if stage.kind != "olive")
        result.peak_memory_bytes = max(found["peak_memory_bytes"] for found in outcomes.values())

    def _measure_baseline(self) -> None:
        with self._baseline:
            if self._record.baseline.status == "queued":
                self._follow(self._record.baseline, self._plan.baseline)

    def _extras(self) -> None:
        """These are for reference, so one that fails does not fail the run."""
        for stage in self._plan.extras:
            try:
                found = self._ensure(stage)["result"]
            except Failed as error:
                found = {"error": str(error)}
            if stage.kind == "pytorch":
                self._record.pytorch.append(
                    PytorchRow(name=stage.label, speed=found.get("speed"), error=found.get("error"))
                )
            elif "error" not in found:
                self._record.hardware |= found

    def _ensure(self, stage: Stage) -> dict[str, Any]:
        """The stage's outcome, computing it and what it needs unless someone already has."""
        finished = functools.partial(stage_cache.current, self._store.home / "stages", stage)
        if stage.key not in self._steps:  # It was whole when the run began, or not needed.
            self._steps[stage.key] = Step(key=stage.key, label=stage.label, reused=True)
            self._record.steps.append(self._steps[stage.key])
        step, lock = self._steps[stage.key], self._store.lock(stage.key)
        if finished() is None:
            for earlier in stage.needs:
                self._ensure(earlier)
        acquire([lock], self._obey)
        try:
            if stage.key not in self._failures and finished() is None:
                self._compute(stage, step)
        except Failed as error:
            step.status, self._failures[stage.key] = "failed", f"{stage.label}: {error}"
            self._log(f"{error}\n")
        finally:
            lock.release()
        found = None if stage.key in self._failures else finished()
        if found is None:
            raise Failed(self._failures.get(stage.key, f"{stage.label}: its files were changed; resume the run."))
        step.status, step.fraction = "done", 1.0
        return found

    def _compute(self, stage: Stage, step: Step) -> None:
        home = self._store.home
        inputs = {
            n: home / item if isinstance(item, str) else home / "stages" / item.key for n, item in stage.inputs.items()
        }
        started = time.monotonic()

        def tick(fraction: float | None) -> None:
            nonlocal started
            self._obey()
            if fraction is None:
                started = time.monotonic()
            else:
                step.status, step.fraction, step.elapsed_s = "running", fraction, time.monotonic() - started
            if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
                self._save()

        self._obey()
        self._log(f"\n== {stage.label}\n")
        # The token never leaves this machine, and only the download is given it.
        executor, token = (self._local, self._token) if stage.kind == "source" else (self._executor, None)
        for tries_left in reversed(range(_TRIES_WHEN_LOST)):
            work = home / "tmp" / self._record.id / f"{stage.kind}-{secrets.token_hex(4)}"
            try:
                attempt.run(
                    stage, inputs, work, executor, self._estimator.needs(stage), attempt.Watcher(tick, self._log), token
                )
                stage_cache.discard(home / "stages" / stage.key)
                if stage.kind == "olive":  # An earlier build's answers are not this one's.
                    stage_cache.discard(home / "answers" / stage.key)
                (work / "output").rename(home / "stages" / stage.key)
                step.elapsed_s, step.reused = time.monotonic() - started, False
                return
            except attempt.Lost:
                if not tries_left:
                    raise
                self._log("The cluster lost this job; trying again.\n")
            finally:
                stage_cache.discard(work)

    def _obey(self) -> None:
        if self._interrupt.is_set():
            raise _Stopped("interrupted", "It was interrupted; resume it to go on.")
        if self._store.cancel_requested(self._record.id):
            raise _Stopped("cancelled", "It was cancelled; resume it to go on.")

    def _log(self, text: str) -> None:
        with suppress(OSError), self._store.log_path(self._record.id).open("a", encoding="utf-8") as file:
            file.write(privacy.redact(text, [self._token]))

    def _save(self) -> None:
        with self._saving:
            verdicts.judge(self._record)
            with suppress(sqlite3.OperationalError):  # A full disk is reported by the stage that meets it.
                self._store.save(self._record)
            self._saved_at = time.monotonic()
            self._on_change(self._record)
