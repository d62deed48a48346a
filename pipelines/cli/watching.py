"""Showing runs' progress on stderr: bars in a terminal, and lines anywhere else."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

from pipelines.cli import say
from pipelines.record import Record
from pipelines.report import progress

_REMIND_S = 30


class _Lines:
    """A line whenever a stage has begun, and a reminder in between."""

    def __init__(self) -> None:
        self._begun: set[str] = set()
        self._said_at = time.monotonic()

    def show(self, record: Record) -> None:
        running = {step.key for step in record.steps if step.status == "running"}
        is_due = running - self._begun or time.monotonic() - self._said_at > _REMIND_S
        if record.status == "running" and is_due:
            self._begun |= running
            self._said_at = time.monotonic()
            say(progress.line(record))


class _Bars:
    """One for each run, and one for each of its stages at work."""

    def __init__(self, display: Progress) -> None:
        self._display, self._changing = display, threading.Lock()
        self._tasks: dict[str, dict[str, TaskID]] = {}

    def show(self, record: Record) -> None:
        bars: dict[str, tuple[str, float | None]] = {}
        if record.status == "running":
            bars[record.id] = f"{record.source.name}: {progress.outlook(record)}", progress.fraction(record)
            running = (step for step in record.steps if step.status == "running")
            bars |= {step.key: (f"  {step.label}", step.fraction or None) for step in running}
        with self._changing:
            tasks = self._tasks.setdefault(record.id, {})
            for key in tasks.keys() - bars.keys():
                self._display.remove_task(tasks.pop(key))
            for key, (text, fraction) in bars.items():
                if key not in tasks:
                    tasks[key] = self._display.add_task(text, total=None)
                self._display.update(tasks[key], description=text, completed=fraction, total=fraction and 1.0)
            self._display.refresh()


@contextmanager
def watch() -> Iterator[Callable[[Record], None]]:
    if not sys.stderr.isatty():
        yield _Lines().show
        return
    columns = SpinnerColumn(), BarColumn(20), TextColumn("{task.description}", markup=False)
    # It is drawn only when a record changes, so that no thread of ours competes with a timing.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as display:
        yield _Bars(display).show
