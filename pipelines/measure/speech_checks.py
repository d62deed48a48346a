"""The checks of `checks`, for Whisper. The probe is synthetic, so they need no audio from anywhere."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai as og
import soundfile

from pipelines.data.audio import RATE
from pipelines.measure import agreement, checks, inventory
from pipelines.record import Check, Inventory
from pipelines.runtime.decoder import Logits
from pipelines.runtime.genai import GenaiModel
from pipelines.runtime.model_folder import ModelFolder
from pipelines.runtime.whisper import GenaiTranscriber, TorchTranscriber, open_transcriber

_WORDS = " The olives were picked in November, washed in cold water and pressed before the sun went down."


def _vowels() -> Any:
    """Four seconds of gliding, pulsing harmonics over a little noise: enough to exercise every band."""
    time = np.arange(4 * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(2.3 * time)) / RATE
    voice = sum(np.sin(k * phase) * np.sin(0.4 * k + 3 * time) ** 2 / k for k in range(1, 30))
    return 0.2 * voice * np.sin(7 * time) ** 2 + np.random.default_rng(0).normal(0, 0.003, len(time))


def reference(source: ModelFolder, output: Path) -> None:
    model, clip = open_transcriber(source.folder), output / "probe.wav"
    soundfile.write(clip, _vowels(), RATE, "PCM_16")
    words = model.tokenizer.encode(_WORDS, add_special_tokens=False).ids
    probe: dict[str, Any] = {
        "prompt": model.prompt("en"),
        "tokens": (words * 8)[:128],
        "words": words,
        "spelled": _WORDS,
        "stop_tokens": [model.end],
        "parameters": model.model.num_parameters() if isinstance(model, TorchTranscriber) else 0,
    }
    np.save(output / "logits.npy", model.forced(clip, probe["prompt"], probe["tokens"]))
    (output / "probe.json").write_text(json.dumps(probe))


def _open(build: ModelFolder, reference: Path, probe: dict[str, Any]) -> tuple[GenaiModel, GenaiTranscriber, Logits]:
    model = checks.open_artifact(build, software=False)  # Whisper crashes the software WebGPU adapter.
    transcriber = GenaiTranscriber(build.folder, model)
    return model, transcriber, transcriber.forced(reference / "probe.wav", probe["prompt"], probe["tokens"])


def export(build: ModelFolder, reference: Path) -> Check:
    probe, expected = checks.saved_reference(reference)
    return checks.insist(agreement.parity(expected, _open(build, reference, probe)[2], "fp16", checks.EXPORT_CHECK))


def on_its_own(build: ModelFolder, reference: Path) -> list[Check]:
    """The reference is its own. A synthetic clip has no right words, so only the numbers can be looked at."""
    return [agreement.finite(checks.saved_reference(reference)[1])]


def artifact(build: ModelFolder, reference: Path, *, has_source: bool) -> tuple[Inventory, str, list[Check], None]:
    probe, expected = checks.saved_reference(reference)
    facts = inventory.describe(build.folder, probe["parameters"])
    model, transcriber, logits = _open(build, reference, probe)
    spelled = og.Tokenizer(model.model).decode(np.array(probe["words"], np.int32))
    heard = transcriber.transcribe(reference / "probe.wav", "en")
    found = [
        checks.load_check(model),
        checks.stop_token_check(model, probe["stop_tokens"]),
        Check(name="tokenises as the source does", passed=spelled.strip() == _WORDS.strip(), detail=repr(spelled)),
        Check(
            name="generates", passed=bool(np.isfinite(logits).all()), detail=f"heard {heard[:60]!r} in a synthetic clip"
        ),
    ]
    if has_source:  # The runtime computes the spectrogram in its own way, so even fp32 agrees only as fp16 would.
        found.append(checks.against_source(facts, expected, logits, "fp16"))
    return facts, model.stamp["ran_on"], found, None
