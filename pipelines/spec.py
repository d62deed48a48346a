"""What the user asks for: frozen, validated, and the only input to a run."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from pipelines.errors import Refused

Backend = Literal["cpu", "cuda", "webgpu"]
Precision = Literal["fp32", "fp16", "bf16", "int8", "int4", "int4-rtn", "q4_k_m", "nf4"]
Measure = Literal["mmlu", "drift", "speed", "repetition", "pytorch"]
Effort = Literal["quick", "standard", "thorough"]
BACKENDS: tuple[Backend, ...] = get_args(Backend)
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
MEASURES: tuple[Measure, ...] = get_args(Measure)
EFFORTS: tuple[Effort, ...] = get_args(Effort)

# Variants that are not a precision of their own.
FIT, AS_IS, IMPORTED = "fit", "as-is", "imported"

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_PRECISIONS: tuple[Precision, ...] = ("int8", "q4_k_m")
DEFAULT_QUESTIONS = 114  # Enough for a first look within minutes; a sample can be extended afterwards.
_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_HUB_URL = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/([^?#]+).*", re.IGNORECASE)


def parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", value.strip().lower())
    unit = found and (found[2] + "b" if found[2] in {"k", "m", "g"} else found[2])
    if not found or unit not in _UNITS:
        raise ValueError(f"'{value}' is not a size; write it like 105MB or 2.5GB")
    return round(float(found[1]) * _UNITS[unit])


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


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _path(value: Any) -> Any:
    return None if value is None else str(value).strip().strip("'\"") or None


Names = BeforeValidator(_names)
Lowered = BeforeValidator(_lowered)
Word = BeforeValidator(_word)
PathText = Annotated[str | None, BeforeValidator(_path)]


class Variant(BaseModel):
    model_config = ConfigDict(frozen=True)

    backend: Backend
    precision: str

    @property
    def name(self) -> str:
        return f"{self.backend}-{self.precision}"


class RunSpec(BaseModel):
    """Field names are the command line's options, and the keys of a matrix file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Annotated[str, BeforeValidator(clean_model), Field(min_length=1, max_length=4096)]
    source: Annotated[str | None, BeforeValidator(clean_model)] = None
    backend: Annotated[tuple[Backend, ...], Lowered] = ()
    precision: Annotated[tuple[Precision, ...], Lowered] = ()
    fit: Annotated[int | None, Field(gt=0), BeforeValidator(parse_size)] = None
    effort: Annotated[Effort, Word] = "standard"
    passes: Annotated[Literal["press", "stock"], Word] = "press"
    workflow: dict[str, Any] | None = None
    calibration: PathText = None

    measure: Annotated[tuple[Measure, ...], Lowered] = ("mmlu", "drift", "speed")
    mmlu: PathText = None
    subjects: Annotated[tuple[str, ...], Lowered] = ()
    questions: Annotated[int | None, Field(ge=1)] = DEFAULT_QUESTIONS  # None is all of them.
    shots: Annotated[int, Field(ge=0, le=32)] = 0
    chat_template: bool = False
    tasks: Annotated[tuple[str, ...], Names] = ()
    task_path: PathText = None
    task_limit: Annotated[int, Field(ge=1)] = 200
    drift_text: PathText = None
    drift_windows: Annotated[int, Field(ge=1, le=256)] = 6
    prompt_lengths: Annotated[tuple[Annotated[int, Field(ge=1, le=131072)], ...], Names, Field(min_length=1)] = (
        128,
        32,
        512,
    )
    audio: PathText = None
    clips: Annotated[int, Field(ge=1)] = 100
    language: Annotated[str, Word, Field(pattern=r"^[a-z]{2,3}$")] = "en"

    max_loss: Annotated[float, Field(gt=0, le=100)] = 2.0
    max_drift: Annotated[float, Field(gt=0)] = 0.1
    prefer: Annotated[Literal["smallest", "fastest"], Word] = "smallest"

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    trust_remote_code: bool = False
    force: bool = False
    executor: Annotated[Literal["local", "ray"], Word] = "local"
    address: str | None = None

    @field_validator("questions", mode="before")
    @classmethod
    def _all_questions(cls, value: Any) -> Any:
        return None if _word(value) == "all" else value

    @field_validator("measure", mode="before")
    @classmethod
    def _no_measures(cls, value: Any) -> Any:
        return () if _lowered(value) == ("none",) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.executor == "ray") != bool(self.address):
            raise ValueError("--executor ray and --address go together; give both or neither")
        if self.workflow and (self.precision or self.fit):
            raise ValueError("an imported workflow sets its own precision; leave out --precision and --fit")
        return self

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
        return f"There is no option called '{name}'; see `olive-press run --help` for the names."
    if name == "model":
        return "No model was named; give a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct, or a folder."
    return f"'{problem['input']}' is not a valid {name.replace('_', '-')} value: {problem['msg'].lower()}."
