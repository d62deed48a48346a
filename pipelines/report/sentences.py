"""What a record says, in sentences: the answer, the cautions and the protocol."""

from pipelines.judge import findings, picks, verdicts
from pipelines.record import TIMED_IN_BF16, Pick, Record, Result
from pipelines.report import claims, own_scores

BASELINE = "baseline"


def label(record: Record, result: Result) -> str:
    return BASELINE if result is record.baseline else result.name


def heading(record: Record, pick: Pick) -> str:
    if pick.confidence == "proven":
        return f"Ship {pick.variant}"
    if pick.confidence == "likely":
        return f"{pick.variant} is the likely pick"
    variant = picks.variant_of(record, pick)
    if against := findings.against(record, variant):
        unmet = "every limit" if all(finding.topic in findings.LIMITS for finding in against) else "the tolerance"
        return f"Nothing meets {unmet}; {pick.variant} comes closest"
    return f"Too early to say; {pick.variant} comes closest" if variant.verdict else f"{pick.variant} passed its checks"


def _headline(record: Record, pick: Pick) -> str:
    variant = picks.variant_of(record, pick)
    facts = ", ".join(map(str, claims.savings(record, variant) + claims.costs(record, variant)))
    return f"{heading(record, pick)}: {facts}."


def answer(record: Record) -> str:
    """The run in a sentence for each backend."""
    if chosen := picks.of(record):
        return " ".join(_headline(record, pick) for pick in chosen)
    if record.status in {"queued", "running"}:
        return "No variant has finished yet."
    return record.error or "Only the baseline was measured."


def reason(record: Record) -> str:
    """Why that is the answer."""
    return " ".join(pick.reason for pick in picks.of(record))


def _about_chance(record: Record) -> list[str]:
    baseline, found = record.baseline, []
    for sample in verdicts.SCORES:
        score = verdicts.score_of(baseline, sample)
        if not score or not verdicts.at_chance(score):
            continue
        why = f"The baseline's {100 * score.accuracy:.1f}% can't be told from chance ({100 * score.chance:.0f}%)"
        if letter := verdicts.only_letter(score):
            why = f"The baseline answers {letter} to {score.chosen.count(letter):,} of {score.questions:,} questions"
        if baseline.examples:
            remedy = "go by your examples"
        elif baseline.drift:
            remedy = "go by drift"
        elif ranking := verdicts.ranking(record):
            remedy = f"go by {verdicts.score_title(baseline, ranking)}"
        else:
            remedy = "measure drift" if baseline.cloze else "measure drift or cloze"
        found.append(f"{why}, so {verdicts.score_title(baseline, sample)} can't rank the variants; {remedy}.")
    return found


def _about_answers(record: Record, variant: Result) -> list[str]:
    found = []
    for sample in verdicts.SCORES:
        ours, theirs = verdicts.score_of(variant, sample), verdicts.score_of(record.baseline, sample)
        if not ours or not theirs:
            continue
        if (letter := verdicts.only_letter(ours)) and not verdicts.only_letter(theirs):
            found.append(f"it answers {letter} to {ours.chosen.count(letter):,} of {ours.questions:,} questions.")
        if ours.questions < theirs.questions and ours.difference:
            found.append(
                f"it got only the first {ours.questions:,} of the baseline's {theirs.questions:,} questions, "
                "so compare its change, which is paired, and not its score."
            )
    if variant.speech and record.baseline.speech and variant.speech.clips < record.baseline.speech.clips:
        found.append(f"it heard only the first {variant.speech.clips:,} clips, so compare its change and not its rate.")
    return found


def cautions(record: Record) -> list[str]:
    """What a reader must know before trusting the figures."""
    found = _about_chance(record)
    for result in record.results:
        lines = [note for note in result.notes if note != TIMED_IN_BF16]  # Every speed-up names its peer.
        if result is not record.baseline:
            lines += _about_answers(record, result)
        if result.speed and result.speed.noisy:
            lines.append("its timing was noisy; the repeats disagreed, or other programs were busy.")
        if result.repetition and result.repetition.worse_than_baseline:
            lines.append("it repeats itself more than the baseline does in conversation.")
        if (
            verdicts.rate(result)
            and verdicts.rate(record.baseline)
            and not claims.same_machine(result, record.baseline)
        ):
            lines.append("it was timed on other hardware than the baseline, so their speeds are not compared.")
        found += [f"{label(record, result)}: {line}" for line in lines]
    return found + own_scores.cautions(record) + record.notes


def protocol(record: Record) -> list[str]:
    """How the figures were taken."""
    found = own_scores.protocol(record)
    for sample in verdicts.SCORES:
        if scores := [score for result in record.results if (score := verdicts.score_of(result, sample))]:
            score, is_alike = scores[0], len({each.questions for each in scores}) == 1
            way = "each answer's text scored per character" if sample == "cloze" else "lettered"
            template = "with" if score.chat_template else "without"
            found.append(
                f"{score.source}, {way}: {score.questions:,} of {record.data['questions'].available:,} questions (seed "
                f"{record.spec.seed}), {score.shots}-shot, {template} the chat template, "
                f"through lm-eval. Every build got the same questions{'' if is_alike else ', as far as it went'}."
            )
    if drift := next((result.drift for result in record.results if result.drift), None):
        text = f"the replies in {drift.source}" if record.data["drift"].lengths else drift.source
        found.append(f"Drift: mean KL divergence from the baseline over {drift.tokens:,} tokens of {text}.")
    if speed := next((result.speed for result in record.results if result.speed), None):
        places = sorted({result.speed.hardware for result in record.results if result.speed})
        found.append(
            f"Speed: greedy, {speed.prompt_tokens} prompt and {speed.generated_tokens} generated tokens, the median of "
            f"3 or more repeats, on {' and '.join(places)}. Speed-ups are over {claims.peer(record).name}."
        )
    if speech := next((result.speech for result in record.results if result.speech), None):
        found.append(
            f"Word error rate: {speech.clips} clips ({speech.words:,} words) of {speech.source}, on {speech.hardware}."
        )
    if "calibration" in record.data:
        found.append(f"Calibration: {record.data['calibration'].name}, at {record.spec.effort} effort.")
    if "search" in record.data:
        found.append(f"Search: drift on the end of {record.data['search'].name}, on which no build is judged.")
    if record.spec.context and record.source.task == "text":
        found.append(f"Context: every build holds at most {record.spec.context:,} tokens, prompt and reply together.")
    if "gpu_use" in record.hardware:
        found.append(record.hardware["gpu_use"]["reason"])
    return [*found, "Sizes are the weights on disk. Intervals are at 95%."]


def versions(record: Record) -> str:
    return ", ".join(f"{package} {version}" for package, version in record.versions.items())
