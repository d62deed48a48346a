"""From fetched files to a plain checkpoint that is known to be sound."""

from dataclasses import field
from typing import Any

from pydantic import BaseModel

from pipelines.errors import Failed
from pipelines.record import Record, Result, Source
from pipelines.stages import imports
from pipelines.stages.base import ASIDE, Job, ModelStage, Nothing, Stage
from pipelines.stages.costs import TORCH_BYTES, Costs, Needs

_DISK_BYTES_PER_S = 400e6
_FP16_LARGEST = 65504.0
_EXAMINED = "examined.json"


class _Rewrite(ModelStage):
    source: Source = field(metadata=ASIDE)
    files: ModelStage
    reading: tuple[dict[str, Any], tuple[str, ...]]  # The source's config and mends.

    counts_as = "build"
    uses_gpu = False

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH


class Mend(_Rewrite):
    kind = "mend"
    parallel = False

    def estimate(self, costs: Costs) -> Needs:
        size = self.source.weight_bytes if "tensors" in self.source.mends else 0
        return Needs(TORCH_BYTES + 4 * costs.table, size, 1 + size / _DISK_BYTES_PER_S)

    def run(self, job: Job) -> Nothing:
        from pipelines.models import mend

        mend.mend(self.source, job.model(self.files), job.output / "model", trust_remote_code=self.trust_remote_code)
        return Nothing()


class Merge(_Rewrite):
    base: ModelStage

    kind = "merge"

    def estimate(self, costs: Costs) -> Needs:
        size = self.weights.size_bytes
        memory = TORCH_BYTES + self.base.weights.size_bytes + 2 * sum(self.source.files.values()) + 8 * costs.table
        return Needs(memory, size, 3 + size / _DISK_BYTES_PER_S)

    def run(self, job: Job) -> Nothing:
        from pipelines.models import merge

        folders = job.model(self.base), job.model(self.files), job.output / "model"
        merge.merge(self.source, *folders, trust_remote_code=self.trust_remote_code)
        return Nothing()


class Examined(BaseModel):
    unused: list[str]
    largest_tensor: str
    largest_weight: float


class Examine(Stage[Examined]):
    """Nothing is exported from a checkpoint before this has passed, so that its faults aren't blamed on a build."""

    model: ModelStage
    name: str = field(metadata=ASIDE)
    speech: bool

    kind = "examine"
    result_type = Examined
    counts_as = "check"
    parallel = uses_gpu = False

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH

    def estimate(self, costs: Costs) -> Needs:
        size = self.model.weights.size_bytes
        return Needs(costs.loaded_bytes(self.model.weights, lean=True), 0, 0.5 + size / _DISK_BYTES_PER_S / 2)

    def run(self, job: Job) -> Examined:
        from pipelines.models import soundness

        folder, remote = job.model(self.model), self.model.trust_remote_code
        tensor, weight = soundness.largest_weight(folder, self.name)
        unused = soundness.unused_tensors(folder, self.name, speech=self.speech, trust_remote_code=remote)
        found = Examined(unused=unused, largest_tensor=tensor, largest_weight=weight)
        (job.output / _EXAMINED).write_text(found.model_dump_json(), encoding="utf-8")
        return found

    def enter(self, found: Examined, result: Result, record: Record) -> None:
        if found.unused:
            names = ", ".join(found.unused[:3]) + (f" and {len(found.unused) - 3} more" if found.unused[3:] else "")
            result.notes.append(f"the model has no use for {names} in {self.name}, so no build has that either.")


class FitsFp16(Stage[Nothing]):
    examined: Examine

    kind = "fp16_range"
    parallel = uses_gpu = False

    def estimate(self, costs: Costs) -> Needs:
        return Needs(50e6, 0, 0.1)

    def run(self, job: Job) -> Nothing:
        found = Examined.model_validate_json((job.folder(self.examined) / _EXAMINED).read_bytes())
        if found.largest_weight > _FP16_LARGEST:
            raise Failed(
                f"{found.largest_tensor} holds a weight of {found.largest_weight:.3g}, and fp16 ends at "
                f"{_FP16_LARGEST:.0f}. The source is sound, but no build that computes in fp16 can hold it; "
                "choose bf16, or the cpu backend."
            )
        return Nothing()
