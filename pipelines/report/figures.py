"""Plotly figures. Only basic attributes are used: Gradio bundles an older plotly.js than plotly targets."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from typing import Any

import plotly.graph_objects as go

from pipelines.judge import curves, verdicts
from pipelines.measure import intervals
from pipelines.plan import presets, search
from pipelines.record import Interval
from pipelines.report import format, own_scores, tables
from pipelines.report.tables import Entry

_BASELINE, _INK, _GRID = "#8A8F98", "#7A808A", "rgba(128,128,128,0.2)"
_SYMBOLS = {"cpu": "circle", "cuda": "square", "webgpu": "triangle-up", "wasm": "triangle-down", "pytorch": "diamond"}
# Several runs have the same precisions, so then a colour stands for a run, and a shape or pattern for its build.
_RUN_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
_BUILD_SYMBOLS = ("diamond", "circle", "square", "triangle-up", "cross", "triangle-down", "x", "star")
_BUILD_PATTERNS = ("", "/", ".", "x", "-", "\\", "|", "+")
_HEIGHT, _LEGEND_LINE = 340, 20
_LONGEST_RUN_NAME = 22
_FLOATS = ("fp32", "fp16", "bf16")  # Their drift is about 0, which a logarithmic axis has no place for.
SIZES = "sizes"  # Marks the figure of drift against size.
_PICKED = {"proven": "Ship", "likely": "Likely:", "closest": "Closest:"}
Estimate = tuple[float, Interval | None]
Value = Estimate | None
DRIFT_AXIS = "Drift, KL in nats (lower is better)"
Rows = Sequence[Entry]


def colour(entry: Entry) -> str:
    if entry.run_name:
        return _RUN_COLOURS[entry.run_number % len(_RUN_COLOURS)]
    return _BASELINE if entry.is_baseline else presets.of(entry.result.precision).colour


def _by_place(entry: Entry, marks: Sequence[str]) -> str:
    return marks[[result is entry.result for result in entry.record.results].index(True) % len(marks)]


def _run_name(entry: Entry) -> str:
    """Cut in the middle, since names differ at either end."""
    name, half = entry.run_name, _LONGEST_RUN_NAME // 2
    return escape(name if len(name) <= _LONGEST_RUN_NAME else f"{name[:half]}…{name[-half:]}")


def _legend_name(entry: Entry) -> str:
    return f"{_run_name(entry)} {escape(entry.name)}".lstrip()


def _marker(entry: Entry, size: float = 12) -> dict[str, Any]:
    symbol = _by_place(entry, _BUILD_SYMBOLS) if entry.run_name else _SYMBOLS[entry.result.backend]
    return {"color": colour(entry), "symbol": symbol, "size": size}


def _figure(title: str, x: str, y: str = "", *, legend: bool = False, height: int = _HEIGHT) -> go.Figure:
    axis = {"gridcolor": _GRID, "zerolinecolor": _GRID, "automargin": True}
    return go.Figure(
        layout={
            "template": "none",
            "title": {"text": f"<b>{escape(title)}</b>", "x": 0.02, "xanchor": "left", "font": {"size": 15}},
            "xaxis": axis | {"title": {"text": escape(x), "font": {"size": 12}}},
            "yaxis": axis | {"title": {"text": escape(y), "font": {"size": 12}}},
            "font": {"color": _INK, "family": "system-ui, sans-serif", "size": 13},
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


def _with_room_for_legend(figure: go.Figure) -> go.Figure:
    """The legend would take its room from the plot. A narrow one has a line for each long name."""
    if figure.layout.showlegend:
        names = [trace.name for trace in figure.data]
        lines = len(names) if max(map(len, names)) > _LONGEST_RUN_NAME else (len(names) + 1) // 2
        figure.layout.height += _LEGEND_LINE * lines
    return figure


def _errors(values: Sequence[Estimate], ink: str) -> dict[str, Any]:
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


def _points(value: float, interval: Interval | None) -> Estimate:
    return 100 * value, interval and (100 * interval[0], 100 * interval[1])


def _measured(rows: Rows, read: Callable[[Entry], Value]) -> list[tuple[Entry, Estimate]]:
    values = [read(entry) for entry in rows]
    return [(entry, value) for entry, value in zip(rows, values, strict=True) if value]


def _by_build(
    rows: Rows, title: str, axis: str, read: Callable[[Entry], Value], *, bars: bool = False
) -> go.Figure | None:
    """A line per build: a bar from zero, or a dot, with its interval or range."""
    found = _measured(rows, read)
    if not found:
        return None
    line_height = 40 if rows[0].run_name else 30
    figure = _figure(title, axis, height=max(_HEIGHT - 60, 120 + line_height * len(found)))
    ticks = [f"{escape(e.name)}<br><sup>{_run_name(e)}</sup>" if e.run_name else escape(e.name) for e, _ in found]
    figure.update_yaxes(tickvals=[escape(entry.label) for entry, _ in found], ticktext=ticks, ticklabelstandoff=4)
    for entry, value in found:
        label = escape(entry.label)
        common = {"x": [value[0]], "y": [label], "name": label}
        if bars:
            figure.add_bar(
                **common, orientation="h", marker_color=colour(entry), error_x=_errors([value], _INK), width=0.6
            )
            edge = value[1][1] if value[1] else value[0]
            figure.add_annotation(
                x=edge, y=label, text=format.rate(value[0]), showarrow=False, xanchor="left", xshift=4
            )
        else:
            figure.add_scatter(**common, mode="markers", marker=_marker(entry), error_x=_errors([value], colour(entry)))
    return figure.update_yaxes(range=[len(found) - 0.5, -0.5], type="category", showgrid=not bars)


def _rule(figure: go.Figure, x: float, text: str) -> None:
    line = {"color": _INK, "dash": "dot" if text else "solid", "width": 1}
    figure.add_shape(type="line", x0=x, x1=x, y0=0, y1=1, yref="paper", line=line)
    figure.add_annotation(x=x, y=1, yref="paper", yanchor="bottom", text=text, showarrow=False, font={"size": 11})


def _score(entry: Entry) -> Value:
    score = entry.score
    return _points(score.accuracy, score.interval) if score else None


def _change(entry: Entry) -> Value:
    score = entry.score
    return _points(score.difference.delta, score.difference.interval) if score and score.difference else None


def _on_examples(entry: Entry) -> Value:
    score = own_scores.on_examples(entry.result)
    return _points(score.value, score.interval) if score else None


def _drift(entry: Entry) -> Value:
    drift = entry.result.drift
    return (drift.kl, drift.kl_interval) if drift else None


def _wer(entry: Entry) -> Value:
    speech = entry.result.speech
    return _points(speech.wer, speech.interval) if speech else None


def _decode(entry: Entry) -> Value:
    speed = entry.result.speed
    return (speed.decode_tokens_per_s, speed.decode_range) if speed else None


def _rtfx(entry: Entry) -> Value:
    speech = entry.result.speech
    return (speech.rtfx, speech.rtfx_range) if speech and speech.rtfx else None


def size_mb(entry: Entry) -> Value:
    size = entry.result.size_bytes
    return (size / 1e6, None) if size else None


def _memory_mb(entry: Entry) -> Value:
    speed = entry.result.speed
    return ((speed.peak_memory_bytes + (speed.device_memory_bytes or 0)) / 1e6, None) if speed else None


def quality_axis(rows: Rows) -> tuple[str, Callable[[Entry], Value], bool]:
    """The figure that can rank these builds: its axis title, how to read it, and whether higher is better."""
    baselines = [entry.record.baseline for entry in rows]
    if any(baseline.speech for baseline in baselines):
        return "Word error rate, % (lower is better)", _wer, False
    bases = {baseline.examples.basis if baseline.examples else None for baseline in baselines}
    if bases in ({"exact_match"}, {"agreement"}) and (score := own_scores.on_examples(baselines[0])):
        return f"{score.name}, % (higher is better)", _on_examples, True
    ranks = bases != {"drift"} and any(verdicts.ranking(entry.record) for entry in rows)
    if ranks or not any(baseline.drift for baseline in baselines):
        return f"{tables.score_name(rows)}, % (higher is better)", _score, True
    return DRIFT_AXIS, _drift, False


def frontier(rows: Rows) -> go.Figure | None:
    title, read, higher = quality_axis(rows)
    timed = any(verdicts.rate(entry.result) for entry in rows if not entry.is_baseline)
    unit = "RTFx" if read is _wer else "Decode, tokens/s"
    found = []
    for entry, value in _measured(rows, read):
        x = verdicts.rate(entry.result) if timed else (entry.result.size_bytes or 0) / 1e6
        if x:
            found.append((entry, x, value))
    if not found:
        return None
    across = f"{unit} (higher is better); area is size" if timed else "Size, MB (lower is better)"
    figure = _figure("Quality, speed and size" if timed else "Quality and size", across, title, legend=True, height=440)
    best: list[tuple[float, float]] = []
    for _, x, (y, _) in sorted(found, key=lambda item: item[1], reverse=timed):
        if not best or (y > best[-1][1] if higher else y < best[-1][1]):
            best.append((x, y))
    line = {"color": _INK, "dash": "dot", "width": 1}
    figure.add_scatter(
        x=[x for x, _ in best], y=[y for _, y in best], mode="lines", line=line, name="frontier", hoverinfo="skip"
    )
    largest = max(entry.result.size_bytes or 1 for entry, _, _ in found)
    for entry, x, value in found:
        figure.add_scatter(
            x=[x],
            y=[value[0]],
            mode="markers",
            name=f"{_legend_name(entry)}, {format.size(entry.result.size_bytes)}",
            marker=_marker(entry, max(8, 38 * ((entry.result.size_bytes or 1) / largest) ** 0.5)),
            error_y=_errors([value], colour(entry)),
        )
        if entry.confidence:
            text = f"<b>{_PICKED[entry.confidence]} {_legend_name(entry)}</b>"
            figure.add_annotation(x=x, y=value[0], text=text, ax=-45, ay=35, arrowcolor=_INK, standoff=10)
    # Up is better, whichever way the figure runs.
    return figure.update_xaxes(rangemode="tozero").update_yaxes(autorange=True if higher else "reversed")


def by_size(rows: Rows) -> go.Figure | None:
    """Of the first run. Each point of a prediction holds its size as `customdata`, for the page to build."""
    record = rows[0].record
    own = [entry for entry in rows if entry.record is record and not entry.is_baseline]
    predicted = {entry.result.backend: curves.expected(record, entry.result) for entry in own if entry.result.curve}
    if not any(predicted.values()):
        return None
    figure = _figure("Drift against size", "Size, MB", "KL, nats (lower is better)", legend=True, height=420)
    for backend, points in predicted.items():
        figure.add_scatter(
            x=[size / 1e6 for size, _ in points],
            y=[kl for _, kl in points],
            customdata=[search.rounded(size) for size, _ in points],
            mode="lines+markers",
            name=f"predicted, {backend}",
            line={"color": _INK, "dash": "dot", "width": 1},
            marker={"size": 5, "symbol": _SYMBOLS[backend]},
            hovertemplate="%{x:.3~g} MB: about KL %{y:.2~g}<extra></extra>",
        )
    for entry in own:
        if tried := entry.result.search.tried if entry.result.search else []:
            figure.add_scatter(
                x=[each.fit_bytes / 1e6 for each in tried],
                y=[each.kl for each in tried],
                mode="markers",
                name=f"tried, on other text, {entry.result.backend}",
                marker={"color": colour(entry), "symbol": "x-thin-open", "size": 10},
            )
        if (value := _drift(entry)) and (size := size_mb(entry)) and entry.result.precision not in _FLOATS:
            marks = {"marker": _marker(entry), "error_y": _errors([value], colour(entry))}
            figure.add_scatter(x=[size[0]], y=[value[0]], mode="markers", name=_legend_name(entry), **marks)
    limit, line = record.spec.max_drift, {"color": _INK, "dash": "dash", "width": 1}
    span = [pick(x for trace in figure.data for x in trace.x) for pick in (min, max)]
    figure.add_scatter(x=span, y=[limit, limit], mode="lines", line=line, name="the limit", hoverinfo="skip")
    return figure.update_yaxes(type="log", dtick="D2", tickformat="~g").update_layout(meta=SIZES, hovermode="closest")


def scores(rows: Rows) -> go.Figure | None:
    name = tables.score_name(rows)
    figure = _by_build(rows, f"{name}, with 95% intervals", "Correct, % (higher is better)", _score)
    if figure:
        _rule(figure, 100 * next(entry.score.chance for entry in rows if entry.score), "chance")
    return figure or _by_build(
        rows, "Word error rate, with 95% intervals", "Errors, % of words (lower is better)", _wer
    )


def differences(rows: Rows) -> go.Figure | None:
    return _with_tolerance(
        _by_build(rows, "Paired change, with 95% intervals", "Points (higher is better)", _change), rows
    )


def _with_tolerance(figure: go.Figure | None, rows: Rows) -> go.Figure | None:
    if figure:
        _rule(figure, 0, "")
        _rule(figure, -rows[0].record.spec.max_loss, "tolerance")
    return figure


def _own_score(name: str, entry: Entry) -> Value:
    score = own_scores.of(entry.result).get(name)
    return _points(score.value, score.interval) if score else None


def _own_change(name: str, entry: Entry) -> Value:
    score = own_scores.of(entry.result).get(name)
    return _points(score.difference.delta, score.difference.interval) if score and score.difference else None


def own_tasks(rows: Rows) -> list[go.Figure | None]:
    """For the user's examples and for each of their tasks: the score, and its change."""
    drawn = []
    for name in own_scores.names([entry.result for entry in rows]):
        drawn.append(_by_build(rows, f"{name}, with 95% intervals", "% (higher is better)", partial(_own_score, name)))
        change = _by_build(rows, f"{name}: paired change", "Points (higher is better)", partial(_own_change, name))
        drawn.append(_with_tolerance(change, rows))
    return drawn


