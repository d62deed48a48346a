"""Where workers run. Locally they are forked from a warm server, as many at a time as fit the machine."""

import signal
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Protocol

from pipelines import machine
from pipelines.engine import warm
from pipelines.engine.claims import Claim, Claims
from pipelines.engine.packing import Demand
from pipelines.plan.gpu_use import GpuUse
from pipelines.stages.base import Stage
from pipelines.stages.costs import Needs
from pipelines.store.database import Store

LOST = 1000  # In place of an exit status: the worker's machine went away.
_NICENESS = 5  # The page should answer while every core is building.
Ready = Sequence[tuple[Stage[Any], Needs]]


class Worker(Protocol):
    """The room for one stage, and then its process."""

    share: float  # Of the machine's cores.
    has_started: bool

    def launch(self, folder: Path, environment: dict[str, str]) -> None: ...

    def poll(self) -> int | None:
        """The exit status, or minus the signal that ended it. None while it runs."""

    def close(self) -> None:
        """Leave none of its processes behind, and give the room back."""


class Executor(Protocol):
    def admit(self, ready: Ready) -> dict[int, Worker]:
        """Room for those that may start now, by their index."""

    def prepare(self, stages: Sequence[Stage[Any]]) -> None:
        """These will probably be run soon."""

    def wait(self, seconds: float) -> None:
        """Until a worker may have ended."""

    def close(self) -> None: ...


class _Forked:
    def __init__(self, stage: Stage[Any], claim: Claim) -> None:
        self._stage, self._claim = stage, claim
        self.share, self.has_started, self.is_closed = claim.cores / machine.cores(), False, False
        self.connection: Connection | None = None
        self._status: int | None = None

    def launch(self, folder: Path, environment: dict[str, str]) -> None:
        own = dict.fromkeys(("OMP_NUM_THREADS", "OLIVE_PRESS_CORES_GRANTED"), str(self._claim.cores))
        if machine.gpus():
            own["CUDA_VISIBLE_DEVICES"] = self._claim.gpu or ""
        self.connection = warm.fork(
            self._stage.preload, folder, environment | own, 0 if self._stage.alone else _NICENESS
        )

    def poll(self, seconds: float = 0) -> int | None:
        while self._status is None and self.connection and self.connection.poll(seconds):
            try:
                number = int(self.connection.recv_bytes())
            except (EOFError, OSError):  # Its server was killed.
                number, self.has_started = -signal.SIGKILL, True
            self._status = number if self.has_started else None
            self.has_started = True
        return self._status

    def close(self) -> None:
        if self.connection:
            with suppress(OSError):
                self.connection.send_bytes(b"stop")
            if self.poll() is None and self.has_started:
                self.poll(10)
            self.connection.close()
        self._claim.release()
        self.is_closed = True


class LocalExecutor:
    def __init__(self, store: Store, gpu_use: GpuUse | None = None) -> None:
        self._claims, self._gpu_use = Claims(store), gpu_use or GpuUse()
        self._workers: list[_Forked] = []

    def admit(self, ready: Ready) -> dict[int, Worker]:
        self._workers = [worker for worker in self._workers if not worker.is_closed]
        demands = [
            Demand(needs.memory_bytes, needs.seconds, stage.parallel, stage.alone, self._gpu_use.allows(stage))
            for stage, needs in ready
        ]
        granted = self._claims.grant(demands, is_busy=bool(self._workers))
        workers = {index: _Forked(ready[index][0], claim) for index, claim in granted.items()}
        self._workers += workers.values()
        return dict(workers)

    def prepare(self, stages: Sequence[Stage[Any]]) -> None:
        for stage in stages:
            warm.start(stage.preload)

    def wait(self, seconds: float) -> None:
        wait([worker.connection for worker in self._workers if worker.connection and not worker.is_closed], seconds)

    def close(self) -> None:
        self._claims.leave()
