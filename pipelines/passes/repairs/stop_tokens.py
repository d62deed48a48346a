"""Give the runtime every token at which the source stops.

Mobius 0.1.0 reads only config.json, and neither builder reads the tokenizer. A chat model whose
end-of-turn token is named only there, or in generation_config.json, would never stop.
"""

from pathlib import Path

from pipelines.models import layout
from pipelines.runtime.tokenizer import stop_tokens


def complete(source: Path, artifact: Path, *, trust_remote_code: bool) -> None:
    config = layout.read_config(artifact)
    tokens = stop_tokens(source, trust_remote_code=trust_remote_code)
    if tokens:
        config["model"]["eos_token_id"] = tokens if len(tokens) > 1 else tokens[0]
        if config["model"].get("pad_token_id") is None:  # The builder copies config.json's missing stop token here.
            config["model"]["pad_token_id"] = tokens[0]
    layout.write_config(artifact, config)
