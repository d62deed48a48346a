"""Whether a web build does in Transformers.js what it does natively."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipelines import javascript
from pipelines.data.audio import RATE
from pipelines.measure import agreement, checks
from pipelines.measure.reference import QUESTION
from pipelines.models import layout, web
from pipelines.record import Check, WebBuild, WebProbe
from pipelines.runtime import browser, providers
from pipelines.runtime.decoder import Logits
from pipelines.runtime.genai import GenaiModel
from pipelines.runtime.package import Package

LOADS, MATCHES = "loads in a browser", "matches its native logits in a browser"
_PROMPT_TOKENS = 64  # From 32, WebGPU's attention takes another kernel.
_STEPS = 5
_KEPT_LOGITS = 96  # Of each step, in the record.
_SOFTWARE_BYTES = 5e6  # A software adapter takes about a second per token for every 4 million weights.


@dataclass(frozen=True)
class _Trial:
    prompt: list[int]
    forced: list[int]
    sound: list[int] | None
    expected: Logits

    def compared(self, page: browser.Browser, tolerance: str) -> Check:
        check = agreement.parity(self.expected, page.logits(self.prompt, self.forced, self.sound), tolerance, MATCHES)
        return check.model_copy(update={"detail": f"{check.detail} after a prompt of {len(self.prompt)}"})

    def kept(self, tolerance: str) -> WebProbe:
        stride = max(1, self.expected.shape[1] // _KEPT_LOGITS)
        logits = self.expected[:, ::stride].astype(float).round(5).tolist()
        limit = agreement.FLOAT_ERROR[tolerance]
        return WebProbe(
            prompt=self.prompt, forced=self.forced, sound=self.sound, stride=stride, logits=logits, limit=limit
        )


def _heard_natively(folder: Path, sound: list[int], tokens: list[int]) -> Logits:
    """onnxruntime-genai makes the spectrogram in its own way, and a limit that allowed for that would hide a fault."""
    from transformers import WhisperFeatureExtractor

    samples = np.resize(np.array(sound, np.float32) / 32768, 2 * RATE)
    features = WhisperFeatureExtractor.from_pretrained(folder)(samples, sampling_rate=RATE).input_features
    config = layout.read_config(folder)
    encoder, decoder = (
        providers.session((folder / layout.graph_files(config)[part]).read_bytes(), folder, providers.cpu())
        for part in ("encoder", "decoder")
    )
    number = np.float16 if "float16" in encoder.get_inputs()[0].type else np.float32
    outputs = encoder.run(None, {"audio_features": np.array(features, number)})
    heard = {
        each.name.replace("present", "past"): found for each, found in zip(encoder.get_outputs(), outputs, strict=True)
    }
    heard["input_ids"] = np.array([tokens], np.int32)
    shape = config["model"]["decoder"]
    empty = np.zeros((1, shape["num_attention_heads"], 0, shape["head_size"]), number)
    (logits,) = decoder.run(["logits"], {each.name: heard.get(each.name, empty) for each in decoder.get_inputs()})
    return np.array(logits[0], np.float32)


def _natively(folder: Path, probe: dict[str, Any]) -> _Trial:
    tokens, sound = probe["tokens"][: _PROMPT_TOKENS + _STEPS], None
    if "words" in probe:
        # One period of noise fills every band, and is short enough to keep.
        tokens, sound = probe["prompt"] + tokens, np.random.default_rng(0).integers(-6000, 6000, 250).tolist()
        logits = _heard_natively(folder, sound, tokens)
    else:
        logits = GenaiModel(folder, providers.cpu()).logits(tokens, _STEPS)
    return _Trial(tokens[:-_STEPS], tokens[-_STEPS:], sound, logits[-_STEPS - 1 :])


def _tolerance(folder: Path) -> str:
    nodes = Package.open(folder).models["decoder"].graph
    return "int16" if any(node.op_type == "MatMulIntegerToFloat" for node in nodes) else checks.number_type(folder)


def _against_adapter(gpu: dict[str, Any] | None, needs_f16: bool, size_bytes: int) -> str | None:
    if not gpu:
        return "the browser here has no WebGPU adapter"
    if needs_f16 and not gpu["f16"]:
        return "the browser's adapter here lacks shader-f16"
    if gpu["software"] and size_bytes > _SOFTWARE_BYTES:
        return "the browser here has only a software adapter, which would take many minutes"
    return None


def _reading(page: browser.Browser, probe: dict[str, Any]) -> Iterator[Check]:
    texts = probe.get("spellings", {})
    messages = None if "words" in probe else [{"role": "user", "content": QUESTION}]
    read = page.call("reading", texts=list(texts), messages=messages, words=probe.get("words"))
    wrong = [repr(text[:40]) for text, tokens in zip(texts, read["spellings"], strict=True) if tokens != texts[text]]
    if messages and read["prompt"] != probe["prompt"]:
        wrong.append("a chat's prompt")
    if not messages and read["spelled"].strip() != probe["spelled"].strip():
        wrong.append(repr(read["spelled"][:40]))
    if not set(probe["stop_tokens"]) <= set(read["stops"]):
        wrong.append(f"the stop tokens, which are {read['stops']} and not {probe['stop_tokens']}")
    detail = f"differs on {wrong[0]}" if wrong else "its tokens, its prompt and its stop tokens are the source's"
    yield Check(name="reads and stops as the source does in a browser", passed=not wrong, detail=detail)

    if messages:
        said = page.call("reply", messages=messages, count=2)
    else:
        said = page.call("transcribe", sound=[0], language="en", count=2)
    yield Check(name="answers through pipeline()", passed=said["tokens"] > 0, detail=repr(said["text"]))


def _without_subgroups(page: browser.Browser, trial: _Trial, tolerance: str, first: Check) -> tuple[Check, list[str]]:
    """The same files, at the same limit, through the kernels that don't rely on the adapter's subgroups."""
    page.start_again()
    page.call("withoutSubgroups")
    page.load()
    again = trial.compared(page, tolerance)
    if not again.passed:
        return first, []
    note = (
        f"The browser's software adapter has a fault of its own: the logits are right without its subgroups, and "
        f"wrong with them: {first.detail}. No real GPU has run this build."
    )
    return again.model_copy(update={"detail": f"{again.detail}, without the software adapter's subgroups"}), [note]


def run(
    folder: Path, reference: Path, found: dict[str, str], wasm_room: int
) -> tuple[list[Check], WebBuild, list[str]]:
    """The checks, what the record keeps, and notes on what could not be checked."""
    probe = json.loads((reference / "probe.json").read_text(encoding="utf-8"))
    trial, size_bytes = _natively(folder, probe), layout.weight_bytes(folder)
    on_cpu = _tolerance(folder)
    needs_f16 = on_cpu == "fp16"
    on_gpu = "bf16" if needs_f16 else on_cpu  # A GPU also adds up in half precision.
    result = WebBuild(needs_f16=needs_f16, checked_on=None, probe=trial.kept(on_gpu))
    if "problem" in found:
        return [], result, [f"It is unchecked in a browser. {found['problem']}"]

    with browser.opened(folder) as page:
        place, device, tolerance, notes, gpu = "wasm", None, on_cpu, [], None
        if web.settings(folder).get("device") == "webgpu":
            gpu = page.call("adapter")
            if not (reason := _against_adapter(gpu, needs_f16, size_bytes)):
                place, tolerance = f"WebGPU on {'a software adapter' if gpu['software'] else gpu['name']}", on_gpu
            elif size_bytes * (3 if needs_f16 else 1.5) > wasm_room:
                return [], result, [f"It is unchecked in a browser: {reason}, and it is too large for wasm."]
            else:
                device, gpu = "wasm", None
                notes.append(f"It was checked in the browser's wasm, and not on its WebGPU: {reason}.")
        result.checked_on = f"{place}, in {found['name']}"
        where = f"Transformers.js {javascript.TRANSFORMERS.version} on {result.checked_on}"
        try:
            page.load(device)
            reading, logits = list(_reading(page, probe)), trial.compared(page, tolerance)
            if not logits.passed and gpu and gpu["software"]:
                logits, notes = _without_subgroups(page, trial, tolerance, logits)
        except browser.BrowserError as error:
            return [Check(name=LOADS, passed=False, detail=f"{error}, with {where}")], result, notes
    return [Check(name=LOADS, passed=True, detail=where), *reading, logits], result, notes
