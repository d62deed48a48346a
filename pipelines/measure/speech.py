"""Word error rate and RTFx: seconds of audio transcribed per second."""

import json
import time
from pathlib import Path
from statistics import median
from typing import Any

import jiwer
import soundfile

from pipelines import progress
from pipelines.digests import fingerprint
from pipelines.measure import intervals, speed
from pipelines.runtime.whisper import open_transcriber

_LONG_ENOUGH_S = 30


def _normaliser(source: Path, language: str) -> Any:
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    if language != "en":
        return BasicTextNormalizer()
    spellings = source / "normalizer.json"
    table = json.loads(spellings.read_text(encoding="utf-8")) if spellings.is_file() else {}
    return EnglishTextNormalizer(table)


def transcribe(
    build: Path, source: Path, folder: Path, language: str, output: Path
) -> tuple[dict[str, Any] | None, str | None]:
    """The figures for the prepared clips in `folder`, and a note on any that are missing."""
    clips = json.loads((folder / "clips.json").read_text())
    if not clips:
        return None, "No word error rate: LibriSpeech could not be reached; give --audio a folder of clips."
    model, untimed = open_transcriber(build), speed.untimed_reason(build)
    audio_s = sum(soundfile.info(folder / piece).duration for clip in clips for piece in clip["pieces"])
    model.transcribe(folder / clips[0]["pieces"][0], language)

    durations: list[float] = []
    while not durations or (not untimed and len(durations) < speed.REPEATS and sum(durations) < _LONG_ENOUGH_S):
        heard, started = [], time.perf_counter()
        for clip in clips:
            heard.append(" ".join(model.transcribe(folder / piece, language) for piece in clip["pieces"]))
            progress.reach(len(heard) / len(clips))
        durations.append(time.perf_counter() - started)
    (output / "transcripts.json").write_text(json.dumps(heard))

    normalise = _normaliser(source, language)
    scores = [jiwer.process_words(normalise(c["text"]), normalise(text)) for c, text in zip(clips, heard, strict=True)]
    errors = [score.substitutions + score.deletions + score.insertions for score in scores]
    words = [score.substitutions + score.deletions + score.hits for score in scores]
    if not sum(words):
        return None, "No word error rate: the transcripts hold no words."
    interval = intervals.ratio_interval(errors, words)
    figures = {
        "wer": sum(errors) / sum(words),
        "interval": interval and (max(0.0, interval[0]), interval[1]),
        "errors": sum(errors),
        "words": sum(words),
        "clips": len(clips),
        "clip_errors": errors,
        "clip_words": words,
        "clip_digests": [fingerprint(text)[:8] for text in heard],
        "seconds": durations[0],
        "audio_s": audio_s,
        "rtfx": None if untimed else audio_s / median(durations),
        "rtfx_range": None if untimed else (audio_s / max(durations), audio_s / min(durations)),
    }
    return model.stamp | figures, untimed
