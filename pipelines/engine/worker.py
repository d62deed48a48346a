"""The process that runs one stage: `python -m pipelines.engine.worker FOLDER`, where FOLDER holds job.json."""

import errno
import faulthandler
import gc
import importlib
import json
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import psutil

from pipelines import job as jobs
from pipelines import machine, progress
from pipelines.errors import Failed, Refused
from pipelines.models.layout import GENAI_CONFIG
from pipelines.store import stage_cache

FUNCTIONS = {
    "source": "models.fetch:run",
    "olive": "passes.olive_run:run",
    "reference": "measure.reference:text",
    "export_check": "measure.checks:export",
    "check": "measure.checks:artifact",
    "mmlu": "measure.mmlu:run",
    "tasks": "measure.tasks:run",
    "drift_reference": "measure.drift:reference",
    "drift": "measure.drift:run",
    "repetition": "measure.repetition:run",
    "speed": "measure.speed:run",
    "pytorch": "measure.speed:run",
    "ceilings": "measure.ceilings:run",
    "audio": "data.audio:prepare",
    "speech_reference": "measure.speech_checks:reference",
    "speech_export_check": "measure.speech_checks:export",
    "speech_check": "measure.speech_checks:artifact",
    "speech": "measure.speech:run",
}
DISK_FULL = "The disk is full; free some space (`olive-press clean`) and resume the run."
OUT_OF_MEMORY = "close other programs, or choose a smaller model or a lower effort, and resume the run."
_LEASE_S = 120


class _Pulse(threading.Thread):
    """Reports progress and CPU time, and ends this process with its children once nobody is listening."""

    def __init__(self, folder: Path, parent: int | None) -> None:
        super().__init__(daemon=True)
        self._folder, self._parent = folder, parent
        self.fraction = 0.0

    def _abandoned(self) -> bool:
        if self._parent:
            return os.getppid() != self._parent
        try:
            return time.time() - (self._folder / "job.json").stat().st_mtime > _LEASE_S
        except FileNotFoundError:
            return True

    def run(self) -> None:
        process = psutil.Process()
        while not self._abandoned():
            with suppress(OSError):
                work = {
                    "fraction": progress.reached(),
                    "cpu_s": sum(os.times()[:4]),
                    "memory_bytes": process.memory_info().rss,
                }
                (self._folder / "pulse.partial").write_text(json.dumps(work))
                (self._folder / "pulse.partial").replace(self._folder / "pulse.json")
            time.sleep(0.5)
        os.killpg(0, signal.SIGKILL) if self._parent else os._exit(1)


def explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT}:
        return DISK_FULL
    text = str(error)
    if "No space left on device" in text:
        return DISK_FULL
    if isinstance(error, MemoryError) or any(
        sign in text for sign in ("allocate memory", "bad_alloc", "out of memory")
    ):
        return f"It ran out of memory; {OUT_OF_MEMORY}"
    return text if isinstance(error, Failed | Refused) else f"{type(error).__name__}: {text}"


def main(folder: Path) -> int:
    faulthandler.enable()
    gc.set_threshold(700, 10, 1000)  # Full collections find nothing while torch and Olive load, and cost a second.
    with suppress(OSError):  # When memory runs out, the system should take this process and not the server.
        Path("/proc/self/oom_score_adj").write_text("800")
    order = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    if order["kind"] != "pytorch":
        sys.modules["torchao"] = None  # type: ignore[assignment]  # transformers would spend seconds importing it.
    if (
        order["kind"] in {"mmlu", "repetition", "speech"}
        and Path(order["inputs"]["model"], "model", GENAI_CONFIG).exists()
    ):
        sys.modules["torch"] = None  # type: ignore[assignment]  # The same: here it is only used for its tokenizer.
        os.environ["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"  # Or the log would say that PyTorch is missing.
    pulse = _Pulse(folder, order["parent"])
    pulse.start()
    inputs = {name: Path(path) for name, path in order["inputs"].items()}
    job = jobs.Job(
        order["options"], inputs, folder / "output", folder / "scratch", os.environ.pop("OLIVE_PRESS_TOKEN", None)
    )
    started = time.perf_counter()
    try:
        if order["versions"] != machine.versions():
            raise Failed(
                "The worker has other package versions than the process that planned the run; install the same."
            )
        module, _, name = FUNCTIONS[order["kind"]].partition(":")
        result = getattr(importlib.import_module(f"pipelines.{module}"), name)(job)
        costs = {"seconds": time.perf_counter() - started, "peak_memory_bytes": machine.peak_memory_bytes()}
        model = stage_cache.outcome(inputs["model"]) if "model" in inputs else None
        stage_cache.seal(job.output, {"result": result, "model_id": model and model["id"]} | costs)
    except Exception as error:
        with suppress(OSError):
            traceback.print_exc()
        with suppress(OSError):
            (folder / "error.txt").write_text(explain(error), encoding="utf-8")
        return 1
    return 0


if __name__ == "__main__":
    status = main(Path(sys.argv[1]))
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # Native libraries can take seconds to unload, or crash while doing so.
