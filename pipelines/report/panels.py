"""The HTML that the page and the offline report share. Everything from a record is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from pipelines.record import Record
from pipelines.report import tables, words
from pipelines.report.tables import Table


def notice(text: str, kind: str = "note") -> str:
    """`kind` is note, warning, error or success."""
    return f'<p class="op-notice op-{kind}" role="{"alert" if kind == "error" else "status"}">{escape(text)}</p>'


def bullets(lines: Iterable[str]) -> str:
    return '<ul class="op-list">' + "".join(f"<li>{escape(line)}</li>" for line in lines) + "</ul>"


def folded(title: str, body: str) -> str:
    return f'<details class="op-fold"><summary>{escape(title)}</summary>{body}</details>'


def headline(record: Record) -> str:
    variant, hardware = words.featured(record), record.hardware
    place = f"{hardware.get('cpu')}, {hardware.get('cores')} cores" + "".join(
        f", {gpu}" for gpu in hardware.get("gpus", [])
    )
    origin = (
        f"Recorded example, measured on {record.created[:10]} on {place}"
        if record.recorded
        else f"Run {record.id}, {record.status}"
    )
    tiles = "".join(
        f'<div class="op-tile"><strong>{escape(figure)}</strong><span>{escape(detail)}</span></div>'
        for figure, detail in (words.claims(record, variant) if variant else [])
    )
    reason = record.recommendation.reason if record.recommendation else ""
    if variant and variant.verdict and not (record.recommendation and record.recommendation.variant):
        reason += f" {variant.name}: {variant.verdict.text}"
    return (
        f'<section class="op-answer"><p class="op-kicker">{escape(record.source.name)} · {escape(origin)}</p>'
        f'<h2>{escape(words.answer(record))}</h2><div class="op-tiles">{tiles}</div><p '
        f'class="op-reason">{escape(reason)}</p></section>'
    )


def overview(records: Sequence[Record]) -> str:
    rows = tables.entries(records)
    failures = [f"{entry.label} failed. {entry.result.error}" for entry in rows if entry.result.error]
    cautions = dict.fromkeys(
        [*tables.mismatches(rows), *(line for record in records for line in words.cautions(record))]
    )
    warnings = f'<div class="op-notice op-warning">{bullets(cautions)}</div>' if cautions else ""
    return (
        headline(records[0])
        + "".join(notice(line, "error") for line in failures)
        + tables.summary(rows).html()
        + warnings
    )


def evidence(records: Sequence[Record], flips: Table | None = None) -> str:
    found = [*tables.details(tables.entries(records)), *([flips] if flips and flips.rows else [])]
    method = ""
    for record in records:
        versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
        again = [f"To measure it again: {record.recorded.command}"] if record.recorded else []
        method += bullets(
            [f"{record.source.name} at revision {record.source.revision}.", *words.protocol(record), versions, *again]
        )
    return "".join(folded(table.title, table.html()) for table in found) + folded("How this was measured", method)
