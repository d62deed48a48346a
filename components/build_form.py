"""The Build tab's fields: one for every option that its visitor may set."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr

from components.fields import field
from components.view import Updates, html
from components.wishes import Wish
from pipelines.data import files
from pipelines.errors import Refused
from pipelines.models import catalog
from pipelines.plan import matrix, options, presets
from pipelines.report import panels
from pipelines.service.runs import FINDING_OPTIONS
from pipelines.spec import AUTO, DEFAULT_MODEL, OPTIONS

Keep = Callable[[list[Path]], Path]  # Puts files into one folder.
_BUDGETS = ["4 min", "15 min", "1 hour", "none"]
_PRECISIONS = [AUTO, "int8"]  # int8 is there for Whisper, and for a search that runs out of time.


def _why_not(precision: str, task: str) -> str:
    backends = presets.backends_for(precision, task)
    return f"{precision}: only for {' or '.join(backends)}" if backends else f"{precision}: not for Whisper"


def _hint(offered: list[str], task: str) -> str:
    titles = options.choices("precision")
    meanings = panels.bullets(f"{titles[name]}: {presets.of(name).description}" for name in offered)
    others = [_why_not(name, task) for name in presets.PRESETS if name not in offered]
    not_offered = f'<section aria-label="Not offered"><p>Not offered:</p>{panels.bullets(others)}</section>'
    return f'<div class="op-hint">{meanings}{not_offered if others else ""}</div>'


def _hiding(offered: dict[str, list[str]]) -> str:
    """By style, since sending a list its choices would lose ticks, and undo one made in the meantime."""
    rules = [
        f'#op-{name} label:has(input[name="{escape(choice)}"]) {{ display: none; }}'
        for name, choices in offered.items()
        for choice in options.choices(name)
        if choice not in choices
    ]
    return f"<style>{' '.join(rules)}</style>"


def _settled_notice(names: frozenset[str]) -> str:
    labels = ["Model"] if "model" in names else []
    labels += [option.label for name, option in OPTIONS.items() if name in names]
    if not labels:
        return ""
    return panels.notice(f"The uploaded file sets these, so they are hidden until it is removed: {', '.join(labels)}.")


class BuildForm:
    def __init__(self, *, shared: bool) -> None:
        self._shared = shared
        self.fields: dict[str, Any] = {}  # By the name of the option that each sets.
        self.uploads: dict[str, Any] = {}
        self._columns: dict[str, Any] = {}  # An upload with its path.
        offered = Wish({"backend": ["cpu"]}, {}, {}).choices("text")
        with gr.Row():
            with gr.Column(scale=3), gr.Group():
                self._model()
                self.fields["backend"] = field("backend", value=["cpu"], info="Where it will run.")
                self.fields["precision"] = field(
                    "precision",
                    value=_PRECISIONS,
                    info="Tick none to measure an ONNX folder as it is.",
                    elem_id="op-precision",
                )
                with gr.Row():
                    self.fields["budget"] = field(
                        "budget", choices=_BUDGETS, value=_BUDGETS[0], allow_custom_value=True
                    )
                    self.fields["effort"] = field(
                        "effort", value="quick", info="More gives a better fit, and is slower."
                    )
                self._section("build")
            with gr.Column(scale=2):
                self._hint = html(_hint(offered["precision"], "text") + _hiding(offered))
        with gr.Accordion("Measurements and tolerance", open=False):
            self.fields["measure"] = field("measure", info="The checks always run.", elem_id="op-measure")
            self._section("judge")
            self._section("measure")
        with gr.Accordion("Your own questions, text and audio", open=False):
            self._files()
            self._section("data")
            self.read = html()
        with gr.Accordion("Recipes, more models and advanced settings", open=False):
            with gr.Row():
                self._more_models = gr.Textbox(label="More models, one a line", lines=4)
                self._matrix = gr.File(label="Matrix file (YAML)", height=150)
                self._workflow = gr.File(label="Olive workflow to run on the model above", height=150)
            self._settled = html()
            self.token = gr.Textbox(
                label=options.TOKEN_LABEL, type="password", info="Used to download it, and not kept."
            )
            self._section("advanced")
        self.inputs = {*self.fields.values(), *self.uploads.values(), self._more_models, self._matrix, self._workflow}
        self.inputs.add(self.token)
        self._places = self.fields | self._columns
        self.outputs = [*self._places.values(), self._more_models, self._hint, self._settled]

    def _model(self) -> None:
        where = "any Hub id or URL" if self._shared else "any Hub id or URL, a local folder, or RUN/VARIANT"
        self.fields["model"] = gr.Dropdown(
            [entry.id for entry in catalog.load().models],
            value=DEFAULT_MODEL,
            allow_custom_value=True,
            label="Model",
            info=f"From the catalog, or type {where}. It may be a LoRA adapter.",
        )

    def _section(self, section: str) -> None:
        """Those of its options that have no field yet."""
        with gr.Row(elem_classes="op-fields"):
            for name, option in OPTIONS.items():
                if option.section == section and name not in self.fields and (option.visitors or not self._shared):
                    self.fields[name] = field(name, visible=options.applies(name, "text"))

    def _files(self) -> None:
        with gr.Row():
            for name, option in OPTIONS.items():
                if option.upload:
                    with gr.Column(min_width=220, visible=options.applies(name, "text")) as column:
                        self._columns[name] = column
                        self.uploads[name] = gr.File(label=option.label, file_count=option.upload, height=150)
                        if not self._shared:
                            self.fields[name] = field(name, label=f"{option.label}: or a path on this machine")

    @property
    def changes(self) -> list[Any]:
        """A model's name and a token count once they are typed out, since the Hub is asked about them."""
        whole = {self._more_models, self.token, *(self.fields[name] for name in FINDING_OPTIONS & self.fields.keys())}
        events: list[Any] = []
        for each in self.inputs:
            events += [each.blur, each.submit] if each in whole and isinstance(each, gr.Textbox) else [each.change]
        return events

    def _uploaded(self, values: dict[Any, Any], keep: Keep) -> dict[str, Any]:
        """Each upload as a path."""
        paths = {}
        for name, upload in self.uploads.items():
            if not (value := values[upload]):
                continue
            if name in self.fields and values[self.fields[name]]:
                raise Refused(f"{options.flag(name)} has both an upload and a path; clear one of them.")
            is_several = OPTIONS[name].upload == "multiple"
            paths[name] = keep(list(map(Path, value))) if is_several else value
        return paths

    def wishes(self, values: dict[Any, Any], keep: Keep) -> list[Wish]:
        typed = {name: values[each] for name, each in self.fields.items()}
        uploaded = self._uploaded(values, keep)
        listed, common = matrix.read(Path(values[self._matrix])) if values[self._matrix] else ([], {})
        if values[self._workflow]:
            common["workflow"] = files.read_settings(Path(values[self._workflow]))
        more = list(filter(str.strip, (values[self._more_models] or "").splitlines()))
        matrix.check_count(len(listed) or 1 + len(more))
        if not listed:
            models = [typed["model"] or "", *more]
            return [Wish(typed | {"model": model}, _without(common, uploaded), uploaded) for model in models]
        return [Wish(typed, _without(common | entry, uploaded), uploaded) for entry in listed]

    def layout(self, wishes: list[tuple[Wish, str]]) -> Updates:
        """Show a field or a choice if it bears on any of the models. Each wish comes with its model's task."""
        offered: dict[str, list[str]] = {}
        for wish, task in wishes:
            for name, choices in wish.choices(task).items():
                offered[name] = list(dict.fromkeys([*offered.get(name, []), *choices]))
        settled = frozenset.intersection(*(wish.settled for wish, _ in wishes))
        updates: Updates = {}
        for name, place in self._places.items():
            is_used = any(options.applies(name, task) and name not in wish.settled for wish, task in wishes)
            updates[place] = gr.update(visible=is_used)
        task = "text" if any(task == "text" for _, task in wishes) else "speech"
        notice = _settled_notice(settled)
        return updates | {
            self._more_models: gr.update(visible="model" not in settled),
            self._hint: (notice if "precision" in settled else _hint(offered["precision"], task)) + _hiding(offered),
            self._settled: notice,
        }


def _without(settings: dict[str, Any], uploaded: dict[str, Any]) -> dict[str, Any]:
    """An upload stands for the file that a matrix names, which is on its author's machine."""
    return {name: value for name, value in settings.items() if name not in uploaded}
