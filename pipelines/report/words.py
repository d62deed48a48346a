"""Figures as people read them, and users' text kept as text."""

import re

from pipelines.judge import verdicts
from pipelines.record import TIMED_IN_BF16, Interval, Record, Result

NONE = "–"
BASELINE = "baseline"


def size(count: float | None) -> str:
    if count is None:
        return NONE
    return (
        f"{count / 1e9:.2f} GB"
        if count >= 1e9
        else f"{count / 1e6:.0f} MB"
        if count >= 1e7
        else f"{count / 1e6:.1f} MB"
    )


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 90
        else f"{seconds / 60:.0f} min"
        if seconds < 5400
        else f"{seconds / 3600:.1f} h"
    )


def rate(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def percent(value: float, interval: Interval | None) -> str:
    return f"{100 * value:.1f}" + (f" ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})" if interval else "")


def label(record: Record, result: Result) -> str:
    return BASELINE if result is record.baseline else result.name


def remaining_s(record: Record) -> float:
    """A running stage's own pace counts once it has shown one."""
    left = 0.0
    for step in record.steps:
        if step.status == "running" and step.fraction > 0.15:
            left += step.share * step.elapsed_s * (1 - step.fraction) / step.fraction
        elif step.status in {"queued", "running"}:
            left += max(step.estimate_s - step.share * step.elapsed_s, 0.1 * step.estimate_s)
    return left


def same_machine(first: Result, second: Result) -> bool:
    timings = [result.speed or result.speech for result in (first, second)]
    return len({(timing.ran_on, timing.hardware) if timing else None for timing in timings}) == 1


def _peer(baseline: Result) -> str:
    """What speeds are compared with. A checkpoint is seldom timed in the precision that it is stored in."""
    if baseline.backend != "pytorch":
        return "the baseline"
    return f"eager {'bf16' if TIMED_IN_BF16 in baseline.notes else 'fp32'} PyTorch"


def _times(ratio: float, more: str, less: str) -> str:
    return f"{ratio:.1f}× {more}" if ratio >= 1.05 else f"{1 / ratio:.1f}× {less}" if ratio <= 0.95 else ""


def claims(record: Record, variant: Result) -> list[tuple[str, str]]:
    """(figure, what it is a figure of), against the baseline."""
    baseline, found = record.baseline, []
    if variant.size_bytes and baseline.size_bytes:
        figure = _times(baseline.size_bytes / variant.size_bytes, "smaller", "larger") or "the same size"
        found.append(
            (
                figure,
                f"{size(variant.size_bytes)} against the {baseline.precision} source's {size(baseline.size_bytes)}",
            )
        )
    ours, theirs = verdicts.rate(variant), verdicts.rate(baseline)
    if ours and theirs and same_machine(variant, baseline):
        unit = "tokens/s" if variant.speed else "RTFx"
        noisy = " (noisy)" * any(result.speed is not None and result.speed.noisy for result in (variant, baseline))
        found.append(
            (
                _times(ours / theirs, "faster", "slower") or "as fast",
                f"{rate(ours)} {unit} against {rate(theirs)} for {_peer(baseline)}{noisy}",
            )
        )
    if variant.drift and (not variant.mmlu or verdicts.at_chance(baseline.mmlu)):
        top1 = variant.drift.top1
        agreement = f"{top1 if top1 == 1 else min(top1, 0.99):.0%} agreement"  # Never rounded up to perfect.
        found.append((agreement, f"how often it picks the source's next token; drift is KL {variant.drift.kl:.2g}"))
    if variant.mmlu and (change := variant.mmlu.difference):
        low, high = (100 * edge for edge in change.interval)
        detail = (
            f"95% interval {low:+.1f} to {high:+.1f}, on {variant.mmlu.questions:,} "
            f"{'dev ' * ('dev' in variant.mmlu.source.split())}questions"
            + ", where the source is at chance"
            * verdicts.at_chance(baseline.mmlu)
        )
        found.append(
            (
                f"MMLU {100 * change.delta:+.1f} points"
                if variant.mmlu.source.startswith("MMLU")
                else f"score {100 * change.delta:+.1f} points",
                detail,
            )
        )
    if errors := verdicts.wer_difference(variant, baseline):
        detail = (
            "95% interval {:+.1f} to {:+.1f}".format(*(100 * edge for edge in errors[1])) if errors[1] else "one clip"
        )
        found.append((f"word errors {100 * errors[0]:+.1f} points", detail))
    return found


def featured(record: Record) -> Result | None:
    """The recommended variant, or else the one that the user's preference would pick among those not ruled out."""
    done = [variant for variant in record.variants if variant.status == "done"]
    if record.recommendation and record.recommendation.variant:
        return next(variant for variant in done if variant.name == record.recommendation.variant)
    open_ = [variant for variant in done if not variant.verdict or variant.verdict.outcome != "worse"] or done
    if record.spec.prefer == "fastest":
        return max(open_, key=lambda variant: verdicts.rate(variant) or 0, default=None)
    return min(open_, key=lambda variant: variant.size_bytes or 0, default=None)


def answer(record: Record) -> str:
    """The run in one sentence."""
    if not (variant := featured(record)):
        waiting = record.status in {"queued", "running"}
        return "No variant has finished yet." if waiting else record.error or "Only the baseline was measured."
    parts = [
        figure if "×" in figure or "points" not in figure else f"{figure} ({detail})"
        for figure, detail in claims(record, variant)
    ]
    facts = ", ".join(parts)
    if record.recommendation and record.recommendation.variant:
        return f"Ship {variant.name}: {facts}."
    if variant.verdict:
        state = "is measurably worse" if variant.verdict.outcome == "worse" else "is not yet proven"
        return f"No winner yet. {variant.name} {state}: {facts}."
    return f"{variant.name} passed its checks: {facts}."


def cautions(record: Record) -> list[str]:
    """What a reader must know before trusting the figures."""
    found, score = [], record.baseline.mmlu
    if score and verdicts.at_chance(score):
        found.append(
            f"The baseline's {100 * score.accuracy:.1f}% can't be told from chance "
            f"({100 * score.chance:.0f}%) on these questions, "
            f"so {score.source} can't rank the variants; go by drift."
        )
    for result in record.results:
        name = label(record, result)
        found += [f"{name}: {note}" for note in result.notes]
        if result.speed and result.speed.noisy:
            found.append(f"{name}: its timing was noisy; the repeats disagreed, or other programs were busy.")
        if result.repetition and result.repetition.worse_than_baseline:
            found.append(f"{name}: it repeats itself more than the baseline does in conversation.")
        if verdicts.rate(result) and verdicts.rate(record.baseline) and not same_machine(result, record.baseline):
            found.append(f"{name}: it was timed on other hardware than the baseline, so their speeds are not compared.")
    rows = [(row.speed.decode_tokens_per_s, row.name) for row in record.pytorch if row.speed]
    if rows and (plain := verdicts.rate(record.baseline)) and max(rows)[0] > plain:
        found.append(
            f"Speed-ups are over {_peer(record.baseline)}, at {rate(plain)} tokens/s. "
            f"{max(rows)[1]}, is faster: {rate(max(rows)[0])} tokens/s."
        )
    return found + record.notes


def protocol(record: Record) -> list[str]:
    """How the figures were taken."""
    found = []
    if score := next((result.mmlu for result in record.results if result.mmlu), None):
        template = "with" if score.chat_template else "without"
        found.append(
            f"{score.source}: {score.questions:,} of {record.data['questions'].available:,} questions (seed "
            f"{record.spec.seed}), "
            f"{score.shots}-shot, {template} the chat template, through lm-eval. Every build got the same questions."
        )
    if drift := next((result.drift for result in record.results if result.drift), None):
        found.append(f"Drift: mean KL divergence from the baseline over {drift.tokens:,} tokens of {drift.source}.")
    if speed := next((result.speed for result in record.results if result.speed), None):
        places = sorted({result.speed.hardware for result in record.results if result.speed})
        found.append(
            f"Speed: greedy, {speed.prompt_tokens} prompt and {speed.generated_tokens} generated tokens, the median of "
            f"3 or more repeats, on {' and '.join(places)}. Speed-ups are over {_peer(record.baseline)}."
        )
    if speech := next((result.speech for result in record.results if result.speech), None):
        found.append(
            f"Word error rate: {speech.clips} clips ({speech.words:,} words) of {speech.source}, on {speech.hardware}."
        )
    if "calibration" in record.data:
        found.append(f"Calibration: {record.data['calibration'].name}, at {record.spec.effort} effort.")
    return [*found, "Sizes are the weights on disk. Intervals are at 95%."]


def markdown(text: str) -> str:
    """`text` as Markdown that shows exactly it, even in a table."""
    flat = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|#~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//))", r"\\\1", flat)
