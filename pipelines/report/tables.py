"""Records as tables of text, and those tables as HTML or Markdown."""

from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

from pipelines.data.questions import Question
from pipelines.judge import verdicts
from pipelines.record import Record, Result
from pipelines.report import words

_OUTCOMES = {"within": "within tolerance", "worse": "measurably worse", "undecided": "undecided"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def html(self) -> str:
        head = "".join(f'<th scope="col">{escape(cell)}</th>' for cell in self.header)
        body = "".join(
            "<tr>" + "".join(f"<td{' class=op-long' * (len(cell) > 40)}>{escape(cell)}</td>" for cell in row) + "</tr>"
            for row in self.rows
        )
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        return f'<div class="op-table" role="region" tabindex="0" aria-label="{escape(self.title)}">{table}</div>'

    def markdown(self) -> str:
        lines = [[*map(words.markdown, row)] for row in (self.header, *self.rows)]
        lines.insert(1, ["---"] * len(self.header))
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (self.header, *self.rows))


class Entry(NamedTuple):
    """One line of a table, or one colour of a figure."""

    label: str
    record: Record
    result: Result

    @property
    def is_baseline(self) -> bool:
        return self.result is self.record.baseline


def entries(records: Sequence[Record]) -> list[Entry]:
    names = [record.source.name.rpartition("/")[2] for record in records]
    found = []
    for record, name in zip(records, names, strict=True):
        prefix = "" if len(records) == 1 else f"{name} " if names.count(name) == 1 else f"{name} {record.id[-4:]} "
        found += [Entry(prefix + words.label(record, result), record, result) for result in record.results]
    return found


def _table(title: str, rows: Sequence[Entry], columns: dict[str, Callable[[Entry], str | None]]) -> Table:
    """Columns that would be empty are left out."""
    cells = {name: [cell(entry) for entry in rows] for name, cell in columns.items()}
    cells = {name: column for name, column in cells.items() if any(column)}
    return Table(
        title, ["Build", *cells], [[e.label, *(c[i] or words.NONE for c in cells.values())] for i, e in enumerate(rows)]
    )


def score_name(rows: Sequence[Entry]) -> str:
    names = {entry.result.mmlu.source for entry in rows if entry.result.mmlu}
    return names.pop() if len(names) == 1 else "Score"


def _state(entry: Entry) -> str | None:
    result = entry.result
    if result.status != "done":
        return result.status
    return _OUTCOMES[result.verdict.outcome] if result.verdict else None if entry.is_baseline else "passed its checks"


def _change(entry: Entry) -> str | None:
    if entry.result.mmlu and (change := entry.result.mmlu.difference):
        return verdicts.signed(change.delta, change.interval)
    errors = None if entry.is_baseline else verdicts.wer_difference(entry.result, entry.record.baseline)
    return verdicts.signed(*errors) if errors else None


def summary(rows: Sequence[Entry]) -> Table:
    return _table(
        "Results",
        rows,
        {
            "Size": lambda e: words.size(e.result.size_bytes),
            f"{score_name(rows)} %": lambda e: words.percent(m.accuracy, m.interval) if (m := e.result.mmlu) else None,
            "WER %": lambda e: words.percent(s.wer, s.interval) if (s := e.result.speech) else None,
            "Change, points": _change,
            "KL": lambda e: f"{d.kl:.2g}" if (d := e.result.drift) else None,
            "Decode tok/s": lambda e: (
                words.rate(s.decode_tokens_per_s) + " noisy" * s.noisy if (s := e.result.speed) else None
            ),
            "Prefill tok/s": lambda e: words.rate(s.prefill_tokens_per_s) if (s := e.result.speed) else None,
            "RTFx": lambda e: words.rate(s.rtfx) if (s := e.result.speech) and s.rtfx else None,
            "Ran on": lambda e: e.result.ran_on,
            "Verdict": _state,
        },
    )


def quality(rows: Sequence[Entry]) -> Table:
    def paired(entry: Entry, form: str) -> str | None:
        return form.format(**vars(d)) if entry.result.mmlu and (d := entry.result.mmlu.difference) else None

    return _table(
        "Quality in detail",
        rows,
        {
            "Lost / gained": lambda e: paired(e, "{lost} / {gained}"),
            "Flips": lambda e: paired(e, "{flips:.1%}"),
            "McNemar p": lambda e: paired(e, "{p_value:.2g}"),
            "Top-1 agreement": lambda e: f"{d.top1:.1%}" if (d := e.result.drift) else None,
            "Perplexity ratio": lambda e: f"{d.perplexity_ratio:.3f}" if (d := e.result.drift) else None,
            "Verdict": lambda e: e.result.error or (e.result.verdict.text if e.result.verdict else None),
        },
    )


