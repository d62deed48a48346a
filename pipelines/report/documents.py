"""A run to take away: self-contained HTML, CSV, JSON or Markdown."""

import csv
import io
from collections.abc import Sequence
from html import escape
from typing import Any

import assets
from pipelines.errors import Refused
from pipelines.record import Record, Result
from pipelines.report import tables, words
from pipelines.report.tables import Table

FORMATS = ("html", "csv", "json", "md")
_POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:"
_COLUMNS = {
    "": "backend precision status error size_bytes bits_per_weight ran_on",
    "mmlu": "source questions correct accuracy interval shots",
    "mmlu.difference": "delta interval lost gained p_value",
    "drift": "kl top1 perplexity_ratio",
    "speed": "decode_tokens_per_s prefill_tokens_per_s time_to_first_token_s peak_memory_bytes noisy hardware",
    "speech": "wer interval rtfx",
    "verdict": "outcome",
}


def _flat(result: Result) -> dict[str, Any]:
    cells = {}
    for path, names in _COLUMNS.items():
        part: Any = result
        for step in filter(None, path.split(".")):
            part = getattr(part, step, None)
        for name in names.split():
            key, value = f"{path}.{name}".strip(".").replace(".", "_"), getattr(part, name, None)
            if name == "interval":
                cells[f"{key}_low"], cells[f"{key}_high"] = value or (None, None)
            else:
                cells[key] = value
    return cells


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def as_csv(records: Sequence[Record]) -> str:
    rows = [
        {"run": e.record.id, "model": e.record.source.name, "build": e.label} | _flat(e.result)
        for e in tables.entries(records)
    ]
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(map(_inert, row.values()) for row in rows)])
    return "\ufeff" + text.getvalue()  # Without the mark, Excel reads UTF-8 as Windows-1252.


def as_markdown(records: Sequence[Record]) -> str:
    rows, first = tables.entries(records), records[0]
    notes = [*tables.mismatches(rows), *(line for r in records for line in (*words.cautions(r), *words.protocol(r)))]
    parts = [
        f"# {words.markdown(first.source.name)}",
        words.markdown(words.answer(first)),
        tables.summary(rows).markdown(),
    ]
    parts.append("\n".join(f"- {words.markdown(line)}" for line in dict.fromkeys(notes)))
    parts += [f"## {table.title}\n\n{table.markdown()}" for table in tables.details(rows)]
    return "\n\n".join(parts) + "\n"


def as_html(records: Sequence[Record], flips: Table | None = None) -> str:
    from plotly.offline import get_plotlyjs

    from pipelines.report import figures, panels

    settings = {"full_html": False, "include_plotlyjs": False, "config": {"responsive": True, "displayModeBar": False}}
    plots = "".join(
        f"<div>{figure.to_html(**settings)}</div>" for figure in figures.all_figures(tables.entries(records))
    )
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(records[0].source.name)} · Olive Press</title>"
        f"<style>{(assets.FOLDER / 'style.css').read_text(encoding='utf-8')}</style>"
        f"<script>{get_plotlyjs()}</script></head>"
        f'<body class="op-report"><h1>Olive Press</h1>{panels.overview(records)}'
        f'<div class="op-plots">{plots}</div>{panels.evidence(records, flips)}</body></html>'
    )


def render(form: str, records: Sequence[Record], flips: Table | None = None) -> str:
    match form.lower().lstrip("."):
        case "html" | "htm":
            return as_html(records, flips)
        case "csv":
            return as_csv(records)
        case "md":
            return as_markdown(records)
        case "json":
            texts = [record.model_dump_json(indent=1, ensure_ascii=True) for record in records]
            return texts[0] if len(texts) == 1 else f"[{','.join(texts)}]"
    raise Refused(f"A report can't be written as '{form}'; end the file's name with .html, .csv, .json or .md.")
