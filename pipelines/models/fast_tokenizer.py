"""Making the tokenizer.json that the runtime reads, for a checkpoint that has only older files."""

import json
import re
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from transformers import AutoTokenizer
from transformers.tokenization_utils_base import generate_merges

from pipelines.errors import Failed


def write(folder: Path, *, trust_remote_code: bool) -> None:
    try:
        AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code).save_pretrained(folder)
        pieces = folder / "tokenizer.model"
        processor = SentencePieceProcessor(str(pieces)) if pieces.is_file() else None
    except Exception as error:  # Each of transformers' converters fails in its own way.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise Failed(f"The tokenizer can't be read ({cause}); save it with `tokenizer.save_pretrained`.") from None
    if not (folder / "tokenizer.json").is_file():
        raise Failed("transformers can't turn this tokenizer into a tokenizer.json, which the runtime needs; add one.")
    if processor:
        _follow_sentencepiece(folder / "tokenizer.json", processor)


def _follow_sentencepiece(path: Path, processor: SentencePieceProcessor) -> None:
    """Two things in transformers 5.27's conversion make other tokens than the model was trained on."""
    tokenizer = json.loads(path.read_text(encoding="utf-8"))
    model = tokenizer["model"]
    if model["type"] != "BPE":
        return
    # LlamaTokenizer ranks merges by token number and not by score, which splits runs of spaces wrongly.
    scores = {processor.id_to_piece(number): processor.get_score(number) for number in range(len(processor))}
    model["merges"] = generate_merges(model["vocab"], {k: v for k, v in scores.items() if k in model["vocab"]})

    # The general converter isolates user-defined symbols with a pattern. The runtime takes that for the pattern of a
    # word, and spells everything else letter by letter. Added tokens are isolated by both.
    steps = (tokenizer["pre_tokenizer"] or {}).get("pretokenizers", [])
    added = {token["content"] for token in tokenizer["added_tokens"]}
    for step in [step for step in steps if step["type"] == "Split"]:
        steps.remove(step)
        symbol = re.compile(step["pattern"]["Regex"])
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        tokenizer["added_tokens"] += [
            {"id": number, "content": piece, **flags}
            for piece, number in model["vocab"].items()
            if symbol.fullmatch(piece) and piece not in added
        ]
    path.write_text(json.dumps(tokenizer, ensure_ascii=False), encoding="utf-8")
