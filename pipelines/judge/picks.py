"""The variant to ship on each backend, how sure that is, and why. Backends don't compete with each other."""

import math
from collections.abc import Iterable

from pipelines import durations
from pipelines.judge import constraints, findings, forecast, verdicts
from pipelines.judge.findings import Finding
from pipelines.record import Pick, Record, Result, Search


def choose(record: Record) -> list[Pick]:
    done = [variant for variant in record.variants if variant.status == "done"]
    backends = dict.fromkeys(variant.backend for variant in done)
    return [_pick(record, [variant for variant in done if variant.backend == backend]) for backend in backends]


def of(record: Record) -> list[Pick]:
    """Release 0.1.0 stored none."""
    return record.picks or choose(record)


def variant_of(record: Record, pick: Pick) -> Result:
    return next(variant for variant in record.variants if variant.name == pick.variant)


def featured(record: Record) -> Result | None:
    """The first backend's pick."""
    return next((variant_of(record, pick) for pick in of(record)), None)


def by_preference(record: Record, variants: Iterable[Result]) -> list[Result]:
    """The best first. Those that weren't timed go by their size."""
    by_size = sorted(variants, key=lambda variant: variant.size_bytes or 0)
    if record.spec.prefer == "smallest":
        return by_size
    return sorted(by_size, key=lambda variant: -(verdicts.rate(variant) or 0))


def _is_proven(record: Record, variant: Result) -> bool:
    is_measured = all(each.excess is not None for each in constraints.of(record, variant))
    is_within = bool(variant.verdict and variant.verdict.outcome == "within")
    return is_within and is_measured and not findings.against(record, variant)


def _is_likely(record: Record, variant: Result) -> bool:
    standings = {finding.standing for finding in findings.of(record, variant)} - {"silent"}
    return standings == {"fine"} and bool(variant.verdict and variant.verdict.outcome != "worse")


def _distance(record: Record, variant: Result) -> tuple[float, ...]:
    """From the source: by what speaks against it, then by the most telling figure there is."""
    score = verdicts.score_of(variant, verdicts.shown(record))
    change = score and (score.estimate or score.difference)
    errors = verdicts.wer_difference(variant, record.baseline)
    own = variant.examples and variant.examples.difference
    return (
        sum(finding.topic not in findings.LIMITS for finding in findings.against(record, variant)),
        constraints.excess(record, variant),
        -own.delta if own else 0,
        variant.drift.kl if variant.drift else math.inf,
        -change.delta if change and verdicts.ranking(record) else errors[0] if errors else math.inf,
        -(variant.size_bytes or 0),
    )


def _pick(record: Record, variants: list[Result]) -> Pick:
    ranked = by_preference(record, variants)
    if best := next((variant for variant in ranked if _is_proven(record, variant)), None):
        confidence, reason = "proven", _why_proven(record, best)
    elif best := next((variant for variant in ranked if _is_likely(record, variant)), None):
        confidence, reason = "likely", _why_likely(record, best)
    else:
        best = min(ranked, key=lambda variant: _distance(record, variant))
        confidence, reason = "closest", _why_closest(record, best, variants)
    if best.search and best.search.outcome:
        reason += f" {_searched(best.search)}"
    if costs := findings.overruled(record, best):
        reason += f" Beside the examples, which decide, {_clauses(costs)}."
    passed_over = [_why_not(record, variant) for variant in ranked[: ranked.index(best)]]
    reason = " ".join([reason, *filter(None, passed_over)])
    return Pick.model_validate(
        {"backend": best.backend, "variant": best.name, "confidence": confidence, "reason": reason}
    )


def _searched(search: Search) -> str:
    if not search.tried:
        return str(search.outcome)
    sizes = ", ".join(f"{each.fit_bytes / 1e6:g}" for each in search.tried)
    return f"The search tried {sizes} MB, on other text. {search.outcome}"


def _clauses(found: Iterable[Finding]) -> str:
    return "; ".join(finding.text for finding in found if finding.standing != "silent")


def _why_proven(record: Record, variant: Result) -> str:
    assert variant.verdict is not None
    reason = f"{variant.name} is proven. {variant.verdict.text}"
    if met := constraints.of(record, variant):
        reason += f" It meets your limits: {'; '.join(each.text for each in met)}."
    if costs := [finding for finding in findings.of(record, variant) if finding.standing == "beyond"]:
        reason += f" Its wording will differ from the source's: {_clauses(costs)}."
    return reason


def _why_likely(record: Record, variant: Result) -> str:
    evidence = _clauses(findings.of(record, variant))
    return f"{variant.name} is likely within tolerance: {evidence}. {_outlook(record, variant)}"


def _outlook(record: Record, variant: Result) -> str:
    if variant.verdict and variant.verdict.basis == "tasks":
        return "A proof needs more samples; raise --task-limit."
    if not (proof := forecast.proof(record, variant)):
        return "It is too near the tolerance for more measuring to settle it."
    unit = forecast.UNITS[proof.sample]
    has_pace = forecast.measured(variant, proof.sample)[1] > 0
    outlook = f"A proof would take about {proof.size:,} {unit} in all"
    if has_pace:
        outlook += f" and another {durations.in_words(proof.seconds)}"
    if not proof.is_available:
        outlook += f", but this run has only {forecast.available(record, proof.sample):,} {unit}"
    return f"{outlook}."


def _why_closest(record: Record, variant: Result, variants: list[Result]) -> str:
    found = findings.of(record, variant)
    against = findings.against(record, variant)
    if against and all(finding.topic in findings.LIMITS for finding in against):
        binding = " and ".join(finding.topic for finding in against)
        return (
            f"Nothing here meets both the tolerance and your limit on {binding}. {variant.name} comes closest: "
            f"{_clauses(against)}. Ease that limit, shorten the context, or widen the tolerance."
        )
    if not against and (unmeasured := [each.text for each in constraints.of(record, variant) if each.excess is None]):
        return f"{variant.name} comes closest, but {' and '.join(unmeasured)}; run it where it can be timed."
    if against:
        built = {each.precision for each in variants}
        wider = ["int8"] if (variant.bits_per_weight or 0) < 8 and "int8" not in built else []
        wider += [] if built & {"fp32", "fp16", "bf16"} else ["fp32" if variant.backend in {"cpu", "wasm"} else "fp16"]
        remedy = f"Build {wider[0]}, or widen" if wider else "Widen"
        return (
            f"Nothing here seems to meet the tolerance. {variant.name} comes closest: {_clauses(against)}. "
            f"{remedy} the tolerance if that cost is acceptable."
        )
    if evidence := _clauses(found):
        outlook = _outlook(record, variant)
        return f"There is too little evidence to say. {variant.name} comes closest: {evidence}. {outlook}"
    if found:
        why = "The source is at chance on these questions, so they can't rank the variants; measure drift."
    else:
        why = "Quality was not measured, so what it costs is unknown; measure that before you ship it."
    return f"{variant.name} passed its checks{', and keeps the most bits' if len(variants) > 1 else ''}. {why}"


def _why_not(record: Record, variant: Result) -> str | None:
    """For one that the preference would put first."""
    is_faster = record.spec.prefer == "fastest" and verdicts.rate(variant)
    start = f"{variant.name} is {'faster' if is_faster else 'smaller'}"
    if against := findings.against(record, variant):
        return f"{start}, but {_clauses(against)}."
    if _is_likely(record, variant):
        return f"{start} and likely within tolerance too, but unproven."
    return f"{start}, but is undecided." if variant.verdict else None
