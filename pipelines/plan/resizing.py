"""A run's variants at other sizes: as a search moves on, or as the user adds some."""

from collections.abc import Sequence

from pipelines.errors import Refused
from pipelines.judge import curves, findings
from pipelines.plan import candidates, presets, recipes, search
from pipelines.plan.methods import Calibrated
from pipelines.record import Record, Result, Search, Tried

_MOST_ROOMIER = 2
_ROOMIER_DRIFT = 1 / 3  # Of the last one's. A score's loss goes about as drift does.


def _fitted(record: Record, backend: str, precision: str, size_bytes: int) -> Result:
    return recipes.result(record.spec, record.source, candidates.Candidate(backend, precision, Calibrated(size_bytes)))


def _moved(record: Record, variant: Result, has_time: bool) -> Result:
    if not variant.search or not variant.is_searching or variant.status != "running":
        return variant
    move = search.next_move(variant.curve, variant.search.tried, record.spec.max_drift, has_time=has_time)
    state = Search(tried=variant.search.tried, outcome=move.outcome)
    moved = _fitted(record, variant.backend, variant.precision, move.fit_bytes)
    return moved.model_copy(update={"search": state, "curve": variant.curve})


def _roomier(record: Record, found: Result) -> Result | None:
    """Drift only stands in for a score. If the winner's is too low, a build with less drift joins it."""
    own = [each for each in record.variants if each.backend == found.backend and each.search]
    last, beside = own[-1], [each for each in record.variants if each.backend == found.backend and each.curve]
    if len(own) > _MOST_ROOMIER or last.status != "done" or not last.drift or not last.fit_bytes:
        return None
    faults = findings.against(record, last)
    if not faults or any(fault.topic in findings.LIMITS for fault in faults) or last.fit_bytes >= last.curve[-1][0]:
        return None
    measured: curves.Points = [(each.fit_bytes, each.drift.kl) for each in beside if each.fit_bytes and each.drift]
    size = search.crossing(last.curve, measured, min(_ROOMIER_DRIFT * last.drift.kl, record.spec.max_drift / 2))
    size = search.rounded(size or last.curve[-1][0])
    if any(each.fit_bytes == size for each in beside):
        return None
    reason = f"It was added because {last.name} fell short when judged."
    roomier = _fitted(record, found.backend, presets.fit_name(size), size)
    return roomier.model_copy(update={"search": Search(outcome=reason)})


def advance(record: Record, *, has_time: bool) -> list[Result] | None:
    """The variants for the searches' next step, once nothing is wanted. None if there is no such step."""
    variants = [_moved(record, variant, has_time) for variant in record.variants]
    if has_time:
        winners = [each for each in record.variants if each.search and each.search.tried and each.status == "done"]
        variants += filter(None, (_roomier(record, winner) for winner in winners))
    return variants if variants != record.variants else None


def foreseen(record: Record) -> list[Record]:
    """For estimates: the requests of a usual search, which tries two more sizes and ends on the second."""

    def moved(variant: Result, factor: float, outcome: str | None) -> Result:
        if not variant.is_searching or not variant.fit_bytes:
            return variant
        tried = [Tried(fit_bytes=variant.fit_bytes, kl=0, kl_interval=None)]
        other = _fitted(record, variant.backend, variant.precision, round(factor * variant.fit_bytes))
        return other.model_copy(update={"search": Search(tried=tried, outcome=outcome)})

    steps = [(1.1, None), (1.05, None), (1.05, "Over")] if any(each.is_searching for each in record.variants) else []
    return [record.model_copy(update={"variants": [moved(each, *step) for each in record.variants]}) for step in steps]


def add(record: Record, sizes: Sequence[int]) -> None:
    """For each of the run's backends."""
    if "calibration" not in record.data or record.spec.workflow:
        raise Refused(f"Run {record.id} has calibrated nothing that a size could be fitted with; start one with --fit.")
    backends = tuple(dict.fromkeys(variant.backend for variant in record.variants))
    asked = record.spec.model_copy(update={"backend": backends, "precision": (), "fit": tuple(sizes)})
    chosen, _ = candidates.expand(asked, record.source)
    built = {(variant.backend, size_of(record, variant)) for variant in record.variants}
    if not (new := [(each.backend, each.fit_bytes) for each in chosen if (each.backend, each.fit_bytes) not in built]):
        raise Refused(f"Run {record.id} already has a build of that size; choose another.")
    record.variants += [_fitted(record, backend, presets.fit_name(size), size) for backend, size in new if size]
    for variant in record.variants:
        variant.fit_bytes = size_of(record, variant)
    every = tuple(dict.fromkeys((*record.spec.sizes, *sizes)))
    record.spec = record.spec.model_copy(update={"fit": every if len(every) > 1 else every[0]})


def size_of(record: Record, variant: Result) -> int | None:
    """Release 0.1.0 kept it only in the spec."""
    return variant.fit_bytes or (record.spec.sizes[0] if presets.is_fit(variant.precision) else None)
