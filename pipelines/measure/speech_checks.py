"""The checks of `checks`, for Whisper. The probe is synthetic, so they need no audio from anywhere."""

import json
from typing import Any

import numpy as np
import onnxruntime_genai as og
import soundfile

from pipelines.data.audio import RATE
from pipelines.job import Job
from pipelines.measure import agreement, checks, inventory
from pipelines.record import Check
from pipelines.runtime.decoder import Logits
from pipelines.runtime.genai import GenaiModel
from pipelines.runtime.whisper import GenaiTranscriber, TorchTranscriber, open_transcriber

_WORDS = " The olives were picked in November, washed in cold water and pressed before the sun went down."


def _vowels() -> Any:
    """Four seconds of gliding, pulsing harmonics over a little noise: enough to exercise every band."""
    time = np.arange(4 * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(2.3 * time)) / RATE
    voice = sum(np.sin(k * phase) * np.sin(0.4 * k + 3 * time) ** 2 / k for k in range(1, 30))
    return 0.2 * voice * np.sin(7 * time) ** 2 + np.random.default_rng(0).normal(0, 0.003, len(time))


def reference(job: Job) -> dict[str, Any]:
    model, clip = open_transcriber(job.model()), job.output / "probe.wav"
    soundfile.write(clip, _vowels(), RATE, "PCM_16")
    words = model.tokenizer.encode(_WORDS, add_special_tokens=False).ids
    probe: dict[str, Any] = {
        "prompt": model.prompt("en"),
        "tokens": (words * 8)[:128],
        "words": words,
        "stop_tokens": [model.end],
        "parameters": model.model.num_parameters() if isinstance(model, TorchTranscriber) else 0,
    }
    np.save(job.output / "logits.npy", model.forced(clip, probe["prompt"], probe["tokens"]))
    (job.output / "probe.json").write_text(json.dumps(probe))
    return {}


def _open(job: Job, probe: dict[str, Any]) -> tuple[GenaiModel, GenaiTranscriber, Logits]:
    model = checks.open_artifact(job, software=False)  # Whisper crashes the software WebGPU adapter.
    transcriber = GenaiTranscriber(job.model(), model)
    return (
        model,
        transcriber,
        transcriber.forced(job.inputs["reference"] / "probe.wav", probe["prompt"], probe["tokens"]),
    )


def export(job: Job) -> dict[str, Any]:
    probe, expected = checks.saved_reference(job)
    return checks.export_result(agreement.parity(expected, _open(job, probe)[2], "fp16", checks.EXPORT_CHECK))


def artifact(job: Job) -> dict[str, Any]:
    probe, expected = checks.saved_reference(job)
    facts = inventory.describe(job.model(), probe["parameters"])
    model, transcriber, logits = _open(job, probe)
    spelled = og.Tokenizer(model.model).decode(np.array(probe["words"], np.int32))
    heard = transcriber.transcribe(job.inputs["reference"] / "probe.wav", "en")
    found = [
        checks.load_check(model),
        checks.stop_token_check(model, probe["stop_tokens"]),
        Check(name="tokenises as the source does", passed=spelled.strip() == _WORDS.strip(), detail=repr(spelled)),
        Check(
            name="generates", passed=bool(np.isfinite(logits).all()), detail=f"heard {heard[:60]!r} in a synthetic clip"
        ),
        # The runtime computes the spectrogram in its own way, so even fp32 agrees only as fp16 would.
        *checks.against_source(job, facts, expected, logits, "fp16"),
    ]
    return facts | {"ran_on": model.stamp["ran_on"], "checks": [check.model_dump() for check in found]}
