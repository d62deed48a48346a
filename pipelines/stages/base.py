"""What every stage is: a frozen value that knows its key, its needs, how to run, and where its result goes."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar, dataclass_transform

from pydantic import BaseModel

from pipelines.digests import fingerprint
from pipelines.record import Record, Result
from pipelines.stages import imports, toolchain
from pipelines.stages.costs import Costs, Needs, Weights

if TYPE_CHECKING:
    from pipelines.runtime.model_folder import ModelFolder

R = TypeVar("R", bound=BaseModel)
ASIDE = {"in_key": False}  # For a field that can't change the result.


class Nothing(BaseModel):
    """The result of a stage that only writes files."""


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False, field_specifiers=(field,))
class _Frozen:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True, kw_only=True, eq=False)(cls)


class Stage(_Frozen, Generic[R]):
    """A field that is a stage is an input. Importing a stage is light; `run` imports the heavy parts."""

    label: str = field(metadata=ASIDE)

    kind: ClassVar[str]  # Begins its key, for people who look into the store.
    result_type: ClassVar[type[BaseModel]] = Nothing
    counts_as: ClassVar[Literal["build", "check"] | None] = None  # In a variant's times.
    alone: ClassVar[bool] = False  # It is a timing, and gets the machine to itself.
    parallel: ClassVar[bool] = True  # It gains from more than one core.
    uses_gpu: ClassVar[bool] = True
    online: ClassVar[bool] = False  # It may ask the Hub.
    local: ClassVar[bool] = False  # It runs on the user's own machine, and is given their token.
    disposable: ClassVar[bool] = False  # Its files only speed up later runs, so cleaning frees them.
    optional: ClassVar[bool] = False  # It is for reference, so its failure fails nothing.

    def estimate(self, costs: Costs) -> Needs:
        raise NotImplementedError

    def run(self, job: "Job") -> R:
        raise NotImplementedError

    def enter(self, found: R, result: Result, record: Record) -> None:
        """Put what it found into the baseline's or a variant's `result`."""

    def enter_failure(self, message: str, record: Record) -> None:
        """For an optional stage."""

    def objection(self, found: R) -> str | None:
        """Why what it found rules the model out."""
        return None

    def verify(self) -> None:
        """Raise `Failed` if something outside the store is no longer what this stage's key says."""

    @property
    def preload(self) -> imports.Imports:
        return imports.NONE

    @property
    def subject(self) -> "ModelStage | None":
        """The model that the result describes, and so does not outlive."""
        return None

    @property
    def side_folders(self) -> dict[str, bool]:
        """Folders of the store that it shares with other stages -> whether they are disposable."""
        return {}

    @property
    def modules(self) -> tuple[str, ...]:
        """Where our code for it starts."""
        return (type(self).__module__,)

    @cached_property
    def key(self) -> str:
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.metadata.get("in_key", True)}
        described = {name: value.key if isinstance(value, Stage) else value for name, value in values.items()}
        return f"{self.kind}-{fingerprint([described, toolchain.of(self.modules)])}"

    @cached_property
    def inputs(self) -> list["Stage[Any]"]:
        return [value for f in fields(self) if isinstance(value := getattr(self, f.name), Stage)]

    def ancestry(self) -> list["Stage[Any]"]:
        """Everything that it is made from, in order, and itself."""
        return [*dict.fromkeys(earlier for stage in self.inputs for earlier in stage.ancestry()), self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stage) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)


class ModelStage(Stage[Nothing]):
    """A stage that writes a model, into the folder `model`."""

    trust_remote_code: bool
    weights: Weights = field(metadata=ASIDE)

    disposable = True  # Unless a run lists it as an artifact.


class OfModel(Stage[R]):
    """A stage that runs a model, and says something about it."""

    model: ModelStage
    place: str  # The hardware and the provider that it will run on.

    @property
    def subject(self) -> ModelStage:
        return self.model

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH if self.model.weights.is_pytorch else imports.ONNX


@dataclass(frozen=True)
class Job:
    """What `run` is given, in its own process."""

    home: Path
    output: Path  # An empty folder, renamed into place if `run` returns.
    scratch: Path  # Deleted afterwards.
    contents: dict[str, str]  # An input's key -> a name for the bytes that it holds.
    token: str | None = field(default=None, repr=False)

    def folder(self, stage: Stage[Any]) -> Path:
        return self.home / stage_path(stage.key)

    def data(self, data_fingerprint: str) -> Path:
        return self.home / data_path(data_fingerprint)

    def model(self, stage: ModelStage) -> Path:
        return self.folder(stage) / "model"

    def open(self, stage: ModelStage) -> "ModelFolder":
        from pipelines.runtime.model_folder import ModelFolder

        return ModelFolder(self.model(stage), self.scratch, stage.trust_remote_code)


def stage_path(key: str) -> str:
    return f"stages/{key}"


def data_path(data_fingerprint: str) -> str:
    return f"inputs/{data_fingerprint}"
