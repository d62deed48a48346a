"""The usage code in a model card. The tests run the Python and the JavaScript, as the card has them."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from pipelines import javascript
from pipelines.record import Record, Result
from pipelines.report import templates

_PIP = {
    "cuda": 'onnxruntime-genai-cuda "onnxruntime-gpu[cuda,cudnn]"',
    "webgpu": "onnxruntime-genai onnxruntime-ep-webgpu",
}
_NUGET = {"cpu": "Microsoft.ML.OnnxRuntimeGenAI", "cuda": "Microsoft.ML.OnnxRuntimeGenAI.Cuda"}
_QUESTIONS = ["What is olive oil made from?", "How is it pressed?"]
_ENGLISH_ONLY_VOCABULARY = 51864


class Example(NamedTuple):
    title: str
    variant: Result
    install: str | None
    language: str
    code: str


def _code(language: str, record: Record, repo: str, variant: Result, subfolder: str) -> str:
    """A repository's name and a language's code were validated, and hold nothing that could end a string."""
    kind = "chat" if "chat_template.jinja" in variant.files else "text"
    spoken = None if record.source.config.get("vocab_size") == _ENGLISH_ONLY_VOCABULARY else record.spec.language
    return templates.render(
        f"usage/{language}",
        kind="speech" if record.source.task == "speech" else kind,
        repo=repo,
        subfolder=subfolder,
        backend=variant.backend,
        script=javascript.TRANSFORMERS.url(javascript.TRANSFORMERS.files[0]),
        questions=json.dumps(_QUESTIONS),
        opening="Olive oil is made from",
        first=variant.known_reply.first_tokens if variant.known_reply and kind == "text" else [],
        tokens=128,
        language=spoken,
        speech_prompt=f"<|startoftranscript|>{f'<|{spoken}|><|transcribe|>' if spoken else ''}<|notimestamps|>",
    )


def examples(record: Record, repo: str, variants: Sequence[Result]) -> list[Example]:
    """Each language, for the first variant that it can run."""

    def example(title: str, language: str, variant: Result, install: str | None) -> Example:
        subfolder = variant.name if len(variants) > 1 else ""
        return Example(title, variant, install, language, _code(language, record, repo, variant, subfolder))

    found = [example("JavaScript", "js", variant, None) for variant in variants if variant.web][:1]
    packages = _PIP.get(variants[0].backend, "onnxruntime-genai")
    found.append(example("Python", "python", variants[0], f"pip install huggingface_hub {packages}"))
    if native := next((variant for variant in variants if variant.backend in _NUGET), None):
        install = f"hf download {repo} --local-dir model\ndotnet add package {_NUGET[native.backend]}"
        found.append(example("C#", "csharp", native, install))
    return found
