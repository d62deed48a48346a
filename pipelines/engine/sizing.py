"""What a run still has to do on this store, what that takes, and whether it fits."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

from pipelines import machine
from pipelines.errors import Refused
from pipelines.measure import probes
from pipelines.plan import stages
from pipelines.plan.estimates import Estimator, Needs, Speeds
from pipelines.plan.stages import Stage
from pipelines.record import Record
from pipelines.store import stage_cache
from pipelines.store.database import Store


class Line(NamedTuple):
    name: str
    needs: Needs


def speeds(store: Store) -> Speeds:
    """Measured once per store and processor, in a fraction of a second."""
    path = store.home / f"speeds-{stages.fingerprint(machine.hardware())}.json"
    with suppress(OSError, ValueError, TypeError):
        return Speeds(**json.loads(path.read_text()))
    measured = Speeds(probes.flops(), probes.memory_bandwidth(128 << 20))
    with suppress(OSError):
        path.write_text(json.dumps(asdict(measured)))
    return measured


def outline(store: Store, wanted: Iterable[Stage]) -> dict[str, tuple[Stage, bool]]:
    """Key -> (stage, whether it is done), in running order. What a finished stage was made from isn't needed."""
    found: dict[str, tuple[Stage, bool]] = {}

    def visit(stage: Stage) -> None:
        if stage.key not in found:
            done = stage_cache.current(store.home / "stages", stage) is not None
            for earlier in [] if done else stage.needs:
                visit(earlier)
            found[stage.key] = stage, done

    for stage in wanted:
        visit(stage)
    return found


def total(parts: Iterable[Needs]) -> Needs:
    parts = list(parts)
    memory = max((part.memory_bytes for part in parts), default=0)
    return Needs(memory, sum(part.disk_bytes for part in parts), sum(part.seconds for part in parts))


def estimate(store: Store, record: Record) -> list[Line]:
    """A line for the baseline and each variant. A shared stage's disk and time count for the first that needs it."""
    plan, estimator = stages.plan(record), Estimator(record, speeds(store))
    tracks = [[*plan.baseline.stages(), *plan.extras], *(track.stages() for track in plan.variants)]
    lines, counted = [], set[str]()
    for name, track in zip(["baseline", *(variant.name for variant in record.variants)], tracks, strict=True):
        left = {key: estimator.needs(stage) for key, (stage, done) in outline(store, track).items() if not done}
        lines.append(Line(name, total(Needs(n.memory_bytes, 0, 0) if key in counted else n for key, n in left.items())))
        counted.update(left)
    return lines


def ensure_fits(store: Store, record: Record, lines: list[Line]) -> None:
    if record.spec.force:
        return
    memory, free = machine.memory_bytes(), shutil.disk_usage(store.home).free
    needs, override = total(line.needs for line in lines), "or add --force to try anyway."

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
        raise Refused(
            f"{worst.name} needs about {needs.memory_bytes / 1e9:.1f} GB of memory and this machine has "
            f"{memory / 1e9:.1f} GB; "
            f"choose what would fit ({would}), {override}"
        )
    if needs.disk_bytes > free:
        raise Refused(
            f"This run needs about {needs.disk_bytes / 1e9:.2g} GB of disk and {free / 1e9:.2g} GB is free; free some "
            f"(`olive-press clean`), choose fewer variants or {largest(free / needs.disk_bytes)}, {override}"
        )
