"""What the user asks for: frozen, validated, and the only input to a run."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from pipelines import durations
from pipelines.errors import LIST_OPTIONS, Refused

Backend = Literal["cpu", "cuda", "webgpu", "wasm"]
Effort = Literal["quick", "standard", "thorough"]
BACKENDS: tuple[Backend, ...] = get_args(Backend)

# Variants that are not a precision of their own.
FIT, AS_IS, IMPORTED = "fit", "as-is", "imported"
AUTO = "auto"  # The precision that is searched for.

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_PRECISIONS = ("int8", "q4_k_m")
DEFAULT_QUESTIONS = 114  # Enough for a first look within minutes; a sample can be extended afterwards.
DEFAULT_EXAMPLES = 300  # With 272, a build that changes no reply is proven within 2 points.
_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_HUB_URL = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/([^?#]+).*", re.IGNORECASE)


def parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", value.strip().lower())
    if not found or found[2] not in _UNITS:
        raise ValueError(f"'{value}' is not a size; write it like 105MB or 2.5GB")
    return round(float(found[1]) * _UNITS[found[2]])


def clean_model(text: Any) -> Any:
    """A Hub id or path as typed or pasted. A Hub URL keeps its revision and folder as `id/folder@revision`."""
    if not isinstance(text, str):
        return text
    text = text.strip().strip("'\"").strip()
    found = _HUB_URL.fullmatch(text)
    if not found:
        return text
    parts = found[1].strip("/").split("/")
    repo, view = parts[:2], parts[2:]
    if len(view) < 2 or view[0] not in {"tree", "blob", "resolve"}:
        return "/".join(repo)
    folder = view[2:] if view[0] == "tree" else view[2:-1]
    return "/".join(repo + folder) + ("" if view[1] == "main" else f"@{view[1]}")


def _names(value: Any) -> Any:
    """`a, B` or a list of such, without repeats."""
    if value is None:
        return ()
    items: Iterable[Any] = value if isinstance(value, list | tuple) else [value]
    names = (name.strip() for item in items for name in re.split(r"[,;]", str(item)))
    return tuple(dict.fromkeys(name for name in names if name))


def _lowered(value: Any) -> Any:
    return tuple(dict.fromkeys(name.lower() for name in _names(value)))


def _sizes(value: Any) -> Any:
    """One size stays a number, as records have always had it."""
    sizes = tuple(dict.fromkeys(map(parse_size, _names(value)))) if isinstance(value, str | list | tuple) else (value,)
    if any(isinstance(size, int) and size <= 0 for size in sizes):
        raise ValueError("--fit takes sizes greater than 0, such as 105MB")
    return sizes if len(sizes) > 1 else next(iter(sizes), None)


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _path(value: Any) -> Any:
    return None if value is None else str(value).strip().strip("'\"") or None


Names = BeforeValidator(_names)
Lowered = BeforeValidator(_lowered)
Word = BeforeValidator(_word)
PathText = Annotated[str | None, BeforeValidator(_path)]


@dataclass(frozen=True)
class Option:
    """How people meet a field. The parser, the form, the matrix file and the web API are all made from these."""

    section: Literal["build", "measure", "data", "judge", "advanced"]
    label: str  # On the page.
    help: str
    placeholder: str = "N"  # In the command line's help. LIST may be repeated, and a switch has none.
    example: str = ""
    visitors: bool = False  # Whether a visitor to a shared server may set it.
    task: Literal["text", "speech"] | None = None  # The only kind of model that it means anything for.
    path: bool = False  # It names a file or folder on this machine,
    upload: Literal["single", "multiple"] | None = None  # or files from a browser, which any visitor may give.


class RunSpec(BaseModel):
    """The one list of options. Precisions and measurements are named by their presets and stages, not here."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Annotated[str, BeforeValidator(clean_model), Field(min_length=1, max_length=4096)]
    workflow: dict[str, Any] | None = None

    backend: Annotated[
        tuple[Backend, ...],
        Lowered,
        Option("build", "Backends", "where it will run; the default is cpu", "LIST", visitors=True),
    ] = ()
    precision: Annotated[
        tuple[str, ...],
        Lowered,
        Option(
            "build", "Precisions", "each is built for each backend; the default is int8,q4_k_m", "LIST", visitors=True
        ),
    ] = ()
    questions: Annotated[
        int | None,  # None is all of them.
        Field(ge=1),
        Option(
            "build",
            "MMLU questions",
            "more give narrower intervals; MMLU has 14,042",
            "N|all",
            visitors=True,
            task="text",
        ),
    ] = DEFAULT_QUESTIONS
    budget: Annotated[
        float | None,  # Seconds.
        Field(gt=0),
        BeforeValidator(durations.parse),
        Option(
            "build",
            "Time budget",
            "it builds, then goes on measuring until the picks are proven or this is spent",
            "TIME",
            "10m",
            visitors=True,
        ),
    ] = None
    fit: Annotated[
        int | tuple[int, ...] | None,
        BeforeValidator(_sizes),
        Option(
            "build",
            "Also fit a size",
            "adds the best variant of at most this size, or of each of several",
            "LIST",
            "90MB, 105MB",
            visitors=True,
            task="text",
        ),
    ] = None
    context: Annotated[
        int | None,
        Field(ge=512),  # A window of drift.
        Option(
            "build",
            "Context, in tokens",
            "the longest prompt and reply together; a shorter one saves size and memory",
            example="4096",
            visitors=True,
            task="text",
        ),
    ] = None
    base: Annotated[
        str | None,
        Field(max_length=4096),
        BeforeValidator(clean_model),
        Option("build", "Adapter's base", "for a LoRA that names a lost or 4-bit base", "MODEL", visitors=True),
    ] = None

    measure: Annotated[
        tuple[str, ...],
        Lowered,
        Option("measure", "Measure", "the checks always run, even with none", "LIST", visitors=True),
    ] = ("mmlu", "drift", "speed")
    subjects: Annotated[
        tuple[str, ...],
        Lowered,
        Option(
            "measure",
            "Only these subjects",
            "ask questions of these alone",
            "LIST",
            "anatomy, virology",
            visitors=True,
            task="text",
        ),
    ] = ()
    shots: Annotated[
        int,
        Field(ge=0, le=32),
        Option("measure", "Worked examples per prompt", "taken from the dev questions", visitors=True, task="text"),
    ] = 0
    chat_template: Annotated[
        bool,
        Option(
            "measure",
            "Ask through the chat template",
            "some chat models are at chance without it",
            visitors=True,
            task="text",
        ),
    ] = False
    drift_windows: Annotated[
        int,
        Field(ge=1, le=256),
        Option("measure", "Drift windows", "each is 512 tokens of text", visitors=True, task="text"),
    ] = 6
    prompt_lengths: Annotated[
        tuple[Annotated[int, Field(ge=1, le=131072)], ...],
        Names,
        Field(min_length=1),
        Option(
            "measure",
            "Prompt lengths to time",
            "in tokens; the first is the headline",
            "LIST",
            visitors=True,
            task="text",
        ),
    ] = (128, 32, 512)
    max_memory: Annotated[
        int | None,
        Field(gt=0),
        BeforeValidator(parse_size),
        Option(
            "measure",
            "Most memory",
            "a pick must generate within this, at the context if one is set",
            "SIZE",
            "2GB",
            visitors=True,
            task="text",
        ),
    ] = None
    min_speed: Annotated[
        float | None,
        Field(gt=0),
        Option(
            "measure",
            "Least speed, in tokens/s",
            "a pick must decode this fast here, at the context if one is set",
            example="20",
            visitors=True,
            task="text",
        ),
    ] = None
    seed: Annotated[
        int, Field(ge=0, lt=2**32), Option("measure", "Seed", "for the samples and the calibration", visitors=True)
    ] = 0
    tasks: Annotated[
        tuple[str, ...],
        Names,
        Option("measure", "Other lm-eval tasks", "by their names there", "LIST", "arc_easy, gsm8k", task="text"),
    ] = ()
    task_limit: Annotated[
        int, Field(ge=1), Option("measure", "Samples per task", "for other lm-eval tasks", task="text")
    ] = 200
    task_path: Annotated[
        PathText, Option("measure", "Task folder", "lm-eval task files of your own", "PATH", path=True, task="text")
    ] = None

    examples: Annotated[
        PathText,
        Option(
            "data",
            "Examples of your task",
            "conversations or prompts; builds are calibrated on some and judged on the others",
            "PATH",
            task="text",
            path=True,
            upload="single",
        ),
    ] = None
    mmlu: Annotated[
        PathText,
        Option(
            "data",
            "Questions",
            "a copy of MMLU, or your own multiple-choice questions",
            "PATH",
            path=True,
            upload="single",
            task="text",
        ),
    ] = None
    calibration: Annotated[
        PathText,
        Option(
            "data",
            "Calibration text",
            "text or conversations to calibrate on",
            "PATH",
            path=True,
            upload="single",
            task="text",
        ),
    ] = None
    drift_text: Annotated[
        PathText,
        Option(
            "data",
            "Drift text",
            "text or conversations to measure drift on",
            "PATH",
            path=True,
            upload="single",
            task="text",
        ),
    ] = None
    audio: Annotated[
        PathText,
        Option(
            "data",
            "Clips and transcripts",
            "for Whisper: a folder of them",
            "PATH",
            path=True,
            upload="multiple",
            task="speech",
        ),
    ] = None
    columns: Annotated[
        tuple[str, ...],
        Names,
        Option(
            "data",
            "Columns",
            "which column of your table is which, if they were read wrongly",
            "LIST",
            "question=Prompt, answer=Key",
            visitors=True,
        ),
    ] = ()
    example_count: Annotated[
        int | None,
        Field(ge=1),
        Option(
            "data",
            "Examples to ask",
            f"the default is {DEFAULT_EXAMPLES}, or fewer if replies are prose",
            visitors=True,
            task="text",
        ),
    ] = None
    share_examples: Annotated[
        bool,
        Option(
            "data",
            "Share the examples",
            "let HTML reports and exported recipes hold their text",
            visitors=True,
            task="text",
        ),
    ] = False
    clips: Annotated[
        int,
        Field(ge=1),
        Option("build", "Clips to transcribe", "more give narrower intervals", visitors=True, task="speech"),
    ] = 100
    language: Annotated[
        str,
        Word,
        Field(pattern=r"^[a-z]{2,3}$"),
        Option("build", "Language", "that of the clips", "CODE", visitors=True, task="speech"),
    ] = "en"

    max_loss: Annotated[
        float,
        Field(gt=0, le=100),
        Option("judge", "Tolerated loss, in points", "of accuracy or word error rate", "POINTS", visitors=True),
    ] = 2.0
    max_drift: Annotated[
        float,
        Field(gt=0),
        Option(
            "judge",
            "Tolerated drift, in KL",
            "it decides where MMLU can't rank the variants",
            "KL",
            visitors=True,
            task="text",
        ),
    ] = 0.1
    prefer: Annotated[
        Literal["smallest", "fastest"],
        Word,
        Option("judge", "Prefer the", "which to recommend of those within tolerance", "GOAL", visitors=True),
    ] = "smallest"

    effort: Annotated[
        Effort,
        Word,
        Option(
            "advanced", "Calibration effort", "thorough is the published setting", "LEVEL", visitors=True, task="text"
        ),
    ] = "standard"
    passes: Annotated[
        Literal["press", "stock"],
        Word,
        Option("advanced", "Quantization passes", "press is ours, and stock is Olive's own", "KIND", visitors=True),
    ] = "press"
    source: Annotated[
        str | None,
        BeforeValidator(clean_model),
        Option("advanced", "PyTorch source", "the model that an ONNX folder was made from", "MODEL", visitors=True),
    ] = None
    trust_remote_code: Annotated[
        bool, Option("advanced", "Trust remote code", "let the model's repository run its own Python code")
    ] = False
    force: Annotated[bool, Option("advanced", "Start anyway", "even if the estimates say that it won't fit")] = False
    executor: Annotated[
        Literal["local", "ray"], Word, Option("advanced", "Executor", "where the stages run", "KIND")
    ] = "local"
    address: Annotated[str | None, Option("advanced", "Ray address", "the cluster's dashboard", "URL")] = None

    @field_validator("questions", mode="before")
    @classmethod
    def _all_questions(cls, value: Any) -> Any:
        return None if _word(value) == "all" else value

    @field_validator("budget", mode="wrap")
    @classmethod
    def _no_budget(cls, value: Any, read: Callable[[Any], float | None]) -> float | None:
        return None if _word(value) == "none" else read(value)

    @field_validator("measure", mode="before")
    @classmethod
    def _no_measures(cls, value: Any) -> Any:
        return () if _lowered(value) == ("none",) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.executor == "ray") != bool(self.address):
            raise ValueError("--executor ray and --address go together; give both or neither")
        if (self.example_count or self.share_examples) and not self.examples:
            raise ValueError("--example-count and --share-examples are about --examples; give that, or leave them out")
        if self.workflow == {}:
            raise ValueError("the workflow is empty; give one with an input_model and passes")
        if self.workflow and (self.precision or self.fit):
            raise ValueError("an imported workflow sets its own precision; leave out --precision and --fit")
        if AUTO in self.precision and "drift" not in self.measure:
            raise ValueError("auto searches by drift; keep drift in --measure, or take auto out of --precision")
        if (self.max_memory or self.min_speed) and "speed" not in self.measure:
            raise ValueError("--max-memory and --min-speed are judged by the timing; keep speed in --measure")
        return self

    @property
    def sizes(self) -> tuple[int, ...]:
        """To fit, in bytes."""
        return (self.fit,) if isinstance(self.fit, int) else self.fit or ()

    @property
    def asks_questions(self) -> bool:
        return "mmlu" in self.measure or "cloze" in self.measure

    @classmethod
    def parse(cls, **options: Any) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            raise Refused(_explain(error.errors()[0])) from None


def _explain(problem: Any) -> str:
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
        return f"{message[0].upper()}{message[1:]}."
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return f"There is no option called '{name}'; {LIST_OPTIONS} for the names."
    if name == "model":
        return "No model was named; give a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct, or a folder."
    flag, given = f"--{name.replace('_', '-')}", problem["input"]
    if given in (None, "", (), []):
        default = RunSpec.model_fields[name].default
        example = ",".join(map(str, default)) if isinstance(default, tuple) else default
        return f"{flag} is empty; fill it in" + ("." if example in (None, "") else f", such as with {example}.")
    wanted = problem["msg"].removeprefix("Input ").removeprefix("String ")
    if problem["type"] in {"int_parsing", "int_from_float"}:
        wanted = "should be a whole number"
    return f"'{given}' is not a valid value for {flag}; it {wanted[0].lower()}{wanted[1:]}."


OPTIONS = {
    name: part for name, field in RunSpec.model_fields.items() for part in field.metadata if isinstance(part, Option)
}
PATH_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.path)
JUDGING_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.section == "judge")
