"""The Build tab's fields, and reading them into specs."""

import secrets
import shutil
from pathlib import Path
from typing import Any

import gradio as gr

from components.view import html
from pipelines.data import files
from pipelines.errors import Refused
from pipelines.models import catalog
from pipelines.plan import matrix, variants
from pipelines.report import panels
from pipelines.spec import BACKENDS, DEFAULT_MODEL, DEFAULT_PRECISIONS, DEFAULT_QUESTIONS, EFFORTS, PRECISIONS, RunSpec

_MEASURES = [
    ("MMLU or word error rate", "mmlu"),
    ("Drift", "drift"),
    ("Speed", "speed"),
    ("Repetition check", "repetition"),
    ("PyTorch reference rows", "pytorch"),
]


def offered(model: str | None, backends: list[str]) -> tuple[list[str], str]:
    """The precisions that suit at least one chosen backend, and why the other pairs don't."""
    task = "speech" if "whisper" in (model or "").lower().rpartition("/")[2] else "text"
    reasons = {(b, p): variants.invalid_pair(b, p, task) for b in backends or ["cpu"] for p in PRECISIONS}
    valid: list[str] = [
        name for name in PRECISIONS if any(p == name and not reason for (_, p), reason in reasons.items())
    ]
    meanings = panels.bullets(f"{name}: {variants.DESCRIPTIONS[name]}" for name in valid)
    why = dict.fromkeys(reason.partition(";")[0] for reason in reasons.values() if reason)
    return valid, f'<div class="op-hint">{meanings}<p>Not offered:</p>{panels.bullets(why)}</div>'


class BuildForm:
    def __init__(self, *, shared: bool) -> None:
        self._shared = shared
        self.fields: dict[str, Any] = {}  # By the name of the option that each sets.
        self.uploads: dict[str, Any] = {}
        add = self.fields.setdefault
        valid, hint = offered(DEFAULT_MODEL, ["cpu"])
        where = "any Hub id or URL" + ("" if shared else ", a local folder, or RUN/VARIANT")
        models = [entry.id for entry in catalog.load().models]
        with gr.Row():
            with gr.Column(scale=3), gr.Group():
                add(
                    "model",
                    gr.Dropdown(
                        models,
                        value=DEFAULT_MODEL,
                        allow_custom_value=True,
                        label="Model",
                        info=f"From the catalog, or type {where}.",
                    ),
                )
                add(
                    "backend",
                    gr.CheckboxGroup(list(BACKENDS), value=["cpu"], label="Backends", info="Where it will run."),
                )
                add(
                    "precision",
                    gr.CheckboxGroup(
                        valid,
                        value=list(DEFAULT_PRECISIONS),
                        label="Precisions",
                        info="Tick none to measure an ONNX folder as it is.",
                    ),
                )
                with gr.Row():
                    add(
                        "questions",
                        gr.Number(
                            DEFAULT_QUESTIONS,
                            precision=0,
                            label="MMLU questions",
                            info="More give narrower intervals; MMLU has 14,042.",
                        ),
                    )
                    add(
                        "fit",
                        gr.Textbox(
                            label="Also fit a size",
                            placeholder="105MB",
                            max_lines=1,
                            info="Adds the best variant of at most this size.",
                        ),
                    )
            with gr.Column(scale=2):
                self.hint = html(hint)
        with gr.Accordion("Measurements and tolerance", open=False):
            self._measuring()
        with gr.Accordion("Your own questions, text and audio", open=False):
            self._data()
        with gr.Accordion("Recipes, more models and advanced settings", open=False):
            self._advanced()

    def _measuring(self) -> None:
        add, defaults = self.fields.setdefault, RunSpec(model=DEFAULT_MODEL)
        add(
            "measure",
            gr.CheckboxGroup(_MEASURES, value=list(defaults.measure), label="Measure", info="The checks always run."),
        )
        with gr.Row():
            add("max_loss", gr.Number(defaults.max_loss, step=0.5, label="Tolerated loss, points"))
            add("max_drift", gr.Number(defaults.max_drift, step=0.01, label="Tolerated drift, KL"))
            add("prefer", gr.Radio(["smallest", "fastest"], value=defaults.prefer, label="Recommend the"))
        with gr.Row():
            add("shots", gr.Number(0, precision=0, label="Worked examples per prompt"))
            add("subjects", gr.Textbox(label="Only these subjects", placeholder="anatomy, virology", max_lines=1))
            add(
                "tasks",
                gr.Textbox(
                    label="Other lm-eval tasks", placeholder="arc_easy, gsm8k", max_lines=1, visible=not self._shared
                ),
            )
            add("chat_template", gr.Checkbox(label="Ask through the chat template"))

    def _data(self) -> None:
        labels = {
            "mmlu": "Questions",
            "calibration": "Calibration text",
            "drift_text": "Drift text",
            "audio": "Clips and transcripts",
        }
        with gr.Row():
            for name, label in labels.items():
                with gr.Column(min_width=220):
                    self.uploads[name] = gr.File(
                        label=label, file_count="multiple" if name == "audio" else "single", height=150
                    )
                    self.fields[name] = gr.Textbox(
                        label=f"{label}: or a path on this machine", max_lines=1, visible=not self._shared
                    )

    def _advanced(self) -> None:
        add = self.fields.setdefault
        with gr.Row():
            add(
                "effort",
                gr.Radio(
                    list(EFFORTS),
                    value="standard",
                    label="Calibration effort",
                    info="Thorough is the published setting.",
                ),
            )
            add(
                "passes",
                gr.Radio(
                    [("Olive Press", "press"), ("Olive's stock", "stock")], value="press", label="Quantization passes"
                ),
            )
            add("source", gr.Textbox(label="PyTorch source of an ONNX model", max_lines=1))
        with gr.Row():
            self.more_models = gr.Textbox(label="More models, one a line", lines=4)
            self.uploads["matrix"] = gr.File(label="Matrix file (YAML)", height=150)
            self.uploads["workflow"] = gr.File(label="Olive workflow to run on the model above", height=150)
        with gr.Row(visible=not self._shared):
            add("trust_remote_code", gr.Checkbox(label="Run the model repository's own Python code"))
            add("force", gr.Checkbox(label="Start even if the estimates say it won't fit"))

    @property
    def inputs(self) -> set[Any]:
        return {*self.fields.values(), *self.uploads.values(), self.more_models}

    def specs(self, values: dict[Any, Any], uploads_folder: Path) -> tuple[list[RunSpec], frozenset[str]]:
        """The specs, and which of their options are files that came from the browser."""
        options = {name: values[field] for name, field in self.fields.items() if values[field] not in (None, "")}
        given = {name: values[field] for name, field in self.uploads.items() if values[field]}
        if not options["backend"]:
            raise Refused("No backend is ticked; choose at least one.")
        matrix_file = Path(given.pop("matrix")) if "matrix" in given else None
        if workflow := given.pop("workflow", None):
            options |= {"workflow": files.read_settings(Path(workflow)), "backend": [], "precision": [], "fit": None}
        if "audio" in given:
            folder = uploads_folder / secrets.token_hex(8) / "uploaded clips"
            folder.mkdir(parents=True)
            for file in map(Path, given["audio"]):
                shutil.copyfile(file, folder / file.name)
            given["audio"] = folder
        models = [options.pop("model", ""), *filter(str.strip, (values[self.more_models] or "").splitlines())]
        if matrix_file:  # The file is the whole request.
            return matrix.specs([], matrix_file, given), frozenset(given)
        return matrix.specs(models, None, options | given), frozenset(given)
