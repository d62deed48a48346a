"""Plotly figures. Only basic attributes are used: Gradio bundles an older plotly.js than plotly targets."""

import re
from collections.abc import Callable
from functools import partial
from html import escape

import plotly.graph_objects as go

from pipelines.judge import curves, verdicts
from pipelines.measure import intervals
from pipelines.plan import search
from pipelines.report import format, own_scores, plot_values, tables
from pipelines.report import plot_style as style
from pipelines.report.plot_values import Rows, Value
from pipelines.report.tables import Entry

_FLOATS = ("fp32", "fp16", "bf16")  # Their drift is about 0, which a logarithmic axis has no place for.
SIZES = "sizes"  # Marks the figure of drift against size.
_PICKED = {"proven": "Ship", "likely": "Likely:", "closest": "Closest:"}


def _by_build(
    rows: Rows, title: str, axis: str, read: Callable[[Entry], Value], *, bars: bool = False
) -> go.Figure | None:
    """A line per build: a bar from zero, or a dot, with its interval or range."""
    found = plot_values.measured(rows, read)
    if not found:
        return None
    line_height = 40 if rows[0].run_name else 30
    figure = style.blank(title, axis, height=max(style.HEIGHT - 60, 120 + line_height * len(found)))
    ticks = [f"{escape(e.name)}<br><sup>{style.run_name(e)}</sup>" if e.run_name else escape(e.name) for e, _ in found]
    figure.update_yaxes(tickvals=[escape(entry.label) for entry, _ in found], ticktext=ticks, ticklabelstandoff=4)
    for entry, value in found:
        label = escape(entry.label)
        common = {"x": [value[0]], "y": [label], "name": label}
        if bars:
            figure.add_bar(
                **common,
                orientation="h",
                marker_color=style.colour(entry),
                error_x=style.error_bars([value], style.INK),
                width=0.6,
            )
            edge = value[1][1] if value[1] else value[0]
            figure.add_annotation(
                x=edge, y=label, text=format.rate(value[0]), showarrow=False, xanchor="left", xshift=4
            )
        else:
            figure.add_scatter(
                **common,
                mode="markers",
                marker=style.marker(entry),
                error_x=style.error_bars([value], style.colour(entry)),
            )
    return figure.update_yaxes(range=[len(found) - 0.5, -0.5], type="category", showgrid=not bars)


def frontier(rows: Rows) -> go.Figure | None:
    title, read, higher = plot_values.quality_axis(rows)
    timed = any(verdicts.rate(entry.result) for entry in rows if not entry.is_baseline)
    unit = "RTFx" if read is plot_values.wer else "Decode, tokens/s"
    found = []
    for entry, value in plot_values.measured(rows, read):
        x = verdicts.rate(entry.result) if timed else (entry.result.size_bytes or 0) / 1e6
        if x:
            found.append((entry, x, value))
    if not found:
        return None
    across = f"{unit} (higher is better); area is size" if timed else "Size, MB (lower is better)"
    figure = style.blank(
        "Quality, speed and size" if timed else "Quality and size", across, title, legend=True, height=440
    )
    best: list[tuple[float, float]] = []
    for _, x, (y, _) in sorted(found, key=lambda item: item[1], reverse=timed):
        if not best or (y > best[-1][1] if higher else y < best[-1][1]):
            best.append((x, y))
    line = {"color": style.INK, "dash": "dot", "width": 1}
    figure.add_scatter(
        x=[x for x, _ in best], y=[y for _, y in best], mode="lines", line=line, name="frontier", hoverinfo="skip"
    )
    largest = max(entry.result.size_bytes or 1 for entry, _, _ in found)
    for entry, x, value in found:
        figure.add_scatter(
            x=[x],
            y=[value[0]],
            mode="markers",
            name=f"{style.legend_name(entry)}, {format.size(entry.result.size_bytes)}",
            marker=style.marker(entry, max(8, 38 * ((entry.result.size_bytes or 1) / largest) ** 0.5)),
            error_y=style.error_bars([value], style.colour(entry)),
        )
        if entry.confidence:
            text = f"<b>{_PICKED[entry.confidence]} {style.legend_name(entry)}</b>"
            figure.add_annotation(x=x, y=value[0], text=text, ax=-45, ay=35, arrowcolor=style.INK, standoff=10)
    # Up is better, whichever way the figure runs.
    return figure.update_xaxes(rangemode="tozero").update_yaxes(autorange=True if higher else "reversed")


def by_size(rows: Rows) -> go.Figure | None:
    """Of the first run. Each point of a prediction holds its size as `customdata`, for the page to build."""
    record = rows[0].record
    own = [entry for entry in rows if entry.record is record and not entry.is_baseline]
    predicted = {entry.result.backend: curves.expected(record, entry.result) for entry in own if entry.result.curve}
    if not any(predicted.values()):
        return None
    figure = style.blank("Drift against size", "Size, MB", "KL, nats (lower is better)", legend=True, height=420)
    for backend, points in predicted.items():
        figure.add_scatter(
            x=[size / 1e6 for size, _ in points],
            y=[kl for _, kl in points],
            customdata=[search.rounded(size) for size, _ in points],
            mode="lines+markers",
            name=f"predicted, {backend}",
            line={"color": style.INK, "dash": "dot", "width": 1},
            marker={"size": 5, "symbol": style.SYMBOLS[backend]},
            hovertemplate="%{x:.3~g} MB: about KL %{y:.2~g}<extra></extra>",
        )
    for entry in own:
        if tried := entry.result.search.tried if entry.result.search else []:
            figure.add_scatter(
                x=[each.fit_bytes / 1e6 for each in tried],
                y=[each.kl for each in tried],
                mode="markers",
                name=f"tried, on other text, {entry.result.backend}",
                marker={"color": style.colour(entry), "symbol": "x-thin-open", "size": 10},
            )
        if (
            (value := plot_values.drift(entry))
            and (size := plot_values.size_mb(entry))
            and entry.result.precision not in _FLOATS
        ):
            marks = {"marker": style.marker(entry), "error_y": style.error_bars([value], style.colour(entry))}
            figure.add_scatter(x=[size[0]], y=[value[0]], mode="markers", name=style.legend_name(entry), **marks)
    limit, line = record.spec.max_drift, {"color": style.INK, "dash": "dash", "width": 1}
    span = [pick(x for trace in figure.data for x in trace.x) for pick in (min, max)]
    figure.add_scatter(x=span, y=[limit, limit], mode="lines", line=line, name="the limit", hoverinfo="skip")
    return figure.update_yaxes(type="log", dtick="D2", tickformat="~g").update_layout(meta=SIZES, hovermode="closest")


