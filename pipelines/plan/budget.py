"""What to spend the rest of a time budget on, from the results so far. It touches no file and reads no clock."""

from collections.abc import Iterator
from typing import NamedTuple

from pipelines.judge import findings, forecast, picks, verdicts
from pipelines.record import Record, Result, Round, Sample
from pipelines.spec import DEFAULT_QUESTIONS

_SHARE = 0.85  # Of what is left, for one round.
_FIRST_CLOZE = 500  # About what it takes to tell a small model from chance.
_FEWEST_MORE = 8


class _Wish(NamedTuple):
    sample: Sample
    size: int
    variants: list[Result]


def next_round(record: Record, left_s: float) -> Round | None:
    """None when no pick can change any more, or nothing that could change one fits."""
    if record.baseline.status != "done":
        return None
    return next(
        filter(None, (_afford(record, wish, left_s) for wish in _wishes(record, left_s) if wish.variants)), None
    )


def _wishes(record: Record, left_s: float) -> Iterator[_Wish]:
    """The most useful first."""
    baseline, contenders = record.baseline, _contenders(record, left_s)
    hopeful = [each for each in record.variants if each.status == "done" and not findings.against(record, each)]
    if baseline.mmlu and verdicts.at_chance(baseline.mmlu) and not baseline.examples:
        if baseline.mmlu.questions < DEFAULT_QUESTIONS and not verdicts.only_letter(baseline.mmlu):
            yield _Wish("mmlu", DEFAULT_QUESTIONS, hopeful)  # So few say nothing about chance.
        if not baseline.cloze:
            yield _Wish("cloze", _FIRST_CLOZE, hopeful)
    for sample in dict.fromkeys(each.verdict.basis for each in contenders if each.verdict):
        if sample == "tasks":
            continue
        variants = [each for each in contenders if each.verdict and each.verdict.basis == sample]
        if sample == "mmlu" and baseline.cloze and verdicts.at_chance(baseline.mmlu):
            yield _Wish("cloze", 2 * baseline.cloze.questions, variants)
        else:
            yield _Wish(sample, _enough(record, sample, variants), variants)


def _contenders(record: Record, left_s: float) -> list[Result]:
    """The undecided picks, and whatever the user would prefer to a pick and could still have."""
    if record.gate:  # It needs a proof for every one.
        return list(filter(_is_undecided, record.variants))
    found = []
    for pick in record.picks:
        picked = picks.variant_of(record, pick)
        rivals = [each for each in record.variants if each.backend == pick.backend and each.status == "done"]
        ranked = picks.by_preference(record, rivals)
        for rival in ranked[: ranked.index(picked)]:
            proof = forecast.proof(record, rival)
            can_be_proven = bool(
                proof and proof.is_available and proof.seconds * _slowness(record, proof.sample) < left_s
            )
            if not findings.against(record, rival) and (pick.confidence != "proven" or can_be_proven):
                found.append(rival)
        found.append(picked)
    return list(filter(_is_undecided, found))


def _is_undecided(variant: Result) -> bool:
    return bool(variant.verdict and variant.verdict.outcome == "undecided")


def _enough(record: Record, sample: Sample, variants: list[Result]) -> int:
    """For the nearest proof, but at least half as many again and at most four times as many."""
    now = min(forecast.measured(each, sample)[0] for each in variants)
    proofs = [proof.size for each in variants if (proof := forecast.proof(record, each))]
    return min(max(min(proofs, default=2 * now), now + max(now // 2, _FEWEST_MORE)), max(4 * now, now + _FEWEST_MORE))


def _slowness(record: Record, sample: Sample) -> float:
    """How the last such round compared with its forecast, which doesn't know what overlaps."""
    past = [each.seconds / each.expected_s for each in record.rounds if each.sample == sample and each.seconds]
    return min(max(past[-1], 0.4), 2.0) if past else 1.0


def _afford(record: Record, wish: _Wish, left_s: float) -> Round | None:
    sample, size = wish.sample, min(wish.size, forecast.available(record, wish.sample))
    asked = min(max(record.sizes(sample, each.name), default=0) for each in wish.variants)
    # Windows and clips are measured afresh, which a few more would not repay.
    least = asked + (max(1, asked // 2) if sample in {"drift", "wer"} else max(_FEWEST_MORE, asked // 20))
    least = min(least, size) if size > asked else least
    while size >= least:
        expected_s = forecast.seconds(record, sample, size, wish.variants)
        if expected_s * _slowness(record, sample) <= _SHARE * left_s:
            return Round(
                sample=sample,
                size=size,
                variants=[each.name for each in wish.variants],
                expected_s=max(expected_s, 1.0),
            )
        size -= max(1, (size - asked) // 10)
    return None
