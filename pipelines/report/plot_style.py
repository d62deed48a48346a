"""How a plot looks: its frame, and each build's colour, mark and name."""

from collections.abc import Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go

from pipelines.plan import presets
from pipelines.report.plot_values import Estimate
from pipelines.report.tables import Entry

_BASELINE, INK, _GRID = "#8A8F98", "#7A808A", "rgba(128,128,128,0.2)"
SYMBOLS = {"cpu": "circle", "cuda": "square", "webgpu": "triangle-up", "wasm": "triangle-down", "pytorch": "diamond"}
# Several runs have the same precisions, so then a colour stands for a run, and a shape or pattern for its build.
_RUN_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
_BUILD_SYMBOLS = ("diamond", "circle", "square", "triangle-up", "cross", "triangle-down", "x", "star")
BUILD_PATTERNS = ("", "/", ".", "x", "-", "\\", "|", "+")
HEIGHT, _LEGEND_LINE = 340, 20
_LONGEST_RUN_NAME = 22


def colour(entry: Entry) -> str:
    if entry.run_name:
        return _RUN_COLOURS[entry.run_number % len(_RUN_COLOURS)]
    return _BASELINE if entry.is_baseline else presets.of(entry.result.precision).colour


def by_place(entry: Entry, marks: Sequence[str]) -> str:
    return marks[[result is entry.result for result in entry.record.results].index(True) % len(marks)]


def run_name(entry: Entry) -> str:
    """Cut in the middle, since names differ at either end."""
    name, half = entry.run_name, _LONGEST_RUN_NAME // 2
    return escape(name if len(name) <= _LONGEST_RUN_NAME else f"{name[:half]}…{name[-half:]}")


def legend_name(entry: Entry) -> str:
    return f"{run_name(entry)} {escape(entry.name)}".lstrip()


def marker(entry: Entry, size: float = 12) -> dict[str, Any]:
    symbol = by_place(entry, _BUILD_SYMBOLS) if entry.run_name else SYMBOLS[entry.result.backend]
    return {"color": colour(entry), "symbol": symbol, "size": size}


def blank(title: str, x: str, y: str = "", *, legend: bool = False, height: int = HEIGHT) -> go.Figure:
    axis = {"gridcolor": _GRID, "zerolinecolor": _GRID, "automargin": True}
    return go.Figure(
        layout={
            "template": "none",
            "title": {"text": f"<b>{escape(title)}</b>", "x": 0.02, "xanchor": "left", "font": {"size": 15}},
            "xaxis": axis | {"title": {"text": escape(x), "font": {"size": 12}}},
            "yaxis": axis | {"title": {"text": escape(y), "font": {"size": 12}}},
            "font": {"color": INK, "family": "system-ui, sans-serif", "size": 13},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "margin": {"l": 56, "r": 20, "t": 52, "b": 56},
            "height": height,
            "dragmode": False,  # A swipe scrolls the page. The toolbar turns zooming on.
            "modebar": {"remove": ["select2d", "lasso2d", "zoomIn2d", "zoomOut2d", "autoScale2d"]},
            "showlegend": legend,
            "legend": {"orientation": "h", "yref": "container", "y": 0.01, "yanchor": "bottom"},
        }
    )


def with_room_for_legend(figure: go.Figure) -> go.Figure:
    """The legend would take its room from the plot. A narrow one has a line for each long name."""
    if figure.layout.showlegend:
        names = [trace.name for trace in figure.data]
        lines = len(names) if max(map(len, names)) > _LONGEST_RUN_NAME else (len(names) + 1) // 2
        figure.layout.height += _LEGEND_LINE * lines
    return figure


def error_bars(values: Sequence[Estimate], ink: str) -> dict[str, Any]:
    above = [interval[1] - value if interval else 0 for value, interval in values]
    below = [value - interval[0] if interval else 0 for value, interval in values]
    return {
        "type": "data",
        "array": above,
        "arrayminus": below,
        "color": ink,
        "thickness": 1.5,
        "width": 4 if any(above) else 0,
    }


def rule(figure: go.Figure, x: float, text: str) -> None:
    line = {"color": INK, "dash": "dot" if text else "solid", "width": 1}
    figure.add_shape(type="line", x0=x, x1=x, y0=0, y1=1, yref="paper", line=line)
    figure.add_annotation(x=x, y=1, yref="paper", yanchor="bottom", text=text, showarrow=False, font={"size": 11})