def drift(rows: Rows) -> go.Figure | None:
    variants = [entry for entry in rows if not entry.is_baseline]
    figure = _by_build(variants, "Drift from the baseline", "KL, nats (lower is better)", _drift)
    if figure:
        _rule(figure, rows[0].record.spec.max_drift, "limit")
        figure.update_xaxes(rangemode="tozero")
    return figure


def decode(rows: Rows) -> go.Figure | None:
    figure = _by_build(rows, "Decode speed, with its range", "Tokens/s (higher is better)", _decode, bars=True)
    return figure or _by_build(
        rows, "Speed, with its range", "RTFx: audio seconds per second (higher is better)", _rtfx, bars=True
    )


def sizes(rows: Rows) -> go.Figure | None:
    return _by_build(rows, "Size on disk", "MB (lower is better)", size_mb, bars=True)


def memory(rows: Rows) -> go.Figure | None:
    return _by_build(rows, "Peak memory while generating", "MB (lower is better)", _memory_mb, bars=True)


def _by_length(rows: Rows, phase: str) -> go.Figure | None:
    figure = _figure(
        f"{phase.title()} speed by prompt length", "Prompt, tokens", "Tokens/s (higher is better)", legend=True
    )
    for entry in rows:
        if speed := entry.result.speed:
            values = [(getattr(t, f"{phase}_tokens_per_s"), getattr(t, f"{phase}_range")) for t in speed.lengths]
            figure.add_scatter(
                x=[timing.prompt_tokens for timing in speed.lengths],
                y=[value for value, _ in values],
                mode="lines+markers",
                name=_legend_name(entry),
                marker=_marker(entry, 9),
                error_y=_errors(values, colour(entry)),
            )
    return figure.update_yaxes(rangemode="tozero") if figure.data else None


