"""Finding a run's variant, and its files."""

from pathlib import Path

from pipelines.errors import Refused
from pipelines.judge import picks
from pipelines.record import Record, Result


def variant_of(record: Record, name: str | None) -> Result:
    """By name, or else the first pick that is proven or likely, or the only one."""
    names = [variant.name for variant in record.variants]
    picked = [pick.variant for pick in picks.of(record) if pick.confidence != "closest"]
    wanted = name or next(iter(picked), names[0] if len(names) == 1 else None)
    if not wanted or wanted.strip().lower() not in names:
        problem = f"has no variant '{name}'" if name else "recommends no variant"
        raise Refused(f"Run {record.id} {problem}; choose one of: {', '.join(names)}.")
    return record.variants[names.index(wanted.strip().lower())]


def artifact_of(record: Record, variant: Result) -> Path:
    """The folder of a variant that passed its checks."""
    if record.recorded:
        raise Refused("A recorded example holds results and no weights; build the model yourself first.")
    if variant.status != "done" or not variant.path:
        reason = f" ({variant.error})" if variant.error else ""
        raise Refused(
            f"{variant.name} is {variant.status}{reason}; only a variant that has passed its checks can be used."
        )
    if not Path(variant.path).is_dir():
        raise Refused(f"The files of {variant.name} are gone from the store; resume the run to build them again.")
    return Path(variant.path)
