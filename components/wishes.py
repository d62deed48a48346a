"""A filled-in form as specs. The fields that are shown and the options that are sent are both decided here."""

from dataclasses import dataclass
from typing import Any

from pipelines.errors import Refused
from pipelines.models import catalog
from pipelines.plan import options, presets
from pipelines.record import Source
from pipelines.service.runs import FINDING_OPTIONS
from pipelines.spec import BACKENDS, RunSpec

_SET_BY_A_WORKFLOW = frozenset({"backend", "precision", "fit", "passes"})
_SPEECH_MEASURES = ("mmlu",)  # Which stands for the word error rate, and is timed as it goes.


@dataclass(frozen=True)
class Wish:
    """What is asked for one model."""

    typed: dict[str, Any]  # Every field's value, empty ones too.
    from_files: dict[str, Any]  # What a matrix file or a workflow sets. Those fields are hidden.
    uploaded: dict[str, Any]

    @property
    def settled(self) -> frozenset[str]:
        return frozenset(self.from_files) | (_SET_BY_A_WORKFLOW if "workflow" in self.from_files else frozenset())

    def _options(self, task: str) -> dict[str, Any]:
        """An empty field is passed on, to be refused, unless it is empty by default."""
        shown = {name: value for name, value in self.typed.items() if name not in self.settled} | self.uploaded
        return {
            name: value
            for name, value in shown.items()
            if options.applies(name, task) and (value not in (None, "") or options.default_text(name))
        }

    def only(self, names: frozenset[str], task: str = "text") -> RunSpec:
        """A spec of just these options, so that the rest of the form may be unfinished."""
        given = self._options(task) | self.from_files
        return RunSpec.parse(**{"model": "any"} | {name: given[name] for name in names & given.keys()})

    @property
    def finding(self) -> RunSpec:
        return self.only(FINDING_OPTIONS)

    @property
    def likely_task(self) -> str:
        """For a model whose config can't be read."""
        known = catalog.load()
        entry = known.entry(str((self.typed | self.from_files).get("model")))
        return known.families[entry.family].task if entry else "text"

    def _backends(self) -> tuple[str, ...]:
        backends = (self.typed | self.from_files)["backend"]
        return RunSpec.parse(model="any", backend=backends).backend

    def choices(self, task: str) -> dict[str, list[str]]:
        """Those of each list's choices that are offered. The others keep their ticks, unseen and unsent."""
        backends = self._backends() or BACKENDS
        precisions = [
            name for name in options.choices("precision") if set(presets.backends_for(name, task)) & set(backends)
        ]
        measures = _SPEECH_MEASURES if task == "speech" else options.choices("measure")
        return {"precision": precisions, "measure": list(measures)}

    def options_for(self, source: Source) -> dict[str, Any]:
        given = self._options(source.task)
        for name, offered in self.choices(source.task).items():
            if name in given:
                given[name] = [choice for choice in offered if choice in given[name]]
        if given.get("backend") == []:
            raise Refused("No backend is ticked; choose at least one.")
        given |= self.from_files
        if given.get("precision") == [] and not given.get("fit") and source.format != "onnx":
            raise Refused("No precision is ticked; choose at least one.")
        return given
