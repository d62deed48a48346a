"""The Build tab's fields, and reading them into specs."""

from pathlib import Path
from typing import Any

import gradio as gr

from components.fields import field
from components.view import html
from pipelines.data import files, gather
from pipelines.errors import Refused
from pipelines.models import catalog
from pipelines.plan import matrix, options, presets
from pipelines.report import panels
from pipelines.spec import DEFAULT_MODEL, DEFAULT_PRECISIONS, OPTIONS, RunSpec
from pipelines.store import uploads
from pipelines.store.database import Store

_IN_A_ROW = 3


def offered(model: str | None, backends: list[str]) -> tuple[list[str], str]:
    """The precisions that suit at least one chosen backend, and why the others don't."""
    task = "speech" if "whisper" in (model or "").lower().rpartition("/")[2] else "text"
    reasons = {name: [presets.invalid_pair(b, name, task) for b in backends or ["cpu"]] for name in presets.PRESETS}
    valid = [name for name, against in reasons.items() if not all(against)]
    meanings = panels.bullets(f"{name}: {presets.of(name).description}" for name in valid)
    why = dict.fromkeys(str(against[0]).partition(";")[0] for name, against in reasons.items() if name not in valid)
    return valid, f'<div class="op-hint">{meanings}<p>Not offered:</p>{panels.bullets(why)}</div>'


def _uploaded(given: dict[str, Any], typed: dict[str, Any], store: Store) -> dict[str, Any]:
    """Each upload as a path."""
    for name in typed.keys() & given.keys():
        raise Refused(f"{options.flag(name)} has both an upload and a path; clear one of them.")
    return {
        name: uploads.keep(store, list(map(Path, value))) if OPTIONS[name].upload == "multiple" else value
        for name, value in given.items()
    }


class BuildForm:
    """It has a field for every option that its visitor may set."""

    def __init__(self, *, shared: bool) -> None:
        self._shared = shared
        self.fields: dict[str, Any] = {}  # By the name of the option that each sets.
        self.uploads: dict[str, Any] = {}
        valid, hint = offered(DEFAULT_MODEL, ["cpu"])
        with gr.Row():
            with gr.Column(scale=3), gr.Group():
                self._model()
                self.fields["backend"] = field("backend", value=["cpu"], info="Where it will run.")
                self.fields["precision"] = field(
                    "precision",
                    choices=valid,
                    value=list(DEFAULT_PRECISIONS),
                    info="Tick none to measure an ONNX folder as it is.",
                )
                self._section("build")
            with gr.Column(scale=2):
                self.hint = html(hint)
        with gr.Accordion("Measurements and tolerance", open=False):
            self.fields["measure"] = field("measure", info="The checks always run.")
            self._section("judge")
            self._section("measure")
        with gr.Accordion("Your own questions, text and audio", open=False):
            self._files()
            self._section("data")
            self.read = html()
        with gr.Accordion("Recipes, more models and advanced settings", open=False):
            with gr.Row():
                self.more_models = gr.Textbox(label="More models, one a line", lines=4)
                self.uploads["matrix"] = gr.File(label="Matrix file (YAML)", height=150)
                self.uploads["workflow"] = gr.File(label="Olive workflow to run on the model above", height=150)
            self._section("advanced")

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
        names = [
            name
            for name, option in OPTIONS.items()
            if option.section == section and name not in self.fields and (option.visitors or not self._shared)
        ]
        for start in range(0, len(names), _IN_A_ROW):
            with gr.Row():
                self.fields |= {name: field(name) for name in names[start : start + _IN_A_ROW]}

    def _files(self) -> None:
        with gr.Row():
            for name, option in OPTIONS.items():
                if option.upload:
                    with gr.Column(min_width=220):
                        self.uploads[name] = gr.File(label=option.label, file_count=option.upload, height=150)
                        if not self._shared:
                            self.fields[name] = field(name, label=f"{option.label}: or a path on this machine")

    @property
    def inputs(self) -> set[Any]:
        return {*self.fields.values(), *self.uploads.values(), self.more_models}

    def files(self, values: dict[Any, Any], store: Store) -> tuple[RunSpec, frozenset[str]]:
        """A spec of only what bears on reading the user's files, so that the rest of the form may be unfinished."""
        names = {*gather.OPTIONS.values(), "columns", "chat_template", "shots", "subjects"}
        typed = {name: values[self.fields[name]] for name in names & self.fields.keys() if values[self.fields[name]]}
        given = {name: values[self.uploads[name]] for name in names & self.uploads.keys() if values[self.uploads[name]]}
        return RunSpec.parse(model=DEFAULT_MODEL, **typed | _uploaded(given, typed, store)), frozenset(given)

    def specs(self, values: dict[Any, Any], store: Store) -> tuple[list[RunSpec], frozenset[str]]:
        """The specs, and which of their options are files that came from the browser."""
        typed = {name: values[each] for name, each in self.fields.items() if values[each] not in (None, "")}
        given = {name: values[each] for name, each in self.uploads.items() if values[each]}
        if not typed.get("backend"):
            raise Refused("No backend is ticked; choose at least one.")
        for name in self.fields.keys() & OPTIONS.keys() - typed.keys():
            if default := options.default_text(name):
                raise Refused(f"{options.flag(name)} is empty; fill it in, such as with {default}.")
        matrix_file = Path(given.pop("matrix")) if "matrix" in given else None
        if workflow := given.pop("workflow", None):
            typed |= {"workflow": files.read_settings(Path(workflow)), "backend": [], "precision": [], "fit": None}
        given = _uploaded(given, typed, store)
        models = [typed.pop("model", ""), *filter(str.strip, (values[self.more_models] or "").splitlines())]
        if matrix_file:  # The file is the whole request.
            return matrix.specs([], matrix_file, given), frozenset(given)
        return matrix.specs(models, None, typed | given), frozenset(given)
