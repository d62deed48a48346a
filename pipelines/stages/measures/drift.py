"""Drift from the baseline's next-token distribution."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any

from pipelines.digests import fingerprint
from pipelines.record import Drift, Lengths, Record, Result
from pipelines.stages import imports
from pipelines.stages.base import ASIDE, Job, OfModel, Stage
from pipelines.stages.costs import Costs, Needs
from pipelines.stages.measures import Measure, Subject

_WINDOW_COST = 600  # In tokens: 512, and the head for half of them.


class DriftReference(OfModel[Drift]):
    text: str  # The text's fingerprint,
    source: str  # and its name.
    windows: int
    context: int | None  # The variants', where it is shorter than the baseline's.
    protocol: str
    lengths: Lengths | None = field(metadata=ASIDE)  # Where the text is conversations.

    kind = "drift_reference"
    result_type = Drift
    disposable = True

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH  # For the tokenizer, whatever the model is.

    @property
    def tokens_read(self) -> float:
        if not self.lengths:
            return _WINDOW_COST * self.windows
        prompt, reply = self.lengths.tokens
        reply = min(max(reply, 8), 96) if reply else 48
        return 256 * self.windows / reply * (prompt + reply)

    def estimate(self, costs: Costs) -> Needs:
        weights = self.model.weights
        memory = costs.loaded_bytes(weights, lean=not self.lengths) + 4 * costs.logits_bytes
        seconds = costs.opening_s(weights) + costs.compute_s(self.tokens_read)
        if self.lengths and not self.lengths.reply:
            seconds += costs.decode_s(weights, 256 * self.windows)
        return Needs(memory, self.windows * costs.logits_bytes / 2, seconds)

    def run(self, job: Job) -> Drift:
        from pipelines.measure import drift

        text = job.data(self.text).read_text(encoding="utf-8")
        figures = drift.reference(job.open(self.model), text, self.windows, job.output, self.context)
        return Drift(**figures, source=self.source, protocol=self.protocol)

    def enter(self, found: Drift, result: Result, record: Record) -> None:
        result.drift = found


class MeasureDrift(OfModel[Drift]):
    reference: DriftReference

    kind = "drift"
    result_type = Drift

    def estimate(self, costs: Costs) -> Needs:
        weights = self.model.weights
        seconds = costs.opening_s(weights) + costs.compute_s(self.reference.tokens_read)
        return Needs(costs.loaded_bytes(weights) + 6 * costs.logits_bytes, 0, seconds)

    def run(self, job: Job) -> Drift:
        from pipelines.measure import drift

        figures = drift.against(job.open(self.model), job.folder(self.reference))
        return Drift(**figures, source=self.reference.source, protocol=self.reference.protocol)

    def enter(self, found: Drift, result: Result, record: Record) -> None:
        result.drift = found


def reference_for(subject: Subject, role: str, windows: int) -> DriftReference:
    record, data = subject.record, subject.record.data[role]
    revisions = [part.revision for part in (record.original or record.source).parts]
    context = record.spec.context if data.lengths else None  # A text's windows fit any context.
    settings = {"windows": windows} | ({"context": context} if context else {})
    return DriftReference(
        **subject.origin.fields("Drift" if role == "drift" else "Drift for the search"),
        text=data.fingerprint,
        source=data.name,
        windows=windows,
        context=context,
        lengths=data.lengths,
        protocol=fingerprint([subject.protocol(role, **settings), *revisions]),
    )


def _stages(subject: Subject) -> Iterator[Stage[Any]]:
    reference = reference_for(subject, "drift", subject.sizes("drift")[-1])
    yield MeasureDrift(**subject.fields("Drift"), reference=reference) if subject.baseline else reference


MEASURE = Measure(_stages, "drift", "Drift")
