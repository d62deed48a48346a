"""Proving and timing a web build where it will run."""

from typing import Any, Self

import assets
from pipelines import digests
from pipelines.models import web
from pipelines.record import Record, Result, WebBuild
from pipelines.stages import imports
from pipelines.stages.base import Job, OfModel, R
from pipelines.stages.checks import CheckArtifact, Checked, Probe, first_failure
from pipelines.stages.costs import Costs, Needs

WASM_SLOWDOWN = 12  # One thread of wasm, against all of the cores natively.
_BROWSER_BYTES, _STARTING_S = 700e6, 4.0


def browser_of(record: Record) -> dict[str, str]:
    """Its `name`, or the `problem`. Before a run starts nobody has looked, and estimates count on there being one."""
    return dict(record.hardware.get("browser") or {"name": "a browser"})


class InBrowser(OfModel[R]):
    browser: dict[str, str]
    script: str  # A digest of ours.

    local = True  # A cluster's nodes need no browser.

    @staticmethod
    def setting(record: Record) -> dict[str, Any]:
        return {"browser": browser_of(record), "script": digests.of_file(assets.WEB / "engine.js")}

    def needs(self, seconds: float, costs: Costs) -> Needs:
        weights = self.model.weights
        memory = _BROWSER_BYTES + 2 * weights.size_bytes + min(6 * costs.parameters, 4e9)
        return Needs(memory, 0, _STARTING_S + 5 * costs.opening_s(weights) + seconds)


class CheckedInBrowser(Checked):
    web: WebBuild
    notes: list[str]


class CheckInBrowser(InBrowser[CheckedInBrowser]):
    natively: CheckArtifact  # What fails there isn't tried here.
    probe: Probe
    wasm_room: int

    kind = "browser_check"
    result_type = CheckedInBrowser
    counts_as = "check"

    @classmethod
    def after(cls, check: CheckArtifact, name: str, record: Record) -> Self:
        setting: dict[str, Any] = cls.setting(record) | {"label": f"Check {name} in a browser", "place": check.place}
        return cls(
            **setting, model=check.model, natively=check, probe=check.probe, wasm_room=web.wasm_room(record.source)
        )

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH if self.probe.speech else imports.ONNX  # For the spectrogram.

    def estimate(self, costs: Costs) -> Needs:
        return self.needs(WASM_SLOWDOWN * costs.compute_s(3000 if self.probe.speech else 150), costs)

    def run(self, job: Job) -> CheckedInBrowser:
        from pipelines.measure import browser_checks

        build, reference = job.model(self.model), job.folder(self.probe)
        checks, found, notes = browser_checks.run(build, reference, self.browser, self.wasm_room)
        return CheckedInBrowser(checks=checks, web=found, notes=notes)

    def objection(self, found: CheckedInBrowser) -> str | None:
        return first_failure(found)

    def enter(self, found: CheckedInBrowser, result: Result, record: Record) -> None:
        result.checks += found.checks
        result.notes += found.notes
        result.web = found.web
