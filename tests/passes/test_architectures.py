"""Every family, as a tiny model with the real one's traits, against PyTorch. `-m ""` runs the whole matrix."""

from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from pipelines.plan import presets
from pipelines.runtime import providers, segments
from pipelines.runtime.genai import GenaiModel
from pipelines.spec import AUTO, BACKENDS
from tests import tiny

NATIVE = [backend for backend in BACKENDS if backend != "wasm"]  # That takes fewer families, and has its own tests.
FIXED = [precision for precision in presets.PRESETS if precision != AUTO]
PAIRS = [(backend, p) for backend in NATIVE for p in FIXED if not presets.invalid_pair(backend, p)]
QUANTIZED = [pair for pair in PAIRS if pair != ("cpu", "fp32")]
# In CI every older model meets two pairs and every pair a model; Gemma's other exporter meets the hard ones too.
OLDER = [name for name in tiny.LANGUAGE_MODELS if name not in tiny.NEWER]
COVERING = {(name, QUANTIZED[(2 * i + j) % len(QUANTIZED)]) for i, name in enumerate(OLDER) for j in (0, 1)}
COVERING |= {
    ("gemma4-multimodal", ("cpu", "int4")),
    ("gemma4-experts", ("cpu", "int4")),
    ("gemma4-dense", ("cuda", "bf16")),
    ("lfm2", ("cpu", "int4")),
}
COVERING |= {("llama-odd-width", ("cpu", precision)) for precision in ("int4", "nf4", "q4_k_m")}


@pytest.mark.parametrize("name", tiny.LANGUAGE_MODELS)
def test_fp32_logits_match_pytorch_beyond_the_window(name, checkpoint, bench):
    folder = Path(bench.run(checkpoint(name), precision="fp32").variants[0].path)
    tokens = np.random.default_rng(0).integers(10, 500, 1100 if "longrope" in name else 300).tolist()
    assert len(tokens) > tiny.WINDOW
    source = AutoModelForCausalLM.from_pretrained(checkpoint(name), dtype=torch.float32)
    expected = source(torch.tensor([tokens])).logits[0].detach().numpy()

    assert np.abs(GenaiModel(folder, providers.cpu()).logits(tokens, steps=4) - expected).max() < 1e-3
    assert np.abs(segments.exact_logits(folder, tokens, segment_bytes=200_000) - expected).max() < 1e-3


@pytest.mark.parametrize(
    ("name", "backend", "precision"),
    [
        pytest.param(name, *pair, marks=() if (name, pair) in COVERING else pytest.mark.slow)
        for name in tiny.LANGUAGE_MODELS
        for pair in QUANTIZED
    ],
)
def test_builds_and_generates(name, backend, precision, checkpoint, bench):
    variant = bench.run(checkpoint(name), backend=backend, precision=precision).variants[0]

    assert {"generates", "loads"} <= {check.name for check in variant.checks if check.passed}
    narrowest = min(layer.bits for layer in variant.layers)
    assert narrowest == {"fp16": 16, "bf16": 16, "int8": 8}.get(precision.removesuffix("-f32"), 4)


@pytest.mark.slow
@pytest.mark.parametrize("name", tiny.NEWER)
def test_takes_every_measurement(name, checkpoint, bench):
    options = {"questions": 8, "drift_windows": 1, "prompt_lengths": "16", "measure": "mmlu,drift,speed,repetition"}
    record = bench.run(checkpoint(name), precision="int8", **options)
    assert all(result.mmlu and result.speed and result.repetition for result in record.results)
    assert 0 < record.variants[0].drift.kl < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("model", ["ibm-granite/granite-4.0-350m", "allenai/OLMo-2-0425-1B-Instruct"])
def test_real_weights_pass_their_checks_and_answer(model, precision, real_model, bench):
    [variant] = bench.run(real_model(model), precision=precision).variants
    assert "Paris" in next(check.detail for check in variant.checks if check.name == "generates")


def test_the_subset_covers_every_pair():
    assert {pair for _, pair in COVERING} == set(QUANTIZED)


@pytest.mark.parametrize("name", ["llama", "gemma4-dense", "gemma4-multimodal"])
@pytest.mark.parametrize("precision", ["fp32", "q4_k_m"])
def test_tied_embeddings_are_stored_once(name, precision, checkpoint, bench):
    variant = bench.run(checkpoint(name), precision=precision).variants[0]
    tables = [
        layer for layer in variant.layers if layer.weights == tiny.VOCABULARY * 128 and "per_layer" not in layer.name
    ]
    assert len(tables) == 1


def test_gemma_keeps_its_vision_and_audio_parts(checkpoint, bench):
    variant = bench.run(checkpoint("gemma4-multimodal"), precision="q4_k_m").variants[0]
    assert {"vision.onnx", "speech.onnx", "embedding.onnx", "decoder.onnx"} <= set(variant.files)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("llama", "int4"),
        ("llama", "int8"),
        ("llama", "nf4"),
        ("qwen3-yarn", "int4-rtn"),
        ("olmo3", "int4-rtn"),
        ("gemma4-multimodal", "q4_k_m"),
    ],
)
def test_olives_stock_passes_stay_selectable(name, precision, checkpoint, bench):
    variant = bench.run(checkpoint(name), precision=precision, passes="stock").variants[0]
    assert not {"PressBlockQuantization", "PressCalibratedQuantization"} & {
        s["type"] for s in variant.workflow["passes"].values()
    }
    assert min(layer.bits for layer in variant.layers) == (8 if precision == "int8" else 4)
    assert variant.checks[0].name == "export matches its checkpoint"
