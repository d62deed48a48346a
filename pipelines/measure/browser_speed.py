"""Timing a wasm build in Chromium, on the one thread that a page gets unless its host isolates it."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from pipelines import machine, progress
from pipelines.errors import Failed
from pipelines.measure import inventory, speed
from pipelines.models import layout
from pipelines.record import Speed, Timing
from pipelines.runtime import browser
from pipelines.runtime.whisper import MOST_TOKENS

_ENOUGH_S = 30  # A browser can take minutes over a long prompt, so no further length or clip is begun after this.
_MOST_CLIPS = 5


def _ran_on(found: dict[str, str]) -> str:
    return f"wasm ({found['name']}, 1 thread)"


def _untimed(found: dict[str, str]) -> str:
    return f"No speed figure, since a wasm build is timed only in a browser. {found['problem']}"


def _timing(page: browser.Browser, length: int) -> Timing:
    prompt = np.random.default_rng(length).integers(100, 400, length).tolist()
    samples = [page.call("time", prompt=prompt, count=speed.GENERATED) for _ in range(speed.REPEATS)]
    return speed.summary(length, [(sample["first_token_s"], sample["tokens_per_s"]) for sample in samples])


def generation(
    folder: Path, found: dict[str, str], prompt_lengths: Sequence[int], expert_share: float
) -> tuple[Speed | None, str | None]:
    """The figures, and a note on any that are missing."""
    if "problem" in found:
        return None, _untimed(found)
    longest = layout.read_config(folder)["model"]["context_length"] - speed.GENERATED
    waiting, timings = list(dict.fromkeys(min(length, longest) for length in prompt_lengths)), list[Timing]()
    try:
        with browser.opened(folder) as page:
            load_s = page.load()
            page.call("time", prompt=[100] * 8, count=8)  # The browser compiles a kernel well once it has run a while.
            started = time.perf_counter()
            while waiting and (
                not timings or _ahead_s(timings[0], waiting[0]) + time.perf_counter() - started < _ENOUGH_S
            ):
                timings.append(_timing(page, waiting.pop(0)))
                progress.reach(len(timings) / (len(timings) + len(waiting)))
            peak = page.peak_memory_bytes()
    except browser.BrowserError as error:
        raise Failed(f"It failed in the browser ({error}); try shorter --prompt-lengths.") from error
    read = inventory.bytes_per_token(folder, expert_share)
    figures = Speed(
        **timings[0].model_dump(),
        ran_on=_ran_on(found),
        hardware=machine.describe("cpu"),
        generated_tokens=speed.GENERATED,
        repeats=speed.REPEATS,
        load_s=load_s,
        peak_memory_bytes=peak,
        bytes_per_token=read,
        bandwidth_bytes_per_s=read * timings[0].decode_tokens_per_s,
        lengths=sorted(timings, key=lambda timing: timing.prompt_tokens),
    )
    skipped = " and ".join(map(str, waiting))
    note = f"Prompts of {skipped} tokens would have taken long in wasm; put one first in --prompt-lengths to time it."
    return figures, note if waiting else None


def _ahead_s(known: Timing, length: int) -> float:
    return speed.REPEATS * (length / known.prefill_tokens_per_s + speed.GENERATED / known.decode_tokens_per_s)


def transcription(folder: Path, found: dict[str, str], audio: Path, language: str) -> dict[str, Any]:
    pieces = [piece for clip in json.loads((audio / "clips.json").read_text()) for piece in clip["pieces"]]
    if not pieces:
        return {}
    if "problem" in found:
        return {"note": _untimed(found)}
    heard: list[dict[str, Any]] = []
    try:
        with browser.opened(folder) as page:
            page.load()
            page.call("transcribe", sound=[0], language=language, count=8)  # As above.
            while len(heard) < min(len(pieces), _MOST_CLIPS) and sum(each["seconds"] for each in heard) < _ENOUGH_S:
                samples = soundfile.read(audio / pieces[len(heard)], dtype="float32")[0].tolist()
                heard.append(page.call("transcribe", samples=samples, language=language, count=MOST_TOKENS))
    except browser.BrowserError as error:
        raise Failed(f"It failed in the browser ({error}); try a smaller model.") from error
    rates = [each["audio_s"] / each["seconds"] for each in heard]
    return {
        "rtfx": sum(each["audio_s"] for each in heard) / sum(each["seconds"] for each in heard),
        "rtfx_range": (min(rates), max(rates)),
        "ran_on": _ran_on(found),
        "note": f"Its speed was taken in the browser, on {len(heard)} of the clips, and its word error rate natively.",
    }
