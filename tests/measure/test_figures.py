"""Drift, speed and the repetition check, each against its definition."""

from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from pipelines.data import builtin
from pipelines.judge import verdicts
from pipelines.measure import repetition
from pipelines.record import Repetition
from pipelines.runtime import providers
from pipelines.runtime.genai import GenaiModel
from pipelines.runtime.tokenizer import load_tokenizer
from tests import product, tiny


def test_drift_is_what_its_definition_says(checkpoint, bench):
    source = checkpoint("llama")
    variant = bench.run(source, precision="q4_k_m", measure="drift", drift_windows=2).variants[0]
    windows = torch.tensor(load_tokenizer(source).encode(builtin.drift_text())[:1024]).reshape(2, 512)
    model = GenaiModel(Path(variant.path), providers.cpu())
    ours = torch.stack([torch.from_numpy(model.logits(window.tolist(), 1)) for window in windows])
    theirs = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)(windows).logits.detach()
    p, q = (logits[:, 255:511].log_softmax(-1) for logits in (theirs, ours))

    assert variant.drift.tokens == 512
    assert variant.drift.kl == pytest.approx(float((p.exp() * (p - q)).sum(-1).mean()), rel=0.01)
    assert variant.drift.top1 == pytest.approx(float((p.argmax(-1) == q.argmax(-1)).float().mean()), abs=0.02)
    assert variant.drift.perplexity_ratio == pytest.approx(
        float((p - q).gather(-1, windows[:, 256:, None]).mean().exp()), rel=2e-3
    )


def test_speed_counts_the_head_and_not_the_lookup(checkpoint, bench):
    record = bench.run(checkpoint("llama-untied"), precision="fp32", measure="speed,repetition", prompt_lengths="24,8")
    layer = 128 * (128 + 64 + 64) + 128 * 128 + 3 * 128 * 256
    for speed in (result.speed for result in record.results):
        assert speed.bytes_per_token == 4 * (2 * layer + 128 * tiny.VOCABULARY)
        assert speed.bandwidth_bytes_per_s == speed.bytes_per_token * speed.decode_tokens_per_s
        assert (speed.prompt_tokens, [timing.prompt_tokens for timing in speed.lengths]) == (24, [8, 24])
        assert speed.decode_range[0] <= speed.decode_tokens_per_s <= speed.decode_range[1]
    assert record.variants[0].repetition.turns == record.baseline.repetition.turns
    assert record.variants[0].repetition.worse_than_baseline is False


@pytest.mark.skipif(providers.find("cuda") is not None, reason="for a machine without a GPU")
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_gpu_build_without_a_gpu_is_scored_on_the_cpu_and_not_timed(precision, checkpoint, bench):
    variant = bench.run(
        checkpoint("llama"), backend="cuda", precision=precision, measure="mmlu,speed", questions=6, prompt_lengths=8
    ).variants[0]
    assert (variant.ran_on, variant.mmlu.ran_on, variant.speed) == ("cpu", "cpu", None)
    assert "no cuda hardware" in variant.notes[0]


def test_repetition_is_judged_against_the_baseline():
    def talk(reply):
        return Repetition(ran_on="cpu", hardware="", turns=[repetition.describe("?", reply)])

    fluent, looping, stuck = (
        talk("One two three four five six."),
        talk("It is what it is. " * 6),
        talk("The the the the end."),
    )
    assert verdicts.repeats_more(looping, fluent)
    assert verdicts.repeats_more(stuck, fluent)
    assert not verdicts.repeats_more(looping, looping)


@pytest.mark.slow
def test_the_pytorch_reference_rows(checkpoint, tmp_path):
    options = ["--precision", "fp32", "--measure", "pytorch", "--prompt-lengths", "8", "--json"]
    rows = product.record(product.cli(tmp_path, "run", checkpoint("llama"), *options))["pytorch"]
    assert [(row["name"], row["error"]) for row in rows] == [
        (f"PyTorch {precision}, {mode}", None) for precision in ("bf16", "int8") for mode in ("eager", "compiled")
    ]
    assert rows[2]["speed"]["bytes_per_token"] < 0.6 * rows[0]["speed"]["bytes_per_token"]
