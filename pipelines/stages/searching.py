"""What a search for a size learns from each build: the curve that calibration predicts, and a point on the real one."""

import json
from dataclasses import field

from pydantic import BaseModel

from pipelines.passes import CURVE_FILE
from pipelines.record import Drift, Record, Result, Tried
from pipelines.stages.base import ASIDE, Job, ModelStage, Stage
from pipelines.stages.costs import Costs, Needs
from pipelines.stages.measures import Subject
from pipelines.stages.measures.drift import MeasureDrift, reference_for

_FEWEST_WINDOWS = 4


class Curve(BaseModel):
    points: list[tuple[int, float]]


class ReadCurve(Stage[Curve]):
    """It outlives the build, whose folder may be cleaned away."""

    build: ModelStage
    added_bytes: int  # By the passes after the one that fits.

    kind = "curve"
    result_type = Curve
    parallel = uses_gpu = False

    def estimate(self, costs: Costs) -> Needs:
        return Needs(1e8, 0, 0.1)

    def run(self, job: Job) -> Curve:
        points = json.loads((job.folder(self.build) / CURVE_FILE).read_text())
        return Curve(points=[(size + self.added_bytes, kl) for size, kl in points])

    def enter(self, found: Curve, result: Result, record: Record) -> None:
        result.curve = found.points


class TrySize(MeasureDrift):
    fit_bytes: int = field(metadata=ASIDE)

    kind = "search_drift"

    def run(self, job: Job) -> Drift:
        from pipelines.measure import drift

        figures = drift.against(job.open(self.model), job.folder(self.reference))
        return Drift(**figures, source=self.reference.source, protocol=self.reference.protocol)

    def enter(self, found: Drift, result: Result, record: Record) -> None:
        assert result.search is not None
        earlier = [each for each in result.search.tried if each.fit_bytes != self.fit_bytes]
        result.search.tried = [*earlier, Tried(fit_bytes=self.fit_bytes, kl=found.kl, kl_interval=found.kl_interval)]

    @classmethod
    def of(cls, subject: Subject, fit_bytes: int) -> "TrySize":
        windows = max(subject.record.spec.drift_windows, _FEWEST_WINDOWS)
        reference = reference_for(subject, "search", windows)
        return cls(**subject.fields(f"Try {fit_bytes / 1e6:g} MB"), reference=reference, fit_bytes=fit_bytes)
