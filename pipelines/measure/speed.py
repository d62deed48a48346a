"""Timing generation. The scheduler gives a timing a process of its own and the machine to itself."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

from pipelines import machine, progress
from pipelines.measure import inventory
from pipelines.models import layout
from pipelines.record import TIMED_IN_BF16, AtContext, Speed, Timing
from pipelines.runtime import models, providers
from pipelines.runtime.decoder import is_onnx
from pipelines.runtime.model_folder import ModelFolder

GENERATED = 32
REPEATS = 3
_MOST_REPEATS = 9
_SETTLE_S = 3.0  # While the headline's repeats disagree, they go on for this long, up to the most repeats.
_SETTLED_SPREAD = 0.05
_BRIEF_S, _BRIEF_TOKENS = 0.4, 8  # Outside the headline, a slow model stops decoding once it has done both.
_PIECE = 512  # Tokens. The runtime keeps logits for every position of what it is given at once.
_NOISY_SPREAD = 0.15
_NOISY_NEIGHBOURS = 0.15  # Of the cores, used by other processes.


def untimed_reason(folder: Path) -> str | None:
    if not is_onnx(folder):
        return None
    backend = layout.backend_of(layout.read_config(folder))
    if providers.choose(folder).name != backend:
        return f"No speed figure: this machine has no {backend} hardware, so it was scored on the CPU."
    return None


class Neighbours:
    """How much of the machine other processes used since this was made."""

    def __init__(self) -> None:
        self._start = self._read()

    @staticmethod
    def _read() -> tuple[float, float]:
        times = psutil.cpu_times()
        busy = times.user + times.system + times.nice + getattr(times, "steal", 0.0)
        return time.perf_counter(), busy - time.process_time()

    def intruded(self) -> bool:
        (before, busy_before), (now, busy_now) = self._start, self._read()
        return busy_now - busy_before > 0.05 + _NOISY_NEIGHBOURS * machine.cores() * (now - before)


def _once(model: models.Generator, prompt: list[int], *, brief: bool) -> tuple[float, float]:
    """Seconds to the first token, and tokens per second after it."""
    started, arrivals = time.perf_counter(), []
    for _ in model.generate(prompt, GENERATED, stop=False):
        arrivals.append(time.perf_counter())
        if brief and len(arrivals) >= _BRIEF_TOKENS and arrivals[-1] - arrivals[0] > _BRIEF_S:
            break
    return arrivals[0] - started, (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])


def _spread(samples: list[tuple[float, float]]) -> float:
    """The middle half of the repeats, over their median, in the phase where that is wider."""
    phases = [1 / first for first, _ in samples], [rate for _, rate in samples]
    return max(float(np.subtract(*np.percentile(rates, [75, 25]))) / median(rates) for rates in phases)


def _timing(model: models.Generator, length: int, *, is_headline: bool) -> tuple[Timing, list[tuple[float, float]]]:
    prompt = np.random.default_rng(length).integers(100, 400, length).tolist()
    if is_headline:
        _once(model, prompt, brief=True)  # To warm up.
    neighbours, started = Neighbours(), time.perf_counter()
    samples = [_once(model, prompt, brief=not is_headline) for _ in range(REPEATS)]
    while is_headline and len(samples) < _MOST_REPEATS and time.perf_counter() - started < _SETTLE_S:
        if _spread(samples) <= _SETTLED_SPREAD:
            break
        samples.append(_once(model, prompt, brief=False))
    return summary(length, samples, disturbed=neighbours.intruded()), samples


def summary(length: int, samples: list[tuple[float, float]], *, disturbed: bool = False) -> Timing:
    prefill, decode = [length / first for first, _ in samples], [rate for _, rate in samples]
    return Timing(
        prompt_tokens=length,
        time_to_first_token_s=median(first for first, _ in samples),
        prefill_tokens_per_s=median(prefill),
        prefill_range=(min(prefill), max(prefill)),
        decode_tokens_per_s=median(decode),
        decode_range=(min(decode), max(decode)),
        noisy=_spread(samples) > _NOISY_SPREAD or disturbed,
    )


def _device_memory_bytes() -> int | None:
    """What the driver says this process holds. The runtimes' allocators keep their peak until exit."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = (line.split(", ") for line in subprocess.run(query, capture_output=True, text=True).stdout.splitlines())
    return next((int(row[1]) << 20 for row in rows if row[0] == str(os.getpid()) and row[1].isdigit()), None)


