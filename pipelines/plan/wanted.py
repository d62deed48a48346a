"""What to do next, from the request and what is known. It touches no file and starts no process."""

from typing import Any

from pipelines.plan import tracks
from pipelines.record import Record
from pipelines.stages.base import Stage
from pipelines.stages.known import Known


def wanted(record: Record, known: Known) -> list[Stage[Any]]:
    """The most urgent first, and nothing once the run is over. No build is measured before it has passed its checks."""
    plan = tracks.plan(record)
    proven = [plan.baseline, *(track for track in plan.variants if track.is_proven(known))]
    cleared = {stage for track in proven for stage in track.measures}
    held = {stage for track in plan.variants for stage in track.measures} - cleared
    return [stage for stage in plan.goals(known) if not known.get(stage) and stage not in held]


def foreseen(record: Record, known: Known) -> list[Stage[Any]]:
    """All that will be wanted if nothing fails, for estimates and progress."""
    return [stage for stage in tracks.plan(record).goals(known) if not known.get(stage)]
