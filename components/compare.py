"""The Compare tab: the answer first, then the figures, then the evidence."""

import json
import threading
from contextlib import suppress
from html import escape
from typing import Any
from urllib.parse import urlencode

import gradio as gr
from gradio.components.plot import PlotData

from components.access import Access
from components.fields import field
from components.view import QUIET, Updates, View, empty, explained, html
from components.visitors import Visitor
from pipelines.errors import Refused
from pipelines.judge.view import with_tolerance
from pipelines.record import ACTIVE, Record
from pipelines.report import documents, figures, panels, tables
from pipelines.service import reopening, runs
from pipelines.spec import JUDGING_OPTIONS, RunSpec
from pipelines.store import examples

_PLOTS = 15
_MOST_OTHERS = 5
_REMEMBERED = 16
Drawn = tuple[str, list[PlotData], str]


def _links(record: Record, others: list[Record], judging: dict[str, Any]) -> str:
    query = judging | ({"with": ",".join(other.id for other in others)} if others else {})
    also = f"?{urlencode(query)}" if query else ""
    links = [(f"download/{record.id}/report.{form}{also}", f"{form.upper()} report") for form in documents.FORMATS]
    if not record.recorded:
        links += [
            (f"download/{record.id}/{v.name}.zip{also}", f"{v.name}.zip") for v in record.variants if v.status == "done"
        ]
    anchors = "".join(f'<a href="{escape(url)}" download>{escape(text)}</a>' for url, text in links)
    return (
        f'<nav class="op-links" aria-label="Downloads"><a href="?run={escape(record.id)}">Link to this '
        f"run</a>{anchors}</nav>"
    )


def outline(record: Record) -> Any:
    """It changes when there is something new to compare, not with every step of progress."""
    results = [(each.status, bool(each.mmlu), bool(each.drift), bool(each.speed)) for each in record.results]
    return record.id, record.status, record.finished, record.answered, results


class CompareTab:
    def __init__(self, access: Access, view: gr.State) -> None:
        self._access = access
        self._drawings: dict[str, Drawn] = {}
        self._drawing = threading.Lock()
        self._overview = html()
        self._extend = gr.Button(visible=False)
        self._plots = [gr.Plot(show_label=False, visible=False)]
        with gr.Row(elem_classes="op-plots"):
            self._plots += [gr.Plot(show_label=False, visible=False) for _ in range(_PLOTS - 1)]
        with gr.Accordion("Change the tolerance, or compare with other runs", open=False), gr.Row():
            self._judging = {name: field(name, info=None) for name in JUDGING_OPTIONS}
            self.others = gr.Dropdown([], multiselect=True, max_choices=_MOST_OTHERS, label="Compare with", scale=2)
        self._evidence = html()
        judging = list(self._judging.values())
        self.outputs = [self._overview, self._extend, *self._plots, self._evidence, self.others, *judging]
        self.actions = [
            self._extend.click(self._on_extend, view, None, **QUIET),
            self.others.input(self._on_others, [view, self.others], None, **QUIET),
            gr.on(
                [each.input for each in judging],
                self._on_judging,
                [view, *judging],
                None,
                trigger_mode="always_last",
                **QUIET,
            ),
        ]

    @explained
    def _on_extend(self, view: View, request: gr.Request) -> None:
        self._access.resume(self._access.gate.visitor(request), view.run, extend=True)

    @staticmethod
    def _on_others(view: View, others: list[str]) -> None:
        view.others = others[:_MOST_OTHERS]

    def _on_judging(self, view: View, *values: Any) -> None:
        with suppress(Refused):  # Half-typed.
            spec = RunSpec.parse(model="any", **dict(zip(self._judging, values, strict=True)))
            view.judging = spec.model_dump(include=set(self._judging))

    def compared(self, view: View, visitor: Visitor, record: Record | None) -> list[Record]:
        records = [record] if record else []
        for other in view.others if record else []:
            with suppress(Refused):
                records += [self._access.record(visitor, other)] if other != view.run else []
        return records

    def refresh(self, view: View, visitor: Visitor, record: Record | None) -> Updates:
        records = self.compared(view, visitor, record)
        key = (list(map(outline, records)), view.judging)
        if not view.changed("compare", key):
            return {}
        updates: dict[Any, Any] = {plot: gr.update(visible=False) for plot in (*self._plots, self._extend)}
        if not record:
            return updates | {
                self._overview: empty("Nothing to compare yet", "Start a run in Build."),
                self._evidence: "",
            }
        if view.changed("compared run", record.id):
            updates |= {each: getattr(record.spec, name) for name, each in self._judging.items()}
        with self._drawing:
            overview, plots, evidence = self._drawn(json.dumps(key), records, view.judging)
        updates |= {plot: gr.update(value=data, visible=True) for plot, data in zip(self._plots, plots, strict=False)}
        if not record.recorded and record.status not in ACTIVE and (size := reopening.next_sample_size(record)):
            updates[self._extend] = gr.update(
                value=f"Extend the sample from {record.answered or record.asked:,} to {size:,} questions", visible=True
            )
        return updates | {self._overview: overview, self._evidence: evidence}

    def warm_up(self) -> None:
        """Plotly's first figures take several times as long as later ones, which no visitor should wait for."""
        for example in list(examples.load().values())[:1]:
            self.refresh(View(), Visitor(None), example)

    def _drawn(self, key: str, records: list[Record], judging: dict[str, Any]) -> Drawn:
        """Drawn once for all the pages that show the same thing, as in a demo."""
        if not (drawn := self._drawings.get(key)):
            records = [with_tolerance(record, judging) for record in records]
            plots = [PlotData(type="plotly", plot=f.to_json()) for f in figures.all_figures(tables.entries(records))]
            flips = tables.flips(records[0], runs.sample_of(self._access.store, records[0]))
            drawn = (
                panels.overview(records),
                plots,
                panels.evidence(records, flips) + _links(records[0], records[1:], judging),
            )
            self._drawings = dict([*self._drawings.items(), (key, drawn)][-_REMEMBERED:])
        return drawn
