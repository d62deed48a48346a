"""The card's plot, as plain SVG: exporting a Plotly figure would need a browser."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pipelines.judge import verdicts
from pipelines.report import plot_style, plot_values, templates
from pipelines.report.tables import Entry


class Bar(NamedTuple):
    row: int
    value: float
    low: float
    high: float
    colour: str

    @property
    def text(self) -> str:
        """Three significant digits, without an exponent for thousands."""
        rounded = float(f"{self.value:.3g}")
        return f"{rounded:g}"


def _rate(entry: Entry) -> plot_values.Value:
    rate = verdicts.rate(entry.result)
    return (rate, None) if rate else None


def _bars(rows: Sequence[Entry], read: Callable[[Entry], plot_values.Value]) -> list[Bar]:
    bars = []
    for row, entry in enumerate(rows):
        if estimate := read(entry):
            value, interval = estimate
            low, high = interval or (value, value)
            bars.append(Bar(row, value, low, high, plot_style.colour(entry)))
    return bars


def svg(rows: Sequence[Entry]) -> str:
    quality_title, quality, _ = plot_values.quality_axis(rows)
    unit = "RTFx" if rows[0].record.source.task == "speech" else "Decode, tokens/s"
    panels = {
        "Size, MB (lower is better)": _bars(rows, plot_values.size_mb),
        f"{unit} (higher is better)": _bars(rows, _rate),
        quality_title: _bars(rows, quality),
    }
    measured = {title: bars for title, bars in panels.items() if bars}
    # Alone, the least drift would fill its panel.
    limits = {quality_title: rows[0].record.spec.max_drift} if quality_title == plot_values.DRIFT_AXIS else {}
    return templates.render("card_plot.svg", labels=[entry.label for entry in rows], panels=measured, limits=limits)
