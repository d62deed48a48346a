"""Where workers run. Locally that is a child process, one at a time or one per GPU."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

import pipelines
from pipelines import machine, privacy
from pipelines.plan.estimates import Needs
from pipelines.store.database import Store

LOST = 1000  # In place of an exit status: the worker's machine went away.
_NICENESS = 5


@dataclass(frozen=True)
class Order:
    folder: Path  # Holds job.json. The worker's output goes to log.txt in it.
    needs: Needs
    timed: bool
    wants_gpu: bool
    environment: dict[str, str]


class Worker(Protocol):
    def wait(self, seconds: float) -> int | None:
        """The exit status, or minus the signal that ended it. None while it runs."""


class Executor(Protocol):
    width: int  # Stages that may run at once.
    remote: bool

    def running(self, order: Order, waiting: Callable[[], None]) -> AbstractContextManager[Worker]:
        """Start a worker, and leave none of its processes behind. `waiting` is called until there is room."""


def acquire(locks: list[FileLock], waiting: Callable[[], None]) -> int:
    """Take whichever lock is free first, and return its index."""
    while True:
        for index, lock in enumerate(locks):
            with suppress(Timeout):
                lock.acquire(timeout=0)
                return index
        waiting()
        time.sleep(0.2)


def child_environment(extra: dict[str, str]) -> dict[str, str]:
    roots = [str(Path(pipelines.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    path = {"PYTHONPATH": os.pathsep.join(filter(None, roots))}
    return privacy.environment_without_secrets() | privacy.WORKER_ENVIRONMENT | path | extra


class _Child:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    def wait(self, seconds: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None


class LocalExecutor:
    remote = False

    def __init__(self, store: Store) -> None:
        self._store = store
        self.width = max(1, len(machine.gpus()))

    @contextmanager
    def _slot(self, timed: bool, waiting: Callable[[], None]) -> Iterator[int]:
        """The slots are locks in the store, so they also hold between processes. A timing takes them all."""
        slots = [self._store.lock(f"slot-{index}") for index in range(self.width)]
        with ExitStack() as stack:
            # Whoever is at the door goes next, so that neither a timing nor another process waits forever.
            door = self._store.lock("door")
            acquire([door], waiting)
            try:
                for choices in [[lock] for lock in (*slots, self._store.lock("timing"))] if timed else [slots]:
                    index = acquire(choices, waiting)
                    stack.callback(choices[index].release)
            finally:
                door.release()
            yield index

    @contextmanager
    def running(self, order: Order, waiting: Callable[[], None]) -> Iterator[Worker]:
        with self._slot(order.timed, waiting) as slot, (order.folder / "log.txt").open("ab") as log:
            environment = {"OMP_NUM_THREADS": str(machine.cores())} | child_environment(order.environment)
            if machine.gpus():
                environment["CUDA_VISIBLE_DEVICES"] = machine.gpus()[slot]["index"]
            process = subprocess.Popen(
                [sys.executable, "-u", "-m", "pipelines.engine.worker", str(order.folder)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=order.folder / "scratch",
                env=environment,
                start_new_session=True,
            )
            try:
                if not order.timed:  # The page should answer while every core is building.
                    with suppress(OSError):
                        os.setpriority(os.PRIO_PROCESS, process.pid, _NICENESS)
                        # Linux shares the cores between sessions first, and the worker has one of its own.
                        Path(f"/proc/{process.pid}/autogroup").write_text(str(_NICENESS))
                yield _Child(process)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