def _measure(
    load: Callable[[], Any], bytes_per_token: Callable[[Any], int], prompt_lengths: Sequence[int], output: Path
) -> Speed:
    started = time.perf_counter()
    model = load()
    load_s = time.perf_counter() - started
    lengths = list(dict.fromkeys(min(n, model.context_length - GENERATED) for n in prompt_lengths))
    timings, samples = list[Timing](), {}
    for length in lengths:
        timing, samples[length] = _timing(model, length, is_headline=not timings)
        if timing.noisy and not timings:  # The headline rests on this one, so it gets a second chance.
            timing, samples[length] = _timing(model, length, is_headline=True)
        timings.append(timing)
        progress.reach(len(timings) / len(lengths))
    (output / "samples.json").write_text(json.dumps(samples))
    peak, read = machine.peak_memory_bytes(), bytes_per_token(model)
    figures = {
        "generated_tokens": GENERATED,
        "repeats": len(samples[lengths[0]]),
        "threads": machine.cores() if model.stamp["ran_on"] == "cpu" else None,
        "load_s": load_s,
        "peak_memory_bytes": peak,
        "device_memory_bytes": _device_memory_bytes() if model.stamp["ran_on"] == "cuda" else None,
        "bytes_per_token": read,
        "bandwidth_bytes_per_s": read * timings[0].decode_tokens_per_s,
        "lengths": [timing.model_dump() for timing in sorted(timings, key=lambda timing: timing.prompt_tokens)],
    }
    return Speed.model_validate(model.stamp | timings[0].model_dump() | figures)


def in_pytorch(
    model: ModelFolder, lengths: Sequence[int], output: Path, precision: str, compiled: bool = False
) -> Speed:
    from pipelines.runtime.torch_model import TorchModel

    def load() -> TorchModel:
        return TorchModel(
            model.folder, precision=precision, compiled=compiled, trust_remote_code=model.trust_remote_code
        )

    return _measure(load, TorchModel.bytes_per_token, lengths, output)


def as_shipped(
    model: ModelFolder, lengths: Sequence[int], expert_share: float, output: Path
) -> tuple[Speed | None, str | None]:
    """The figures, and a note on them or on why there are none."""
    folder = model.folder
    if reason := untimed_reason(folder):
        return None, reason
    if not is_onnx(folder):
        precision = models.baseline_precision(folder)
        return in_pytorch(model, lengths, output, precision), TIMED_IN_BF16 if precision == "bf16" else None
    from pipelines.runtime.genai import GenaiModel

    provider = providers.choose(folder)
    speed = _measure(
        lambda: GenaiModel(folder, provider), lambda _: inventory.bytes_per_token(folder, expert_share), lengths, output
    )
    return speed, None


def at_context(folder: Path) -> AtContext | None:
    """Fill the whole context, and time its last tokens."""
    if untimed_reason(folder):
        return None
    from pipelines.runtime.genai import GenaiModel

    model = GenaiModel(folder, providers.choose(folder))
    prompt = np.random.default_rng(0).integers(100, 400, model.context_length - GENERATED, dtype=np.int32)
    generator, arrivals = model.generator(model.context_length, stop=False), []
    for start in range(0, len(prompt), _PIECE):
        generator.append_tokens(prompt[start : start + _PIECE])
        progress.reach(start / len(prompt))
    while not generator.is_done():
        generator.generate_next_token()
        generator.get_next_tokens()  # Which waits for the device.
        arrivals.append(time.perf_counter())
    on_device = _device_memory_bytes() if model.stamp["ran_on"] == "cuda" else None
    return AtContext(
        **model.stamp,
        tokens=model.context_length,
        decode_tokens_per_s=1 / float(np.median(np.diff(arrivals))),
        peak_memory_bytes=machine.peak_memory_bytes() + (on_device or 0),
    )