def prefill_by_length(rows: Rows) -> go.Figure | None:
    return _by_length(rows, "prefill")


def decode_by_length(rows: Rows) -> go.Figure | None:
    return _by_length(rows, "decode")


def categories(rows: Rows) -> go.Figure | None:
    figure = _figure("Categories, with 95% intervals", "", "Correct, % (higher is better)", legend=True, height=400)
    for entry in rows:
        tallies = entry.score.categories if entry.score else {}
        if tallies:
            values = [
                _points(t.correct / t.questions, intervals.wilson(t.correct, t.questions)) for t in tallies.values()
            ]
            figure.add_bar(
                x=["STEM" if name == "stem" else name.replace("_", " ") for name in tallies],
                y=[value for value, _ in values],
                name=_legend_name(entry),
                marker_color=colour(entry),
                marker_pattern_shape=_by_place(entry, _BUILD_PATTERNS) if entry.run_name else "",
                error_y=_errors(values, _INK),
            )
    return figure if figure.data else None


def bits(entry: Entry) -> go.Figure | None:
    """Which matrix of which layer got which width; nothing when they are all alike."""
    cells: dict[tuple[str, int], tuple[int, str]] = {}
    for layer in entry.result.layers:
        found = re.search(r"layers\.(\d+)\.(?:.*\.)?(\w+_proj)", layer.name)
        if found and "vision" not in layer.name:
            cells[found[2], int(found[1])] = layer.bits, f"{layer.bits} bits in blocks of {layer.block}"
    if len({text for _, text in cells.values()}) < 2:
        return None
    kinds, depth = list(dict.fromkeys(kind for kind, _ in cells)), range(1 + max(index for _, index in cells))
    grid = [[cells.get((kind, index), (None, "")) for index in depth] for kind in kinds]
    figure = _figure(f"Bits per layer: {entry.label}", "Layer (solid is 8 bits, palest is 4)")
    figure.add_heatmap(
        z=[[value for value, _ in row] for row in grid],
        text=[[text for _, text in row] for row in grid],
        y=kinds,
        zmin=4,
        zmax=8,
        colorscale=[[0, "rgba(128,128,128,0.25)"], [1, colour(entry)]],
        showscale=False,
        xgap=2,
        ygap=2,
        hovertemplate="layer %{x}, %{y}: %{text}<extra></extra>",
    )
    return figure.update_yaxes(autorange="reversed", showgrid=False).update_xaxes(showgrid=False, zeroline=False)


def all_figures(rows: Rows) -> list[go.Figure]:
    """The frontier first. A failed build's figures stay out, since it is no candidate."""
    rows = [entry for entry in rows if entry.result.status != "failed" and tables.same_task(entry, rows[0])]
    if not rows:
        return []
    makers = (
        scores,
        differences,
        drift,
        decode,
        sizes,
        prefill_by_length,
        decode_by_length,
        memory,
        categories,
    )
    drawn = [frontier(rows), by_size(rows), *own_tasks(rows), *(make(rows) for make in makers), *map(bits, rows)]
    return [_with_room_for_legend(figure) for figure in drawn if figure]
