"""A module for each measurement. It is found by being here, and says as `MEASURE` which stages it adds to a run."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pipelines.digests import fingerprint
from pipelines.record import Record, Sample
from pipelines.stages.base import ModelStage, Stage


@dataclass(frozen=True)
class Subject:
    """The baseline or the variant to measure."""

    record: Record
    name: str
    model: ModelStage
    place: str
    baseline: "Subject | None"  # None for the baseline itself.

    @property
    def origin(self) -> "Subject":
        return self.baseline or self

    @property
    def is_for_wasm(self) -> bool:
        return self.name.startswith("wasm-")

    def fields(self, title: str) -> dict[str, Any]:
        """What every stage that runs this model is given."""
        return {"label": f"{title}: {self.name}", "model": self.model, "place": self.place}

    def sizes(self, sample: Sample) -> list[int]:
        return self.record.sizes(sample, self.name if self.baseline else None)

    def protocol(self, data: str, **settings: Any) -> str:
        """Equal for figures that may be compared, in any run and any release."""
        return fingerprint([self.record.data[data].fingerprint, settings])


@dataclass(frozen=True)
class Measure:
    stages: Callable[[Subject], Iterable[Stage[Any]]]
    name: str | None = None  # In --measure. Without one, `stages` itself knows when it is wanted.
    title: str = ""
    task: str = "text"


@functools.cache
def available() -> list[Measure]:
    return [importlib.import_module(f"{__name__}.{module.name}").MEASURE for module in pkgutil.iter_modules(__path__)]


def stages_for(subject: Subject) -> list[Stage[Any]]:
    record = subject.record
    names = {None, *record.spec.measure, *(each.sample for each in record.rounds)}
    asked = [measure for measure in available() if measure.task == record.source.task and measure.name in names]
    return list(dict.fromkeys(stage for measure in asked for stage in measure.stages(subject)))
