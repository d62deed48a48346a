"""Records as tables of text, and those tables as HTML, Markdown or terminal text."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from pipelines.data.questions import Question
from pipelines.judge import findings, picks, verdicts
from pipelines.record import AtContext, Difference, Mmlu, Record, Result, Sample, Speed, Tally
from pipelines.report import format, own_scores, sentences, templates, terminal

T = TypeVar("T")
_OUTCOMES = {"within": "within tolerance", "worse": "measurably worse", "undecided": "undecided"}
_PICKS = {"proven": "the pick", "likely": "the likely pick", "closest": "the closest"}
_FAULTS = dict.fromkeys(("mmlu", "cloze", "examples", "tasks", "wer"), "its score seems to drop too far")
_FAULTS |= {"drift": "drifts too far", "repetition": "repeats itself"}
_FAULTS |= {"memory": "needs too much memory", "speed": "is too slow"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def html(self) -> str:
        return templates.render("table.html", table=self)

    def markdown(self) -> str:
        return templates.render("table.md", table=self).rstrip()

    def text(self) -> str:
        return terminal.table(self.header, self.rows)


class Entry(NamedTuple):
    """One line of a table, or one colour of a figure."""

    record: Record
    result: Result
    run_name: str = ""  # Where there are several runs,
    run_number: int = 0  # and which of them it is of.

    @property
    def name(self) -> str:
        return sentences.label(self.record, self.result)

    @property
    def label(self) -> str:
        return f"{self.run_name} {self.name}".lstrip()

    @property
    def is_baseline(self) -> bool:
        return self.result is self.record.baseline

    @property
    def confidence(self) -> str | None:
        """If it is a pick."""
        chosen = [] if self.is_baseline else picks.of(self.record)
        return next((pick.confidence for pick in chosen if pick.variant == self.result.name), None)

    @property
    def score(self) -> Mmlu | None:
        """Lettered or cloze, whichever stands for its run."""
        return verdicts.score_of(self.result, verdicts.shown(self.record))


Column = list[str | None]  # A cell for each entry.


def _run_names(records: Sequence[Record]) -> list[str]:
    """As little as tells them apart."""
    if len(records) == 1:
        return [""]
    models = [record.source.name.rpartition("/")[2] for record in records]
    return [
        model if models.count(model) == 1 else f"{model} {record.id[-4:]}"
        for record, model in zip(records, models, strict=True)
    ]


def entries(records: Sequence[Record]) -> list[Entry]:
    names = _run_names(records)
    return [
        Entry(record, result, names[number], number)
        for number, record in enumerate(records)
        for result in record.results
    ]


def of_each(records: Sequence[Record], lines_of: Callable[[Record], list[str]]) -> list[str]:
    """Each line once, after the names of the runs that it is about."""
    about: dict[str, list[str]] = {}
    for record, name in zip(records, _run_names(records), strict=True):
        for line in dict.fromkeys(lines_of(record)):
            about.setdefault(line, []).append(name)
    return [f"{' and '.join(names)}: {line}" if len(records) > 1 else line for line, names in about.items()]


def _column(measurements: Sequence[T | None], show: Callable[[T], str | None]) -> Column:
    return [None if measurement is None else show(measurement) for measurement in measurements]


def _table(title: str, rows: Sequence[Entry], columns: dict[str, Column]) -> Table:
    """Columns that would be empty are left out."""
    filled = {name: column for name, column in columns.items() if any(column)}
    lines = []
    for index, entry in enumerate(rows):
        lines.append([entry.label, *(column[index] or format.NONE for column in filled.values())])
    return Table(title, ["Build", *filled], lines)


def score_name(rows: Sequence[Entry]) -> str:
    names = {verdicts.score_title(entry.result, verdicts.shown(entry.record)) for entry in rows if entry.score}
    return names.pop() if len(names) == 1 else "Score"


def _state(entry: Entry) -> str | None:
    result = entry.result
    if result.status != "done":
        return result.status
    if entry.is_baseline:
        return None
    state = _OUTCOMES[result.verdict.outcome] if result.verdict else "passed its checks"
    if result.verdict and result.verdict.outcome != "worse":
        state += "".join(f", but {_FAULTS[finding.topic]}" for finding in findings.against(entry.record, result)[:1])
    return f"{state}; {_PICKS[entry.confidence]}" if entry.confidence and result.verdict else state


def _accuracy(entry: Entry) -> str | None:
    score, whole = entry.score, entry._replace(result=entry.record.baseline).score
    if not score:
        return None
    text = format.percent(score.accuracy, score.interval)
    if whole and verdicts.at_chance(whole):
        text += ", at chance" if entry.is_baseline else ""
    return f"{text}, first {score.questions:,}" if whole and score.questions < whole.questions else text


def _score_change(entry: Entry) -> str | None:
    change = entry.score.difference if entry.score else None
    return verdicts.signed(change.delta, change.interval) if change else None


def _wer_change(entry: Entry) -> str | None:
    errors = None if entry.is_baseline else verdicts.wer_difference(entry.result, entry.record.baseline)
    return verdicts.signed(*errors) if errors else None


def _marked(figure: str, speed: Speed) -> str:
    return f"{figure} noisy" if speed.noisy else figure


def _signed(change: Difference | None) -> str | None:
    return verdicts.signed(change.delta, change.interval) if change else None


def _own_columns(results: Sequence[Result]) -> dict[str, Column]:
    columns = {}
    for name in own_scores.names(results):
        scores = [own_scores.of(result).get(name) for result in results]
        columns[f"{name} %"] = _column(scores, lambda score: format.percent(score.value, score.interval))
        columns[f"{name}: change"] = _column(scores, lambda score: _signed(score.difference))
    return columns


def _at_context(full: AtContext) -> str:
    return f"{format.size(full.peak_memory_bytes)} of memory, {format.rate(full.decode_tokens_per_s)} tok/s"


def summary(rows: Sequence[Entry]) -> Table:
    results = [entry.result for entry in rows]
    speeches = [result.speech for result in results]
    speeds = [result.speed for result in results]
    change = f"{score_name(rows)}: change" if own_scores.names(results) else "Change, points"
    columns: dict[str, Column] = {
        "Verdict": [_state(entry) for entry in rows],
        "Size": [format.size(result.size_bytes) for result in results],
        **_own_columns(results),
        f"{score_name(rows)} %": [_accuracy(entry) for entry in rows],
        change: [_score_change(entry) for entry in rows],
        "WER %": _column(speeches, lambda speech: format.percent(speech.wer, speech.interval)),
        "WER change, points": [_wer_change(entry) for entry in rows],
        "KL": _column([result.drift for result in results], lambda drift: f"{drift.kl:.2g}"),
        "Decode tok/s": _column(speeds, lambda speed: _marked(format.rate(speed.decode_tokens_per_s), speed)),
        "Prefill tok/s": _column(speeds, lambda speed: format.rate(speed.prefill_tokens_per_s)),
        "With a full context": _column([result.at_context for result in results], _at_context),
        "RTFx": _column(speeches, lambda speech: format.rate(speech.rtfx) if speech.rtfx else None),
        "Ran on": [result.ran_on for result in results],
    }
    return _table("Results", rows, columns)


def _other_score(entry: Entry, sample: Sample) -> str | None:
    score = verdicts.score_of(entry.result, sample)
    return format.percent(score.accuracy, score.interval) if score and score is not entry.score else None


def quality(rows: Sequence[Entry]) -> Table:
    results = [entry.result for entry in rows]
    changes = [entry.score.difference if entry.score else None for entry in rows]
    estimates = [entry.score.estimate if entry.score else None for entry in rows]
    drifts = [result.drift for result in results]
    columns: dict[str, Column] = {
        "Estimated change": _column(estimates, lambda change: verdicts.signed(change.delta, change.interval)),
        "Lost / gained": _column(changes, lambda change: f"{change.lost} / {change.gained}"),
        "Flips": _column(changes, lambda change: f"{change.flips:.1%}"),
        "McNemar p": _column(changes, lambda change: f"{change.p_value:.2g}"),
        "Lettered %": [_other_score(entry, "mmlu") for entry in rows],
        "Cloze %": [_other_score(entry, "cloze") for entry in rows],
        "Top-1 agreement": _column(drifts, lambda drift: f"{drift.top1:.1%}"),
        "Perplexity ratio": _column(drifts, lambda drift: f"{drift.perplexity_ratio:.3f}"),
        "Verdict": [result.error or (result.verdict.text if result.verdict else None) for result in results],
    }
    return _table("Quality in detail", rows, columns)


def _speed_cells(record: Record, speed: Speed) -> list[str]:
    slowest, fastest = speed.decode_range
    decode = f"{format.rate(speed.decode_tokens_per_s)} ({format.rate(slowest)} to {format.rate(fastest)})"
    first_token = f"{1000 * speed.time_to_first_token_s:,.0f} ms"
    memory = format.size(speed.peak_memory_bytes)
    if speed.device_memory_bytes:
        memory += f" + {format.size(speed.device_memory_bytes)} GPU"
    bandwidth = f"{speed.bandwidth_bytes_per_s / 1e9:.1f}"
    if ceiling := record.hardware.get("bandwidth_bytes_per_s", {}).get(speed.ran_on):
        bandwidth += f" of {ceiling / 1e9:.1f}"
    return [_marked(decode, speed), first_token, f"{speed.load_s:.1f} s", memory, bandwidth, speed.hardware]


def speed(rows: Sequence[Entry]) -> Table:
    lines = [[entry.label, *_speed_cells(entry.record, entry.result.speed)] for entry in rows if entry.result.speed]
    records = {entry.record.id: entry.record for entry in rows}
    for record in records.values():
        if record.float_onnx:
            lines.append(["The fp32 export", *_speed_cells(record, record.float_onnx)])
        for row in record.pytorch:
            if row.speed:
                lines.append([row.name, *_speed_cells(record, row.speed)])
            else:
                lines.append([row.name, *[format.NONE] * 5, row.error or format.NONE])
    header = ["Build", "Decode tok/s (range)", "First token", "Load", "Peak memory", "Bandwidth GB/s", "Hardware"]
    return Table("Speed in detail", header, lines)


def builds(rows: Sequence[Entry]) -> Table:
    built = [entry for entry in rows if entry.result.build_s is not None]
    results = [entry.result for entry in built]
    columns: dict[str, Column] = {
        "Bits per weight": _column([result.bits_per_weight for result in results], lambda bits: f"{bits:.2f}"),
        "Build time": _column([result.build_s for result in results], format.duration),
        "Peak memory to build and check": [format.size(result.peak_memory_bytes) for result in results],
    }
    return _table("Builds", built, columns)


def checks(rows: Sequence[Entry]) -> Table:
    lines = [[e.label, c.name, "passed" if c.passed else "FAILED", c.detail] for e in rows for c in e.result.checks]
    return Table("Checks", ["Build", "Check", "Outcome", "Evidence"], lines)


def _tally(tally: Tally | None) -> str:
    return f"{tally.correct} / {tally.questions}" if tally else format.NONE


def subjects(rows: Sequence[Entry]) -> Table:
    labels = [entry.label for entry in rows if entry.score]
    columns = [entry.score.subjects for entry in rows if entry.score]
    names = sorted({name for column in columns for name in column})
    lines = [[name.replace("_", " "), *(_tally(column.get(name)) for column in columns)] for name in names]
    return Table("Subjects: correct / asked", ["Subject", *labels], lines)


def examples(rows: Sequence[Entry]) -> Table:
    scores = [entry.result.examples for entry in rows]
    changes = [score.difference if score and score.basis == "exact_match" else None for score in scores]

    def shares(values: list[float | None]) -> Column:
        return _column(values, lambda value: format.percent(value, None))

    columns: dict[str, Column] = {
        "Asked": _column(scores, lambda score: f"{score.count:,}"),
        "Same replies %": _column(scores, lambda score: format.percent(score.agreement, score.agreement_interval)),
        "Exact match %": shares([score.exact_match if score else None for score in scores]),
        "Lost / gained": _column(changes, lambda change: f"{change.lost} / {change.gained}"),
        "Valid JSON %": shares([score.valid_json if score else None for score in scores]),
    }
    for name in dict.fromkeys(name for score in scores if score for name in score.fields):
        columns[f"Field {name} %"] = shares([score.fields.get(name) if score else None for score in scores])
    return _table("Your examples in detail", rows, columns)


def tasks(rows: Sequence[Entry]) -> Table:
    lines = []
    for entry in rows:
        for score in entry.result.tasks:
            interval = "{:.3g} to {:.3g}".format(*score.interval) if score.interval else format.NONE
            figures = [f"{score.value:.4g}", interval, f"{score.samples:,}", _signed(score.difference) or format.NONE]
            verdict = _OUTCOMES[score.verdict.outcome] if score.verdict else format.NONE
            lines.append([entry.label, score.task, score.metric, *figures, verdict])
    header = ["Build", "Task", "Metric", "Value", "95% interval", "Samples", "Change, points", "Verdict"]
    return Table("Other tasks", header, lines)


def conversations(rows: Sequence[Entry]) -> Table:
    lines = [
        [entry.label, turn.prompt, turn.reply, f"{turn.repeated_4grams:.0%}", str(turn.longest_word_run)]
        for entry in rows
        for turn in (entry.result.repetition.turns if entry.result.repetition else [])
    ]
    return Table("Conversations", ["Build", "Prompt", "Reply", "Repeated 4-grams", "Longest word run"], lines)


def flips(record: Record, questions: Sequence[Question], limit: int = 300) -> Table:
    """The questions that a variant lost or gained."""
    lines, sample = [], verdicts.shown(record)
    before = verdicts.score_of(record.baseline, sample)
    for variant in record.variants:
        after = verdicts.score_of(variant, sample)
        if not (before and after and after.difference and len(questions) >= before.questions):
            continue
        for question, old, new, right in zip(questions, before.chosen, after.chosen, before.expected, strict=False):
            if (old == right) != (new == right):
                answers = [f"{letter}. {question.choices[ord(letter) - ord('A')]}" for letter in (old, new)]
                subject = question.subject.replace("_", " ")
                lines.append([variant.name, "lost" if old == right else "gained", subject, question.question, *answers])
    title = f"Flipped questions (the first {limit} of {len(lines):,})" if len(lines) > limit else "Flipped questions"
    return Table(title, ["Build", "Flip", "Subject", "Question", "Baseline's answer", "Its answer"], lines[:limit])


def details(rows: Sequence[Entry]) -> list[Table]:
    made = (table(rows) for table in (examples, quality, speed, tasks, builds, checks, conversations, subjects))
    return [table for table in made if table.rows and len(table.header) > 1]


def same_task(entry: Entry, other: Entry) -> bool:
    return entry.record.source.task == other.record.source.task


def mismatches(rows: Sequence[Entry]) -> list[str]:
    """Why figures from different runs may not be comparable."""
    baselines = [entry._replace(result=entry.record.baseline) for entry in rows]  # A variant may have gone less far.
    results, found = [entry.result for entry in baselines], []
    if apart := dict.fromkeys(entry.run_name for entry in rows if not same_task(entry, rows[0])):
        found.append(
            "A language model and a speech model can't be compared: a higher score is better, and a higher word error "
            f"rate is worse. The plots leave out {' and '.join(apart)}."
        )
    if len({entry.score.protocol for entry in baselines if entry.score}) > 1:
        found.append(
            "These runs asked different questions, or asked them differently, so their scores are not comparable."
        )
    if len({result.examples.protocol for result in results if result.examples}) > 1:
        found.append("These runs were judged on different examples, so their scores on them are not comparable.")
    if len({result.drift.protocol for result in results if result.drift}) > 1:
        found.append("Drift is measured from each run's own baseline on its own text, and these differ.")
    if len({result.speech.protocol for result in results if result.speech}) > 1:
        found.append("These runs heard different clips, so their word error rates are not comparable.")
    timings = [entry.result.speed or entry.result.speech for entry in rows]
    places = {timing.hardware for timing in timings if timing}
    if len({entry.record.id for entry in rows}) > 1 and len(places) > 1:
        found.append(f"These runs were timed on different hardware ({'; '.join(sorted(places))}).")
    if len({result.speed.prompt_tokens for result in results if result.speed}) > 1:
        found.append("These runs were timed at different prompt lengths.")
    return found