def scores(rows: Rows) -> go.Figure | None:
    name = tables.score_name(rows)
    figure = _by_build(rows, f"{name}, with 95% intervals", "Correct, % (higher is better)", plot_values.score)
    if figure:
        style.rule(figure, 100 * next(entry.score.chance for entry in rows if entry.score), "chance")
    return figure or _by_build(
        rows, "Word error rate, with 95% intervals", "Errors, % of words (lower is better)", plot_values.wer
    )


def differences(rows: Rows) -> go.Figure | None:
    return _with_tolerance(
        _by_build(rows, "Paired change, with 95% intervals", "Points (higher is better)", plot_values.change), rows
    )


def _with_tolerance(figure: go.Figure | None, rows: Rows) -> go.Figure | None:
    if figure:
        style.rule(figure, 0, "")
        style.rule(figure, -rows[0].record.spec.max_loss, "tolerance")
    return figure


def own_tasks(rows: Rows) -> list[go.Figure | None]:
    """For the user's examples and for each of their tasks: the score, and its change."""
    drawn = []
    for name in own_scores.names([entry.result for entry in rows]):
        drawn.append(
            _by_build(rows, f"{name}, with 95% intervals", "% (higher is better)", partial(plot_values.own_score, name))
        )
        change = _by_build(
            rows, f"{name}: paired change", "Points (higher is better)", partial(plot_values.own_change, name)
        )
        drawn.append(_with_tolerance(change, rows))
    return drawn


def drift(rows: Rows) -> go.Figure | None:
    variants = [entry for entry in rows if not entry.is_baseline]
    figure = _by_build(variants, "Drift from the baseline", "KL, nats (lower is better)", plot_values.drift)
    if figure:
        style.rule(figure, rows[0].record.spec.max_drift, "limit")
        figure.update_xaxes(rangemode="tozero")
    return figure


def decode(rows: Rows) -> go.Figure | None:
    figure = _by_build(
        rows, "Decode speed, with its range", "Tokens/s (higher is better)", plot_values.decode, bars=True
    )
    return figure or _by_build(
        rows, "Speed, with its range", "RTFx: audio seconds per second (higher is better)", plot_values.rtfx, bars=True
    )


def sizes(rows: Rows) -> go.Figure | None:
    return _by_build(rows, "Size on disk", "MB (lower is better)", plot_values.size_mb, bars=True)


def memory(rows: Rows) -> go.Figure | None:
    return _by_build(rows, "Peak memory while generating", "MB (lower is better)", plot_values.memory_mb, bars=True)


def _by_length(rows: Rows, phase: str) -> go.Figure | None:
    figure = style.blank(
        f"{phase.title()} speed by prompt length", "Prompt, tokens", "Tokens/s (higher is better)", legend=True
    )
    for entry in rows:
        if speed := entry.result.speed:
            values = [(getattr(t, f"{phase}_tokens_per_s"), getattr(t, f"{phase}_range")) for t in speed.lengths]
            figure.add_scatter(
                x=[timing.prompt_tokens for timing in speed.lengths],
                y=[value for value, _ in values],
                mode="lines+markers",
                name=style.legend_name(entry),
                marker=style.marker(entry, 9),
                error_y=style.error_bars(values, style.colour(entry)),
            )
    return figure.update_yaxes(rangemode="tozero") if figure.data else None


def prefill_by_length(rows: Rows) -> go.Figure | None:
    return _by_length(rows, "prefill")


def decode_by_length(rows: Rows) -> go.Figure | None:
    return _by_length(rows, "decode")


def categories(rows: Rows) -> go.Figure | None:
    figure = style.blank("Categories, with 95% intervals", "", "Correct, % (higher is better)", legend=True, height=400)
    for entry in rows:
        tallies = entry.score.categories if entry.score else {}
        if tallies:
            values = [
                plot_values.points(t.correct / t.questions, intervals.wilson(t.correct, t.questions))
                for t in tallies.values()
            ]
            figure.add_bar(
                x=["STEM" if name == "stem" else name.replace("_", " ") for name in tallies],
                y=[value for value, _ in values],
                name=style.legend_name(entry),
                marker_color=style.colour(entry),
                marker_pattern_shape=style.by_place(entry, style.BUILD_PATTERNS) if entry.run_name else "",
                error_y=style.error_bars(values, style.INK),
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
    figure = style.blank(f"Bits per layer: {entry.label}", "Layer (solid is 8 bits, palest is 4)")
    figure.add_heatmap(
        z=[[value for value, _ in row] for row in grid],
        text=[[text for _, text in row] for row in grid],
        y=kinds,
        zmin=4,
        zmax=8,
        colorscale=[[0, "rgba(128,128,128,0.25)"], [1, style.colour(entry)]],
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
    return [style.with_room_for_legend(figure) for figure in drawn if figure]
