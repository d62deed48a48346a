"""What a run still has to do on this store, what that takes, and whether it fits."""

import json
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from itertools import takewhile
from typing import NamedTuple

from pipelines import machine
from pipelines.digests import fingerprint
from pipelines.engine import claims, warm
from pipelines.errors import FREE_SPACE, Refused
from pipelines.measure import probes
from pipelines.plan import resizing, tracks, wanted
from pipelines.record import ACTIVE, Record
from pipelines.report import format, progress
from pipelines.stages.costs import IMPORT_S, Costs, Needs, Speeds, total
from pipelines.stages.known import Known
from pipelines.store import stage_cache
from pipelines.store.database import Store

SPEEDS_LAST_S = 3600  # A machine's neighbours, power mode and libraries change without its name doing so.


class Line(NamedTuple):
    name: str
    needs: Needs


def speeds(store: Store) -> Speeds:
    """Measured in a fraction of a second, but not again while stages run: each would slow the other."""
    path = store.home / f"speeds-{fingerprint(machine.hardware())}.json"
    with suppress(OSError, ValueError, TypeError):
        if time.time() - path.stat().st_mtime < SPEEDS_LAST_S or claims.any_held(store):
            return Speeds(**json.loads(path.read_text()))
    with warm.paused():
        measured = Speeds(probes.flops(), probes.memory_bandwidth(128 << 20))
    with suppress(OSError):
        path.write_text(json.dumps(asdict(measured)))
    return measured


def estimate(store: Store, record: Record, *, whole_search: bool = True) -> list[Line]:
    """A line for the baseline and each variant. A shared stage's disk and time count for the first that needs it."""
    plan, costs = tracks.plan(record), Costs(record, speeds(store))
    known = stage_cache.recall(store.home, wanted.foreseen(record, Known()), Known(), set())
    goals = [[*plan.baseline.stages, *plan.extras], *(track.stages for track in plan.variants)]
    for later in resizing.foreseen(record) if whole_search else ():
        for own, track in zip(goals[1:], tracks.plan(later).variants, strict=True):
            own.extend(track.stages)
    lines, counted = [], set[str]()
    for name, own in zip(["baseline", *(variant.name for variant in record.variants)], goals, strict=True):
        left = {stage.key: stage.estimate(costs) for stage in known.missing(own)}
        parts = [Needs(needs.memory_bytes, 0, 0) if key in counted else needs for key, needs in left.items()]
        if left and not counted:
            parts.append(Needs(0, 0, IMPORT_S))
        lines.append(Line(name, total(parts)))
        counted.update(left)
    return lines


def remaining_s(store: Store, record: Record) -> float:
    """Until the run ends, which for a queued one includes the runs ahead of it."""
    if record.status not in ACTIVE:
        return 0.0
    queue = [summary.id for summary in store.active()] if record.status == "queued" else []
    ahead = map(store.load, takewhile(lambda run_id: run_id != record.id, queue))
    return sum(_own_remaining_s(store, each) for each in (*ahead, record))


def _own_remaining_s(store: Store, record: Record) -> float:
    allowed_s = (record.spec.budget or 0) - record.elapsed_s
    if record.status == "running" and record.steps:
        return max(progress.remaining_s(record), allowed_s)
    return max(total(line.needs for line in estimate(store, record)).seconds, allowed_s)


def ensure_fits(store: Store, record: Record, lines: list[Line], *, may_force: bool = True) -> None:
    if record.spec.force:
        return
    memory, free = machine.memory_bytes(), shutil.disk_usage(store.home).free
    needs, override = total(line.needs for line in lines), ", or try it with --force" if may_force else ""

    def largest(share: float) -> str:
        return f"a model of up to about {record.source.parameters * share / 1e9:.2g}B parameters"

    if needs.memory_bytes > memory and record.spec.executor == "local":
        worst = max(lines, key=lambda line: line.needs.memory_bytes)
        fitting = [line.name for line in lines[1:] if line.needs.memory_bytes <= memory]
        would = (
            ", ".join(fitting)
            if fitting and lines[0].needs.memory_bytes <= memory
            else largest(memory / needs.memory_bytes)
        )
        needed, there = format.sizes_apart(needs.memory_bytes, memory)
        raise Refused(
            f"{worst.name} needs about {needed} of memory and this machine has {there}; "
            f"choose what would fit ({would}){override}."
        )
    if needs.disk_bytes > free:
        needed, there = format.sizes_apart(needs.disk_bytes, free)
        raise Refused(
            f"This run needs about {needed} of disk and {there} is free; {FREE_SPACE}, "
            f"choose fewer variants or {largest(free / needs.disk_bytes)}{override}."
        )
