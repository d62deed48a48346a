"""Name a tokenizer class that onnxruntime-genai 0.15.2 accepts.

It refuses one that is not on its list, such as Qwen3.5's, though it reads everything from tokenizer.json.
"""

import json
from pathlib import Path

_GENERIC = "TokenizersBackend"  # To transformers too, this means tokenizer.json as it is.
_KNOWN = {
    f"{name}Tokenizer"
    for name in (
        *("Baichuan", "ChatGLM", "CLIP", "CodeGen", "CodeLlama", "DebertaV2", "Gemma", "GPT2", "GPTNeoX", "InternLM2"),
        *("Llama", "Marian", "Phi3", "PreTrained", "Qwen2", "T5", "Whisper", "XLMRoberta"),
    )
}


def correct(artifact: Path) -> None:
    file = artifact / "tokenizer_config.json"
    settings = json.loads(file.read_bytes()) if file.is_file() else {}
    if str(settings.get("tokenizer_class")).removesuffix("Fast") not in {*_KNOWN, _GENERIC}:
        file.write_text(json.dumps(settings | {"tokenizer_class": _GENERIC}, indent=2), encoding="utf-8")
