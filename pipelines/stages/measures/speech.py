"""Whisper's word error rate and speed, on a seeded sample of clips."""

from collections.abc import Iterator
from dataclasses import field
from pathlib import Path

from pydantic import BaseModel

from pipelines.record import Record, Result, Speech
from pipelines.stages import imports
from pipelines.stages.base import ASIDE, Job, ModelStage, Nothing, OfModel, Stage
from pipelines.stages.browser_timing import TimeSpeechInBrowser
from pipelines.stages.costs import ONNX_BYTES, Costs, Needs
from pipelines.stages.measures import Measure, Subject

_CLIP_BYTES = 7.5 * 32_000
_CLIP_COST = 900  # In tokens.


class Heard(BaseModel):
    speech: Speech | None
    note: str | None


class PrepareAudio(Stage[Nothing]):
    listing: str | None  # The fingerprint of the list of the user's clips,
    folder: str | None = field(metadata=ASIDE)  # and where they lie now.
    run_id: str | None  # For LibriSpeech, which one run may reach and another not.
    clips: int
    seed: int

    kind = "audio"
    parallel = uses_gpu = False
    online = True

    def estimate(self, costs: Costs) -> Needs:
        return Needs(ONNX_BYTES if self.listing else 1e9, self.clips * _CLIP_BYTES, 3.0)

    def run(self, job: Job) -> Nothing:
        from pipelines.data import audio

        found = audio.listed(job.data(self.listing), Path(str(self.folder))) if self.listing else audio.librispeech()
        audio.prepare(found, self.clips, self.seed, job.output)
        return Nothing()


class Transcribe(OfModel[Heard]):
    run_id: str
    audio: PrepareAudio
    origin: ModelStage
    language: str
    source: str
    protocol: str
    sample: str
    expected_clips: int = field(metadata=ASIDE)

    kind = "speech"
    result_type = Heard
    alone = True

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH  # For the text normaliser, whatever the model is.

    def estimate(self, costs: Costs) -> Needs:
        weights = self.model.weights
        seconds = costs.opening_s(weights) + costs.compute_s(_CLIP_COST * (self.expected_clips + 10))
        return Needs(costs.reading_bytes(weights), 0, seconds)

    def run(self, job: Job) -> Heard:
        from pipelines.measure import speech

        figures, note = speech.transcribe(
            job.model(self.model), job.model(self.origin), job.folder(self.audio), self.language, job.output
        )
        labels = {"source": self.source, "protocol": self.protocol, "sample": self.sample}
        return Heard(speech=Speech.model_validate(figures | labels) if figures else None, note=note)

    def enter(self, found: Heard, result: Result, record: Record) -> None:
        result.speech = found.speech
        if found.note:
            result.notes.append(found.note)


def _stages(subject: Subject) -> Iterator[Transcribe | TimeSpeechInBrowser]:
    record, spec, clips = subject.record, subject.record.spec, subject.sizes("wer")[-1]
    if data := record.data.get("audio"):
        audio = PrepareAudio(
            label="Prepare the audio",
            listing=data.fingerprint if spec.audio else None,
            folder=spec.audio,
            run_id=None if spec.audio else record.id,
            clips=clips,
            seed=spec.seed,
        )
        yield Transcribe(
            **subject.fields("Word error rate"),
            run_id=record.id,
            audio=audio,
            origin=subject.origin.model,
            language=spec.language,
            source=data.name,
            protocol=subject.protocol("audio", language=spec.language, clips=clips, seed=spec.seed),
            sample=subject.protocol("audio", language=spec.language, seed=spec.seed),
            expected_clips=min(clips, data.available or clips),
        )
        if subject.is_for_wasm:
            fields = subject.fields("Speed") | TimeSpeechInBrowser.setting(record)
            yield TimeSpeechInBrowser(**fields, run_id=record.id, audio=audio, language=spec.language)


MEASURE = Measure(_stages, task="speech")
