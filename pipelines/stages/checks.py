"""Proving a model: what the source does with a probe, and whether an export or an artifact does the same."""

from dataclasses import field
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from pipelines.record import Check, Inventory, KnownReply, Record, Result
from pipelines.stages import imports
from pipelines.stages.base import ASIDE, Job, Nothing, OfModel, Stage
from pipelines.stages.costs import ONNX_BYTES, PROBE_TOKENS, Costs, Needs


def _checks_for(speech: bool) -> ModuleType:
    if speech:
        from pipelines.measure import speech_checks

        return speech_checks
    from pipelines.measure import checks

    return checks


class Checked(BaseModel):
    checks: list[Check]


class CheckedArtifact(Checked):
    inventory: Inventory
    ran_on: str
    known_reply: KnownReply | None = None


def first_failure(found: Checked) -> str | None:
    failed = next((check for check in found.checks if not check.passed), None)
    return f"It failed the check '{failed.name}': {failed.detail}." if failed else None


class Probe(OfModel[Nothing]):
    speech: bool
    proof: Stage[Any] | None = field(default=None, metadata=ASIDE)  # It tells a fault in the source better.

    kind = "reference"
    counts_as = "check"
    disposable = True

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH  # For the tokenizer, whatever the model is.

    def estimate(self, costs: Costs) -> Needs:
        weights = self.model.weights
        memory = costs.loaded_bytes(weights, lean=True) + 2 * costs.logits_bytes
        return Needs(memory, costs.logits_bytes, costs.opening_s(weights) + costs.compute_s(PROBE_TOKENS))

    def run(self, job: Job) -> Nothing:
        from pipelines.measure import reference

        save = _checks_for(speech=True).reference if self.speech else reference.text
        save(job.open(self.model), job.output)
        return Nothing()


class CheckExport(OfModel[Checked]):
    """An export must be the checkpoint that it was made from. Whatever it is for, this runs it on the CPU."""

    probe: Probe

    kind = "export_check"
    result_type = Checked
    counts_as = "check"
    uses_gpu = False

    def estimate(self, costs: Costs) -> Needs:
        weights = self.model.weights
        segment = min(weights.wide_bytes, max(1 << 30, 8 * costs.table))
        loaded = costs.loaded_bytes(weights) if self.probe.speech else ONNX_BYTES + segment
        return Needs(loaded + 4 * costs.logits_bytes, 0, costs.opening_s(weights) + costs.compute_s(PROBE_TOKENS))

    def run(self, job: Job) -> Checked:
        return Checked(checks=[_checks_for(self.probe.speech).export(job.open(self.model), job.folder(self.probe))])

    def enter(self, found: Checked, result: Result, record: Record) -> None:
        result.checks += found.checks


class CheckOnItsOwn(OfModel[Checked]):
    """An ONNX folder without its PyTorch source is the baseline, so nothing can be compared with it."""

    probe: Probe

    kind = "own_check"
    result_type = Checked
    counts_as = "check"

    def estimate(self, costs: Costs) -> Needs:
        weights = self.model.weights
        seconds = costs.opening_s(weights) + costs.compute_s(PROBE_TOKENS)
        return Needs(costs.loaded_bytes(weights) + 5 * costs.logits_bytes, 0, seconds)

    def run(self, job: Job) -> Checked:
        return Checked(checks=_checks_for(self.probe.speech).on_its_own(job.open(self.model), job.folder(self.probe)))

    def objection(self, found: Checked) -> str | None:
        return first_failure(found)

    def enter(self, found: Checked, result: Result, record: Record) -> None:
        result.checks += found.checks


class CheckArtifact(OfModel[CheckedArtifact]):
    probe: Probe
    proof: CheckExport | CheckOnItsOwn | None
    most_bytes: int | None

    kind = "check"
    result_type = CheckedArtifact
    counts_as = "check"

    def estimate(self, costs: Costs) -> Needs:
        weights = self.model.weights
        seconds = 2 * costs.opening_s(weights) + costs.compute_s(1.4 * PROBE_TOKENS)
        return Needs(costs.loaded_bytes(weights) + 5 * costs.logits_bytes, 0, seconds)

    def run(self, job: Job) -> CheckedArtifact:
        inventory, ran_on, checks, reply = _checks_for(self.probe.speech).artifact(
            job.open(self.model), job.folder(self.probe), has_source=self.model != self.probe.model
        )
        if self.most_bytes:
            detail = f"{inventory.size_bytes:,} of {self.most_bytes:,} bytes"
            checks.append(Check(name="fits the size", passed=inventory.size_bytes <= self.most_bytes, detail=detail))
        return CheckedArtifact(checks=checks, inventory=inventory, ran_on=ran_on, known_reply=reply)

    def objection(self, found: CheckedArtifact) -> str | None:
        return first_failure(found)

    def enter(self, found: CheckedArtifact, result: Result, record: Record) -> None:
        result.checks += found.checks
        result.notes += [check.detail for check in found.checks if check.caution]
        result.ran_on, result.known_reply = found.ran_on, found.known_reply
        for name, value in found.inventory:
            setattr(result, name, value)
