"""A run's estimate and progress, in words."""

from collections.abc import Sequence

from pipelines.record import Record
from pipelines.report import words
from pipelines.report.tables import Table
from pipelines.stages.costs import Needs, total


def estimate(lines: Sequence[tuple[str, Needs]]) -> Table:
    rows = [
        [name, words.size(n.memory_bytes), words.size(n.disk_bytes), words.duration(n.seconds)]
        for name, n in (*lines, ("in all", total(needs for _, needs in lines)))
    ]
    return Table("Estimate", ["Estimate for", "Memory", "Disk", "Time"], rows)


def fraction(record: Record) -> float:
    whole = sum(step.estimate_s for step in record.steps)
    return sum(step.estimate_s * step.fraction for step in record.steps) / whole if whole else 0.0


def outlook(record: Record) -> str:
    return f"about {words.duration(words.remaining_s(record))} left"


def line(record: Record) -> str:
    done = sum(step.status == "done" for step in record.steps)
    running = ", ".join(step.label for step in record.steps if step.status == "running") or "Waiting for the machine"
    return f"[{done}/{len(record.steps)}] {running}; {outlook(record)}"
