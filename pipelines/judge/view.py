"""The record as a view of what is known. It touches no file, and every output is made from what it returns."""

from typing import Any

from pipelines.judge import picks, verdicts
from pipelines.record import Record, Result
from pipelines.stages.base import stage_path
from pipelines.stages.known import Known
from pipelines.stages.tracks import Plan, Track

_REQUEST = {"backend", "precision", "workflow", "fit_bytes", "search", "curve"}  # What no stage has to say again.


def view(earlier: Record, plan: Plan, known: Known, home: str) -> Record:
    """`earlier` is the record as it stood when this attempt began: the request, and whatever it had finished."""
    record = earlier.model_copy(deep=True)
    record.pytorch, record.hardware, record.versions = [], dict(plan.hardware), plan.versions
    fresh = [_result(result, track, known, record) for result, track in zip(earlier.results, plan.tracks, strict=True)]
    for result, track in zip(fresh[1:], plan.variants, strict=True):
        if track.is_proven(known) and not result.is_searching:
            result.path = f"{home}/{stage_path(track.model.key)}/model"
            _enter_costs(result, track, known)
        if result.status == "done" and not plan.baseline.is_over(known):
            result.status = "running"  # It has nothing to be judged against yet.
    for stage in plan.extras:
        if fact := known.get(stage):
            stage.enter(fact.result, fresh[0], record)
        elif problem := known.problem(stage):
            stage.enter_failure(problem, record)

    is_over = all(map(known.get, plan.goals(known)))
    record.baseline, *record.variants = _keeping_finished(record.results, fresh, is_over)
    if earlier.baseline.status == "done" and record.baseline is not fresh[0]:
        record.hardware, record.versions = earlier.hardware, earlier.versions
    if not is_over or not record.pytorch:
        record.pytorch = earlier.pytorch or record.pytorch
    if is_over and not any(result.is_searching and result.status == "running" for result in fresh):
        _end(record, fresh)
    judge(record)
    return record


def with_tolerance(record: Record, judging: dict[str, Any]) -> Record:
    """The same results, judged by a reader's own tolerance and preference."""
    if not judging:
        return record
    record = record.model_copy(deep=True)
    record.spec = record.spec.model_copy(update=judging)
    judge(record)
    return record


def judge(record: Record) -> None:
    verdicts.judge(record)
    record.picks = picks.choose(record)


def _result(asked: Result, track: Track, known: Known, record: Record) -> Result:
    result = Result(**asked.model_dump(include=_REQUEST))
    if not track.checks:
        result.size_bytes = (record.original or record.source).weight_bytes
    for stage in track.stages:
        if stage in track.measures and not track.is_proven(known) and track.checks:
            break
        if fact := known.get(stage):
            stage.enter(fact.result, result, record)
    if measured := result.mmlu or result.cloze or result.examples or result.speech or result.drift or result.speed:
        result.ran_on = measured.ran_on
        if result.web and result.speed and result.speed.ran_on != measured.ran_on:
            result.ran_on += f"; timed in {result.speed.ran_on}"
    if problem := track.problem(known):
        result.status, result.error = "failed", problem
    elif track.is_over(known) and not result.is_searching:
        result.status = "done"
    elif any(map(known.get, track.model.ancestry())):
        result.status = "running"
    return result


def _enter_costs(result: Result, track: Track, known: Known) -> None:
    spent = {key: part for stage in track.proof if (fact := known.get(stage)) for key, part in fact.spent.items()}
    parts = [part for part in spent.values() if part.counts_as]
    result.build_s = sum(part.seconds for part in parts if part.counts_as == "build")
    result.check_s = sum(part.seconds for part in parts if part.counts_as == "check")
    result.peak_memory_bytes = max((part.peak_memory_bytes for part in parts), default=None)


def _keeping_finished(earlier: list[Result], fresh: list[Result], is_over: bool) -> list[Result]:
    """A finished result stays until its successor is finished too, and they change over together, to stay paired."""
    changing_over = is_over and (fresh[0].status == "done" or earlier[0].status != "done")
    shown = []
    for old, new in zip(earlier, fresh, strict=True):
        is_condemned = new.files == old.files and not all(check.passed for check in new.checks)
        is_replaced = changing_over and new.status == "done"
        shown.append(new if old.status != "done" or is_replaced or is_condemned else old)
    return shown


def _end(record: Record, fresh: list[Result]) -> None:
    record.stop("cancelled", None)  # What a failure made pointless.
    record.status = "done"
    for index, result in enumerate(fresh):
        if result.status == "failed":
            record.status, record.error = "failed", f"{result.name if index else 'The baseline'}: {result.error}"
            return
