"""A run's stages, sorted by whose results they are."""

from dataclasses import dataclass
from typing import Any

from pipelines.stages.base import ModelStage, Stage
from pipelines.stages.known import Known


@dataclass(frozen=True)
class Track:
    """The stages of the baseline or of one variant."""

    model: ModelStage
    checks: list[Stage[Any]]
    measures: list[Stage[Any]]

    @property
    def proof(self) -> list[Stage[Any]]:
        return [self.model, *self.checks]

    @property
    def stages(self) -> list[Stage[Any]]:
        return [*self.proof, *self.measures]

    def problem(self, known: Known) -> str | None:
        return next(filter(None, map(known.problem, self.stages)), None)

    def is_proven(self, known: Known) -> bool:
        return all(known.get(stage) and not known.problem(stage) for stage in self.proof)

    def is_over(self, known: Known) -> bool:
        return bool(self.problem(known)) or all(map(known.get, self.stages))


@dataclass(frozen=True)
class Plan:
    baseline: Track
    variants: list[Track]
    extras: list[Stage[Any]]  # About the machine and PyTorch, not about any variant.
    hardware: dict[str, Any]  # What it was planned for.
    versions: dict[str, str]

    @property
    def tracks(self) -> list[Track]:
        return [self.baseline, *self.variants]

    def goals(self, known: Known) -> list[Stage[Any]]:
        """All that is still worth having, finished or not. Builds come first, so that a run fails early."""
        variants = [track for track in self.variants if not track.problem(known)]
        stages = [stage for track in variants for stage in track.proof]
        has_baseline = (bool(variants) or not self.variants) and not self.baseline.problem(known)
        if has_baseline:
            stages += self.baseline.stages
        stages += [stage for track in variants for stage in track.measures]
        if has_baseline:
            stages += [stage for stage in self.extras if not known.problem(stage)]
        return list(dict.fromkeys(stages))
