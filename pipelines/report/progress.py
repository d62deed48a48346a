"""A run's estimate and progress, in words."""

from collections.abc import Sequence

from pipelines.plan.estimates import Needs
from pipelines.record import Record
from pipelines.report import words
from pipelines.report.tables import Table


def estimate(lines: Sequence[tuple[str, Needs]], total: Needs) -> Table:
    rows = [
        [name, words.size(n.memory_bytes), words.size(n.disk_bytes), words.duration(n.seconds)]
        for name, n in (*lines, ("in all", total))
    ]
    return Table("Estimate", ["Estimate for", "Memory", "Disk", "Time"], rows)


def line(record: Record) -> str:
    done = sum(step.status == "done" for step in record.steps)
    running = ", ".join(step.label for step in record.steps if step.status == "running") or "Waiting for the machine"
    return f"[{done}/{len(record.steps)}] {running}; about {words.duration(words.remaining_s(record))} left"
