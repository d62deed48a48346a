"""The Build tab: choose, preview, start."""

import functools
import json
from typing import Any

import gradio as gr

from components.access import Access
from components.build_form import BuildForm, offered
from components.view import QUIET, Updates, View, html
from pipelines.data import gather
from pipelines.errors import Failed, Refused
from pipelines.models.checkpoints import HoldsCheckpoints
from pipelines.plan import options
from pipelines.report import panels, previews, progress
from pipelines.report.tables import Table
from pipelines.service import doctor, sizing


@functools.cache
def _abilities() -> str:
    return Table(
        "This machine", ["Backend", "Builds", "Runs", "Times", "To get the rest"], list(map(list, doctor.abilities()))
    ).html()


def _problem(error: Exception) -> str:
    return panels.notice(options.reworded(str(error), "page"), "error")


class BuildTab:
    def __init__(self, access: Access, view: gr.State, tabs: gr.Tabs) -> None:
        self._access, self._view, self._tabs = access, view, tabs
        self._form = form = BuildForm(shared=access.shared)
        with gr.Accordion("What this machine can build, run and time", open=False) as machine:
            abilities = html("<p>Looking…</p>")
        with gr.Row():
            start = gr.Button("Start", variant="primary")
            preview = gr.Button("Preview workflow and estimates")
        self._message = html()
        self._checkpoints = gr.Radio(
            label="Checkpoints in that folder", info="Choose one, and it becomes the model.", visible=False
        )
        self._workflow = gr.Code(
            language="json", label="Olive workflows", interactive=False, visible=False, max_lines=30
        )

        chosen = [form.fields[name] for name in ("model", "backend", "precision")]
        gr.on([chosen[0].change, chosen[1].change], self._offer, [view, *chosen], [chosen[2], form.hint], **QUIET)
        machine.expand(_abilities, None, abilities, **QUIET)
        changes = [form.uploads[name].change for name in form.uploads.keys() & gather.OPTIONS.values()]
        typed = [form.fields[name] for name in form.fields.keys() & {"columns", *gather.OPTIONS.values()}]
        changes += [event for box in typed for event in (box.blur, box.submit)]
        gr.on(changes, self._read, form.inputs, form.read, **QUIET | {"trigger_mode": "always_last"})
        waiting: dict[str, Any] = QUIET | {"show_progress": "minimal", "show_progress_on": self._message}
        answer = [self._message, self._checkpoints]
        preview.click(self._preview, form.inputs, [*answer, self._workflow], **waiting)
        self.actions = [start.click(self._start, form.inputs | {view}, [*answer, tabs], **waiting)]
        self._checkpoints.input(self._take_checkpoint, self._checkpoints, [chosen[0], self._message], **QUIET)

    @staticmethod
    def _take_checkpoint(model: str) -> tuple[str, str]:
        return model, panels.notice(f"The model is now {model}.")

    def _refusing(self, refusal: Exception) -> Updates:
        found = refusal.choices if isinstance(refusal, HoldsCheckpoints) else []
        choices = [(name.rpartition("/")[2], name) for name in found]
        offer = gr.update(choices=choices, value=None, visible=bool(choices))
        return {self._message: _problem(refusal), self._checkpoints: offer}

    @staticmethod
    def _offer(view: View, model: str, backends: list[str], ticked: list[str]) -> tuple[Any, str]:
        valid, hint = offered(model, backends)
        if view.seen.setdefault("offered", offered(None, [])[0]) == valid:
            return gr.skip(), hint  # Sending the ticks back would undo one made in the meantime.
        view.seen["offered"] = valid
        return gr.update(choices=valid, value=[name for name in ticked if name in valid]), hint

    def _read(self, values: dict[Any, Any], request: gr.Request) -> str:
        try:
            spec, uploaded = self._form.files(values, self._access.store)
            if not gather.named(spec):
                return ""
            data = self._access.read_files(self._access.gate.visitor(request), spec, uploaded)
        except (Refused, Failed) as refusal:
            return _problem(refusal)
        notes = (options.reworded(item.note, "page") for item in data.values() if item.note)
        return f"<h4>What was read</h4>{previews.html(data)}{panels.bullets(notes)}"

    def _preview(self, values: dict[Any, Any], request: gr.Request) -> Updates:
        visitor = self._access.gate.visitor(request)
        try:
            self._access.require_sign_in(visitor)
            specs, uploaded = self._form.specs(values, self._access.store)
            proposals = [self._access.propose(visitor, spec, uploaded) for spec in specs]
        except (Refused, Failed) as refusal:
            return self._refusing(refusal) | {self._workflow: gr.update(visible=False)}
        message, workflows = "", dict[str, Any]()
        for proposal in proposals:
            record = proposal.record
            table = progress.estimate(proposal.estimate)
            message += table._replace(header=[f"Estimate for {record.source.name}", *table.header[1:]]).html()
            message += previews.html(record.data)
            message += panels.bullets(options.reworded(note, "page") for note in record.notes)
            workflows |= {f"{record.source.name} {variant.name}": variant.workflow for variant in record.variants}
            try:
                sizing.ensure_fits(self._access.store, record, proposal.estimate)
            except (Refused, Failed) as refusal:
                message += _problem(refusal)
        shown = gr.update(value=json.dumps(workflows, indent=2), visible=True)
        return {self._message: message, self._checkpoints: gr.update(visible=False), self._workflow: shown}

    def _start(self, values: dict[Any, Any], request: gr.Request) -> Updates:
        visitor = self._access.gate.visitor(request)
        view: View = values[self._view]
        try:
            self._access.require_sign_in(visitor)
            view.choose(self._access.submit(visitor, *self._form.specs(values, self._access.store))[0])
        except (Refused, Failed) as refusal:
            return self._refusing(refusal)
        return {self._message: "", self._checkpoints: gr.update(visible=False), self._tabs: gr.Tabs(selected="runs")}
