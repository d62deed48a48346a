"""The model card: the measured figures with their protocol, the source's licence, the recipe and usage."""

import json
from collections.abc import Sequence
from typing import Any

import yaml

from pipelines.judge import verdicts
from pipelines.plan import presets
from pipelines.publish import provenance, snippets
from pipelines.record import KnownReply, Record, Result
from pipelines.report import own_scores, sentences, tables, templates

PLOT = "olive-press.svg"
_MMLU_QUESTIONS = 14_042


def shown(record: Record, variants: Sequence[Result]) -> list[tables.Entry]:
    return [
        entry for entry in tables.entries([record]) if entry.is_baseline or any(entry.result is v for v in variants)
    ]


def _index(record: Record, variant: Result) -> dict[str, Any] | None:
    """Under `model-index` only: `.eval_results` feeds leaderboards, where a sample's score would mislead."""
    sample = verdicts.ranking(record)  # A score at chance would say nothing of the model.
    if sample and (score := verdicts.score_of(variant, sample)):
        available = record.data["questions"].available
        name = (
            f"{verdicts.score_title(variant, sample)} ({score.shots}-shot, {score.questions} of {available} questions)"
        )
        is_whole_copy = (score.source, available) == ("MMLU", _MMLU_QUESTIONS)
        kind = "cais/mmlu" if not record.spec.mmlu or is_whole_copy else "custom"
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


def _own_index(variant: Result) -> list[dict[str, Any]]:
    return [
        {
            "task": {"type": "text-generation"},
            "dataset": {"name": f"{score.data} ({score.asked} {score.noun})", "type": "custom"},
            "metrics": [
                {"type": score.metric, "value": round(100 * score.value, 2), "name": f"{score.name}, {variant.name}"}
            ],
        }
        for score in own_scores.of(variant).values()
    ]


def metadata(record: Record, repo: str, variants: Sequence[Result]) -> dict[str, Any]:
    origin = record.original or record.source
    fields = provenance.licence_of(record)
    fields |= provenance.lineage(origin, quantized=any(layer.bits <= 8 for v in variants for layer in v.layers))
    tags = ["onnx", "olive", "olive-press"]
    for variant in variants:
        tags += [variant.backend, variant.precision]
    fields |= {
        "library_name": "transformers.js" if len(variants) == 1 and variants[0].web else "onnxruntime-genai",
        "pipeline_tag": "automatic-speech-recognition" if origin.task == "speech" else "text-generation",
        "tags": list(dict.fromkeys(tags)),
    }
    results = [entry for variant in variants for entry in (*_own_index(variant), _index(record, variant)) if entry]
    if results:
        fields["model-index"] = [{"name": repo.rpartition("/")[2], "results": results}]
    return fields


def _as_json(reply: KnownReply) -> str:
    """A line for each key: indenting would give every token one."""
    lines = [f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in reply]
    return "{\n" + ",\n".join(lines) + "\n}"


def body(record: Record, repo: str, variants: Sequence[Result], *, with_plot: bool = True) -> str:
    rows = shown(record, variants)
    in_folders = len(variants) > 1
    about_others = tuple(f"{variant.name}: " for variant in record.variants if variant not in variants)
    cautions = [line for line in sentences.cautions(record) if not line.startswith(about_others)]
    recipes = [{variant.name: (variant.workflow or {}).get("passes")} for variant in variants]
    return templates.render(
        "card.md",
        title=repo.rpartition("/")[2],
        origin=record.original or record.source,
        variants=variants,
        in_folders=in_folders,
        preset=presets.of,
        summary=tables.summary(rows),
        plot=PLOT if with_plot else None,
        notes=cautions + sentences.protocol(record),
        examples=snippets.examples(record, repo, variants),
        replies=[(variant, _as_json(variant.known_reply)) for variant in variants if variant.known_reply],
        checks=tables.checks(rows),
        recipes=[json.dumps(recipe, indent=2) for recipe in recipes],
        versions=sentences.versions(record),
    )


def text(record: Record, repo: str, variants: Sequence[Result]) -> str:
    front = yaml.safe_dump(metadata(record, repo, variants), sort_keys=False, allow_unicode=True)
    return f"---\n{front}---\n\n{body(record, repo, variants)}"
