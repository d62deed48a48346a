"""The card's plot, as plain SVG: exporting a Plotly figure would need a browser."""

from collections.abc import Callable, Sequence
from html import escape

from pipelines.judge import verdicts
from pipelines.report import figures
from pipelines.report.tables import Entry

_LABELS, _PANEL, _ROW, _TOP = 130, 250, 28, 44


def svg(rows: Sequence[Entry]) -> str:
    title, quality, _ = figures.quality_axis(rows)
    unit = "RTFx" if rows[0].record.source.task == "speech" else "Decode, tokens/s"
    readers: dict[str, Callable[[Entry], figures.Value]] = {
        "Size, MB (lower is better)": lambda entry: ((entry.result.size_bytes or 0) / 1e6, None),
        f"{unit} (higher is better)": lambda entry: (rate, None) if (rate := verdicts.rate(entry.result)) else None,
        title: quality,
    }
    panels = {name: values for name, read in readers.items() if any(values := list(map(read, rows)))}
    width, height = _LABELS + _PANEL * len(panels), _TOP + _ROW * len(rows) + 10
    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>']
    shapes += [f'<text x="10" y="{_TOP + _ROW * i + 14}">{escape(entry.label)}</text>' for i, entry in enumerate(rows)]
    for column, (name, values) in enumerate(panels.items()):
        left = _LABELS + _PANEL * column
        scale = (_PANEL - 75) / (max(value[1][1] if value[1] else value[0] for value in values if value) or 1)
        shapes.append(f'<text x="{left}" y="24" font-weight="bold" font-size="11">{escape(name)}</text>')
        for index, (entry, value) in enumerate(zip(rows, values, strict=True)):
            if value:
                top, (low, high) = _TOP + _ROW * index, value[1] or (value[0], value[0])
                shapes += [
                    f'<rect x="{left}" y="{top}" width="{value[0] * scale:.1f}" height="20" '
                    f'fill="{figures.colour(entry)}"/>',
                    f'<path d="M{left + low * scale:.1f} {top + 10}H{left + high * scale:.1f}" stroke="#222" '
                    'stroke-width="1.5"/>',
                    f'<text x="{left + high * scale + 5:.1f}" y="{top + 14}">{float(f"{value[0]:.3g}"):g}</text>',
                ]
    style = 'font-family="sans-serif" font-size="12" fill="#222"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f"{style}>{''.join(shapes)}</svg>"
    )
