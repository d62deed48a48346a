"""The trial that a family outside the catalog must pass before its weights are fetched."""

import json
import shutil
from dataclasses import field
from typing import Any

from pydantic import BaseModel

from pipelines.errors import LIST_FAMILIES, Failed
from pipelines.record import Record, Result
from pipelines.stages import imports
from pipelines.stages.base import ASIDE, Job, ModelStage, Stage
from pipelines.stages.costs import OLIVE_BYTES, Costs, Needs


class Tried(BaseModel):
    passed: bool  # Or else no copy could be made, and only the real model's checks can tell.
    detail: str


class Trial(Stage[Tried]):
    code: ModelStage  # The source's config.json, and any Python files of its own that may be run.
    config: dict[str, Any]
    exporter: str
    precision: str
    provider: str
    name: str = field(metadata=ASIDE)

    kind = "trial"
    result_type = Tried
    counts_as = "check"
    parallel = uses_gpu = False

    @property
    def preload(self) -> imports.Imports:
        return imports.OLIVE

    def estimate(self, costs: Costs) -> Needs:
        return Needs(OLIVE_BYTES + 1.5e9, 1e9, 10)

    def run(self, job: Job) -> Tried:
        from pipelines.measure import trial

        folder = shutil.copytree(job.model(self.code), job.scratch / "real")
        (folder / "config.json").write_text(json.dumps(self.config), encoding="utf-8")
        export = trial.Export(self.exporter, self.precision, self.provider)
        found = trial.run(folder, export, job.scratch, trust_remote_code=self.code.trust_remote_code)
        if found.outcome == "failed":
            raise Failed(
                f"{self.name} is of an untested family ({self.config['model_type']}), and in a shrunken copy with "
                f"random weights {found.detail}. Its weights were not fetched; choose a family that "
                f"{LIST_FAMILIES} lists."
            )
        return Tried(passed=found.outcome == "passed", detail=found.detail)

    def enter(self, found: Tried, result: Result, record: Record) -> None:
        if found.passed:
            result.notes.append(f"a shrunken copy with random weights passed its trial ({found.detail}).")
        else:
            result.notes.append(f"no shrunken copy was tried, since {found.detail}.")