def speed(rows: Sequence[Entry]) -> Table:
    records = {entry.record.id: entry.record for entry in rows}.values()
    timed = [(e.label, e.record, e.result.speed, None) for e in rows if e.result.speed]
    lines = []
    for name, record, s, error in [*timed, *((p.name, r, p.speed, p.error) for r in records for p in r.pytorch)]:
        if not s:
            lines.append([name, *[words.NONE] * 5, error or words.NONE])
            continue
        ceiling = record.hardware.get("bandwidth_bytes_per_s", {}).get(s.ran_on)
        lines.append(
            [
                name,
                "{} ({} to {})".format(*map(words.rate, (s.decode_tokens_per_s, *s.decode_range))) + " noisy" * s.noisy,
                f"{1000 * s.time_to_first_token_s:,.0f} ms",
                f"{s.load_s:.1f} s",
                words.size(s.peak_memory_bytes)
                + (f" + {words.size(s.device_memory_bytes)} GPU" if s.device_memory_bytes else ""),
                f"{s.bandwidth_bytes_per_s / 1e9:.1f}" + (f" of {ceiling / 1e9:.1f}" if ceiling else ""),
                s.hardware,
            ]
        )
    header = ["Build", "Decode tok/s (range)", "First token", "Load", "Peak memory", "Bandwidth GB/s", "Hardware"]
    return Table("Speed in detail", header, lines)


def builds(rows: Sequence[Entry]) -> Table:
    return _table(
        "Builds",
        [entry for entry in rows if entry.result.build_s is not None],
        {
            "Bits per weight": lambda e: f"{e.result.bits_per_weight:.2f}",
            "Build time": lambda e: words.duration(e.result.build_s or 0),
            "Peak memory to build and check": lambda e: words.size(e.result.peak_memory_bytes),
        },
    )


def checks(rows: Sequence[Entry]) -> Table:
    lines = [[e.label, c.name, "passed" if c.passed else "FAILED", c.detail] for e in rows for c in e.result.checks]
    return Table("Checks", ["Build", "Check", "Outcome", "Evidence"], lines)


def subjects(rows: Sequence[Entry]) -> Table:
    scored = [(entry.label, entry.result.mmlu.subjects) for entry in rows if entry.result.mmlu]
    lines = [
        [
            name.replace("_", " "),
            *(f"{t[name].correct} / {t[name].questions}" if name in t else words.NONE for _, t in scored),
        ]
        for name in sorted({name for _, tallies in scored for name in tallies})
    ]
    return Table("Subjects: correct / asked", ["Subject", *(name for name, _ in scored)], lines)


def tasks(rows: Sequence[Entry]) -> Table:
    lines = [
        [
            e.label,
            t.task,
            t.metric,
            f"{t.value:.4g}",
            "{:.3g} to {:.3g}".format(*t.interval) if t.interval else words.NONE,
            f"{t.samples:,}",
        ]
        for e in rows
        for t in e.result.tasks
    ]
    return Table("Other tasks", ["Build", "Task", "Metric", "Value", "95% interval", "Samples"], lines)


def conversations(rows: Sequence[Entry]) -> Table:
    lines = [
        [entry.label, turn.prompt, turn.reply, f"{turn.repeated_4grams:.0%}", str(turn.longest_word_run)]
        for entry in rows
        for turn in (entry.result.repetition.turns if entry.result.repetition else [])
    ]
    return Table("Conversations", ["Build", "Prompt", "Reply", "Repeated 4-grams", "Longest word run"], lines)


def flips(record: Record, questions: Sequence[Question], limit: int = 300) -> Table:
    """The questions that a variant lost or gained."""
    lines, before = [], record.baseline.mmlu
    for variant in record.variants:
        if not (before and variant.mmlu and variant.mmlu.difference and len(questions) >= before.questions):
            continue
        for question, old, new, right in zip(
            questions, before.chosen, variant.mmlu.chosen, before.expected, strict=False
        ):
            if (old == right) != (new == right):
                answers = [f"{letter}. {question.choices[ord(letter) - ord('A')]}" for letter in (old, new)]
                subject = question.subject.replace("_", " ")
                lines.append([variant.name, "lost" if old == right else "gained", subject, question.question, *answers])
    title = f"Flipped questions (the first {limit} of {len(lines):,})" if len(lines) > limit else "Flipped questions"
    return Table(title, ["Build", "Flip", "Subject", "Question", "Baseline's answer", "Its answer"], lines[:limit])


def details(rows: Sequence[Entry]) -> list[Table]:
    made = (table(rows) for table in (quality, speed, tasks, builds, checks, conversations, subjects))
    return [table for table in made if table.rows and len(table.header) > 1]


def mismatches(rows: Sequence[Entry]) -> list[str]:
    """Why figures from different runs may not be comparable."""
    results, found = [entry.result for entry in rows], []
    if len({result.mmlu.protocol for result in results if result.mmlu}) > 1:
        found.append(
            "These runs asked different questions, or asked them differently, so their scores are not comparable."
        )
    if len({result.drift.protocol for result in results if result.drift}) > 1:
        found.append("Drift is measured from each run's own baseline on its own text, and these differ.")
    if len({result.speech.protocol for result in results if result.speech}) > 1:
        found.append("These runs heard different clips, so their word error rates are not comparable.")
    timings = [timing for result in results if (timing := result.speed or result.speech)]
    if len({entry.record.id for entry in rows}) > 1 and len(places := {timing.hardware for timing in timings}) > 1:
        found.append(f"These runs were timed on different hardware ({'; '.join(sorted(places))}).")
    if len({result.speed.prompt_tokens for result in results if result.speed}) > 1:
        found.append("These runs were timed at different prompt lengths.")
    return found
