"""The model card: the measured figures with their protocol, the source's licence, the recipe and usage."""

import json
from collections.abc import Sequence
from typing import Any

import yaml

from pipelines.plan import presets
from pipelines.publish import snippets
from pipelines.record import Record, Result
from pipelines.report import tables, words
from pipelines.report.words import markdown

PLOT = "olive-press.svg"


def shown(record: Record, variants: Sequence[Result]) -> list[tables.Entry]:
    return [
        entry for entry in tables.entries([record]) if entry.is_baseline or any(entry.result is v for v in variants)
    ]


def _index(record: Record, variant: Result) -> dict[str, Any] | None:
    """Under `model-index` only: `.eval_results` feeds leaderboards, where a sample's score would mislead."""
    if score := variant.mmlu:
        name = (
            f"{score.source} ({score.shots}-shot, {score.questions} of {record.data['questions'].available} questions)"
        )
        kind = "cais/mmlu" if score.source.startswith("MMLU") else "custom"
        dataset = {"name": name, "type": kind, "args": {"num_few_shot": score.shots, "questions": score.questions}}
        task, metric = "text-generation", {"type": "accuracy", "value": round(100 * score.accuracy, 2)}
    elif speech := variant.speech:
        kind = "custom" if record.spec.audio else "openslr/librispeech_asr"
        dataset = {"name": f"{speech.source} ({speech.clips} clips)", "type": kind}
        task, metric = "automatic-speech-recognition", {"type": "wer", "value": round(100 * speech.wer, 2)}
    else:
        return None
    return {
        "task": {"type": task},
        "dataset": dataset,
        "metrics": [metric | {"name": f"{metric['type']}, {variant.name}"}],
    }


def metadata(record: Record, repo: str, variants: Sequence[Result]) -> dict[str, Any]:
    origin = record.original or record.source
    fields: dict[str, Any] = dict(origin.licence or record.source.licence)
    if origin.on_hub:
        fields["base_model"] = origin.name
        if any(layer.bits <= 8 for variant in variants for layer in variant.layers):
            fields["base_model_relation"] = "quantized"
    fields |= {
        "library_name": "onnxruntime-genai",
        "pipeline_tag": "automatic-speech-recognition" if origin.task == "speech" else "text-generation",
        "tags": list(
            dict.fromkeys(
                ["onnx", "olive", "olive-press", *(tag for v in variants for tag in (v.backend, v.precision))]
            )
        ),
    }
    if results := [result for variant in variants if (result := _index(record, variant))]:
        fields["model-index"] = [{"name": repo.rpartition("/")[2], "results": results}]
    return fields


def _kind(record: Record, variant: Result) -> str:
    if record.source.task == "speech":
        return "english-speech" if record.source.config.get("vocab_size") == 51864 else "speech"
    return "chat" if "chat_template.jinja" in variant.files else "text"


def _fenced(language: str, code: str) -> str:
    fence = "`" * max(3, code.count("`") + 1)
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def body(record: Record, repo: str, variants: Sequence[Result]) -> str:
    origin, rows, first = record.original or record.source, shown(record, variants), variants[0]
    several = len(variants) > 1
    others = tuple(f"{variant.name}: " for variant in record.variants if variant not in variants)
    notes = [*(line for line in words.cautions(record) if not line.startswith(others)), *words.protocol(record)]
    name = (
        f"[{markdown(origin.name)}](https://huggingface.co/{origin.name})" if origin.on_hub else markdown(origin.name)
    )
    parts = [
        f"# {markdown(repo.rpartition('/')[2])}",
        f"{name} (revision `{origin.revision[:12]}`) for onnxruntime-genai, built with Olive and checked and "
        "measured by Olive Press.",
        "\n".join(
            f"- {f'`{v.name}/`' if several else f'**{markdown(v.name)}**'}: {presets.of(v.precision).description}."
            + (f" {markdown(v.verdict.text)}" if v.verdict else "")
            for v in variants
        ),
        "## Measurements",
        tables.summary(rows).markdown(),
        f"![Size, speed and quality beside the baseline]({PLOT})",
        "\n".join(f"- {markdown(line)}" for line in notes),
        "## Use",
        _fenced("sh", f"pip install huggingface_hub {snippets.PACKAGES[first.backend]}"),
        _fenced("python", snippets.usage(repo, first.name if several else "", first.backend, _kind(record, first))),
        "## Checks",
        tables.checks(rows).markdown(),
        "## Recipe",
        "Passes whose names start with `Press` come with Olive Press; the others are Olive's own.",
        *(_fenced("json", json.dumps({v.name: (v.workflow or {}).get("passes")}, indent=2)) for v in variants),
        markdown(", ".join(f"{package} {version}" for package, version in record.versions.items())),
        "## Licence",
        "The source model's licence applies."
        if origin.licence
        else "The source states no licence, so none is claimed here.",
    ]
    return "\n\n".join(parts) + "\n"


def text(record: Record, repo: str, variants: Sequence[Result]) -> str:
    front = yaml.safe_dump(metadata(record, repo, variants), sort_keys=False, allow_unicode=True)
    return f"---\n{front}---\n\n{body(record, repo, variants)}"
