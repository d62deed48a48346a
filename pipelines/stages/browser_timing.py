"""A wasm build's speed in a browser. Natively the same graph is several times faster, which says nothing."""

from pydantic import BaseModel

from pipelines.record import Interval, Record, Result, Speed
from pipelines.stages.base import Job, Nothing, Stage
from pipelines.stages.browser import WASM_SLOWDOWN, InBrowser
from pipelines.stages.costs import Costs, Needs


class TimedInBrowser(BaseModel):
    speed: Speed | None
    note: str | None


class TimeInBrowser(InBrowser[TimedInBrowser]):
    run_id: str
    prompt_lengths: tuple[int, ...]
    expert_share: float

    kind = "browser_speed"
    result_type = TimedInBrowser
    alone = True

    def estimate(self, costs: Costs) -> Needs:
        return self.needs(10 + WASM_SLOWDOWN * costs.compute_s(3 * self.prompt_lengths[0] + 400), costs)

    def run(self, job: Job) -> TimedInBrowser:
        from pipelines.measure import browser_speed

        speed, note = browser_speed.generation(
            job.model(self.model), self.browser, self.prompt_lengths, self.expert_share
        )
        return TimedInBrowser(speed=speed, note=note)

    def enter(self, found: TimedInBrowser, result: Result, record: Record) -> None:
        result.speed = found.speed
        if found.note:
            result.notes.append(found.note)


class HeardInBrowser(BaseModel):
    rtfx: float | None = None
    rtfx_range: Interval | None = None
    ran_on: str | None = None
    note: str | None = None


class TimeSpeechInBrowser(InBrowser[HeardInBrowser]):
    """It replaces the speed of the native transcription, whose words stand."""

    run_id: str
    audio: Stage[Nothing]
    language: str

    kind = "browser_speech"
    result_type = HeardInBrowser
    alone = True

    def estimate(self, costs: Costs) -> Needs:
        return self.needs(WASM_SLOWDOWN * costs.compute_s(4 * 900), costs)

    def run(self, job: Job) -> HeardInBrowser:
        from pipelines.measure import browser_speed

        figures = browser_speed.transcription(
            job.model(self.model), self.browser, job.folder(self.audio), self.language
        )
        return HeardInBrowser(**figures)

    def enter(self, found: HeardInBrowser, result: Result, record: Record) -> None:
        if result.speech:
            figures = found.model_dump(exclude={"note"}) | {"ran_on": found.ran_on or result.speech.ran_on}
            result.speech = result.speech.model_copy(update=figures)
            result.notes += filter(None, [found.note])
