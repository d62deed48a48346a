"""One attempt at one stage: start its worker, watch it, and say truly how it ended."""

import json
import os
import re
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipelines import machine
from pipelines.engine.executors import LOST, Executor, Order, Worker
from pipelines.engine.worker import DISK_FULL, OUT_OF_MEMORY
from pipelines.errors import Failed
from pipelines.plan.estimates import Needs
from pipelines.plan.stages import Stage
from pipelines.store import stage_cache

_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_BUSY_SHARE = 0.05
_NEARLY_FULL_BYTES = 4 << 20


class Lost(Failed):
    """The worker's machine went away, which says nothing about the stage."""


@dataclass(frozen=True)
class Watcher:
    tick: Callable[[float | None], None]  # The fraction done, or None while waiting. It raises to stop the stage.
    log: Callable[[str], None]


def _stall_s() -> float:
    return float(os.environ.get("OLIVE_PRESS_STALL_SECONDS", "900"))


def run(
    stage: Stage,
    inputs: dict[str, Path],
    folder: Path,
    executor: Executor,
    needs: Needs,
    watcher: Watcher,
    token: str | None,
) -> None:
    """Leave the stage's sealed output in `folder`/output, or raise."""
    for name in ("output", "scratch"):
        (folder / name).mkdir(parents=True)
    job = {
        "kind": stage.kind,
        "options": stage.options,
        "inputs": {name: str(path) for name, path in inputs.items()},
        "versions": machine.versions(),
        "parent": None if executor.remote else os.getpid(),
    }
    (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
    environment = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TQDM_DISABLE": "1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    if stage.kind not in {"source", "audio", "tasks"}:
        environment["HF_HUB_OFFLINE"] = "1"  # A config can name code on the Hub for transformers to fetch.
    environment["THP_MEM_ALLOC_ENABLE"] = "1"  # Huge pages for torch's large temporaries, where Linux offers them.
    environment |= {"OLIVE_PRESS_TOKEN": token} if token else {}
    wants_gpu = stage.kind not in {"source", "export_check", "audio"}
    with executor.running(
        Order(folder, needs, stage.timed, wants_gpu, environment), lambda: watcher.tick(None)
    ) as worker:
        status, pulse = _watch(worker, folder, watcher)
    if stage_cache.outcome(folder / "output") is None:
        raise (Lost if status == LOST else Failed)(_cause(status, folder, pulse))


def _watch(worker: Worker, folder: Path, watcher: Watcher) -> tuple[int, dict[str, Any]]:
    """A stage is hung when it has printed nothing, made no progress and used next to no CPU for too long."""
    pulse: dict[str, Any] = {}
    read, alive_at, alive_as = 0, time.monotonic(), (0, 0.0, 0.0)
    while True:
        status = worker.wait(0.5)
        with suppress(OSError):
            (folder / "job.json").touch()  # A remote worker's lease.
        with suppress(OSError, ValueError):
            pulse = json.loads((folder / "pulse.json").read_text())
        with suppress(OSError), (folder / "log.txt").open("rb") as file:
            file.seek(read)
            new = file.read()
            new = new if status is not None else new[: new.rfind(b"\n") + 1]
            read += len(new)
            watcher.log(_ESCAPES.sub("", new.decode(errors="replace")))
        if status is not None:
            return status, pulse
        watcher.tick(pulse.get("fraction", 0.0))
        state, quiet_s = (read, pulse.get("fraction", 0.0), pulse.get("cpu_s", 0.0)), time.monotonic() - alive_at
        if state[:2] != alive_as[:2] or state[2] - alive_as[2] > _BUSY_SHARE * quiet_s:
            alive_at, alive_as = time.monotonic(), state
        elif quiet_s > _stall_s():
            raise Failed(f"It did nothing for {_stall_s():.0f} s and was stopped as hung; resume the run to try again.")


def _cause(status: int, folder: Path, pulse: dict[str, Any]) -> str:
    if shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES:
        return DISK_FULL
    with suppress(OSError):
        if message := (folder / "error.txt").read_text(encoding="utf-8"):
            return message
    if status == LOST:
        return "The cluster lost its job on every try; check the nodes and resume the run."
    if status == -signal.SIGKILL:
        used = f" while using {pulse['memory_bytes'] / 1e9:.1f} GB" if pulse else ""
        return f"Its process was killed{used}, most likely for lack of memory; {OUT_OF_MEMORY}"
    if status < 0:
        return (
            f"Its process crashed ({signal.Signals(-status).name}); the log shows where. Resume the run to try again."
        )
    return f"Its process ended with status {status} and no result; see the log."
