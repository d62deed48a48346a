"""Word error rate and RTFx: seconds of audio transcribed per second."""

import json
import time
from statistics import median
from typing import Any

import jiwer
import soundfile

from pipelines import progress
from pipelines.job import Job
from pipelines.measure import intervals, speed
from pipelines.runtime.whisper import open_transcriber

_LONG_ENOUGH_S = 30


def _normaliser(job: Job) -> Any:
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    if job.options["language"] != "en":
        return BasicTextNormalizer()
    spellings = job.model("source") / "normalizer.json"
    table = json.loads(spellings.read_text(encoding="utf-8")) if spellings.is_file() else {}
    return EnglishTextNormalizer(table)


def run(job: Job) -> dict[str, Any]:
    folder, language = job.inputs["audio"], job.options["language"]
    clips = json.loads((folder / "clips.json").read_text())
    if not clips:
        return {
            "speech": None,
            "note": "No word error rate: LibriSpeech could not be reached; give --audio a folder of clips.",
        }
    model, untimed = open_transcriber(job.model()), speed.untimed_reason(job.model())
    audio_s = sum(soundfile.info(folder / piece).duration for clip in clips for piece in clip["pieces"])
    model.transcribe(folder / clips[0]["pieces"][0], language)

    durations: list[float] = []
    while not durations or (not untimed and len(durations) < speed.REPEATS and sum(durations) < _LONG_ENOUGH_S):
        heard, started = [], time.perf_counter()
        for clip in clips:
            heard.append(" ".join(model.transcribe(folder / piece, language) for piece in clip["pieces"]))
            progress.reach(len(heard) / len(clips))
        durations.append(time.perf_counter() - started)
    (job.output / "transcripts.json").write_text(json.dumps(heard))

    normalise = _normaliser(job)
    scores = [jiwer.process_words(normalise(c["text"]), normalise(text)) for c, text in zip(clips, heard, strict=True)]
    errors = [score.substitutions + score.deletions + score.insertions for score in scores]
    words = [score.substitutions + score.deletions + score.hits for score in scores]
    if not sum(words):
        return {"speech": None, "note": "No word error rate: the transcripts hold no words."}
    interval = intervals.ratio_interval(errors, words)
    figures = {
        "wer": sum(errors) / sum(words),
        "interval": interval and (max(0.0, interval[0]), interval[1]),
        "errors": sum(errors),
        "words": sum(words),
        "clips": len(clips),
        "clip_errors": errors,
        "clip_words": words,
        "audio_s": audio_s,
        "rtfx": None if untimed else audio_s / median(durations),
        "rtfx_range": None if untimed else (audio_s / max(durations), audio_s / min(durations)),
        "source": job.options["source"],
        "protocol": job.options["protocol"],
    }
    return {"speech": model.stamp | figures, "note": untimed}
