"""What a visitor to a shared server may ask for."""

import math
import os
from dataclasses import dataclass, fields
from typing import Self

from pipelines.errors import Refused
from pipelines.plan import options
from pipelines.record import Record
from pipelines.report import format
from pipelines.service import sizing
from pipelines.spec import OPTIONS, RunSpec, parse_size
from pipelines.stages.costs import total
from pipelines.store import cleaning
from pipelines.store.database import Store

# A model is only looked for on the Hub, and a workflow is screened pass by pass. The rest is open by its own say.
_OPEN = frozenset({"model", "workflow", *(name for name, option in OPTIONS.items() if option.visitors)})
_UPLOADS = frozenset(name for name, option in OPTIONS.items() if option.upload)


@dataclass(frozen=True)
class Limits:
    """Each is set by OLIVE_PRESS_<NAME>."""

    max_model: int = 4_000_000_000
    max_queued: int = 2
    max_disk: int = 40_000_000_000
    max_minutes: int = 240

    @classmethod
    def from_environment(cls) -> Self:
        found = {}
        for name in (field.name for field in fields(cls)):
            if value := os.environ.get(variable := f"OLIVE_PRESS_{name.upper()}"):
                try:
                    found[name] = parse_size(value)
                except ValueError as error:
                    raise Refused(f"{variable}: {error}.") from None
        return cls(**found)

    @staticmethod
    def check_spec(spec: RunSpec, uploaded: frozenset[str] = frozenset()) -> None:
        """`uploaded` names the options whose files came from the visitor's browser."""
        allowed = _OPEN | (uploaded & _UPLOADS)
        for name, value in spec:
            if name not in allowed and value != type(spec).model_fields[name].default:
                what = "A server path for " if name in _UPLOADS else ""
                raise Refused(
                    f"{what}{options.flag(name)} is turned off on this shared server; "
                    "leave it out, or run Olive Press yourself."
                )

    def check_queue(self, store: Store, owner: str, more: int) -> None:
        if sum(summary.owner == owner for summary in store.active()) + more > self.max_queued:
            raise Refused(
                f"This server takes {self.max_queued} waiting or running runs per person; let one finish, or cancel it."
            )

    def check_budget(self, budget_s: float | None) -> None:
        if budget_s and budget_s > 60 * self.max_minutes:
            raise Refused(f"A run may take {self.max_minutes} minutes on this server; set a shorter --budget.")

    def check_size(self, store: Store, record: Record, estimate: list[sizing.Line]) -> None:
        needs = total(line.needs for line in estimate)
        sources = filter(None, (record.source, record.original))
        size = max(sum(sum(part.files.values()) for part in source.parts) for source in sources)
        if size > self.max_model:
            most, has = format.sizes_apart(self.max_model, size)
            raise Refused(f"This server takes models up to {most} and that one has {has}; choose a smaller one.")
        self.check_budget(record.spec.budget)
        if needs.seconds > 60 * self.max_minutes:
            raise Refused(
                f"This would take about {math.ceil(needs.seconds / 60)} minutes and the limit is {self.max_minutes}; "
                "ask for less."
            )
        waiting = [sizing.estimate(store, store.load(summary.id)) for summary in store.active()]
        room = self.max_disk - needs.disk_bytes - sum(line.needs.disk_bytes for lines in waiting for line in lines)
        if cleaning.size_of(store.home) > room:
            cleaning.clean(store)
        if cleaning.size_of(store.home) > room:
            raise Refused(
                f"This server's {self.max_disk / 1e9:g} GB of disk can't hold that; "
                "delete one of your runs, or choose fewer variants."
            )
