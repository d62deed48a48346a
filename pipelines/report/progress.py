"""A run's estimate and progress, in words."""

from collections.abc import Sequence

from pipelines.record import Record
from pipelines.report import format
from pipelines.report.tables import Table
from pipelines.stages.costs import Needs, total


def estimate(lines: Sequence[tuple[str, Needs]]) -> Table:
    rows = [
        [name, format.size(n.memory_bytes), format.size(n.disk_bytes), format.duration(n.seconds)]
        for name, n in (*lines, ("in all", total(needs for _, needs in lines)))
    ]
    return Table("Estimate", ["Estimate for", "Memory", "Disk", "Time"], rows)


def fraction(record: Record) -> float:
    whole = sum(step.estimate_s for step in record.steps)
    return sum(step.estimate_s * step.fraction for step in record.steps) / whole if whole else 0.0


def remaining_s(record: Record) -> float:
    """A running stage's own pace counts once it has shown one."""
    left = 0.0
    for step in record.steps:
        if step.status == "running" and step.fraction > 0.15:
            left += step.share * step.elapsed_s * (1 - step.fraction) / step.fraction
        elif step.status in {"queued", "running"}:
            left += max(step.estimate_s - step.share * step.elapsed_s, 0.1 * step.estimate_s)
    return left


def outlook(record: Record) -> str:
    needed_s = remaining_s(record)
    if record.spec.budget and (allowed_s := record.spec.budget - record.elapsed_s) > needed_s:
        return f"at most {format.duration(allowed_s)} left"
    return f"about {format.duration(needed_s)} left"


def line(record: Record) -> str:
    done = sum(step.status == "done" for step in record.steps)
    running = ", ".join(step.label for step in record.steps if step.status == "running") or "Waiting for the machine"
    return f"[{done}/{len(record.steps)}] {running}; {outlook(record)}"
