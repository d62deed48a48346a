"""A run's workflows in the folder layout of microsoft/olive-recipes."""

import json
from pathlib import Path
from typing import Any

import yaml

from pipelines.errors import Refused
from pipelines.passes import PASSES, package_config
from pipelines.plan import recipes
from pipelines.record import Record, Result
from pipelines.report import tables, words
from pipelines.stages.base import data_path
from pipelines.store.database import Store

PACKAGE_CONFIG = "olive_press_package.json"
_CALIBRATION = "calibration.txt"
_RUNTIMES = {"cuda": ("onnxruntime-gpu", "onnxruntime-genai-cuda")}


def _with_eval(workflow: dict[str, Any]) -> dict[str, Any]:
    evaluator = {"type": "LMEvaluator", "tasks": ["mmlu"], "batch_size": 1, "max_length": 2048}
    return workflow | {
        "evaluators": {"mmlu": evaluator},
        "evaluator": "mmlu",
        "evaluate_input_model": not workflow["passes"],
    }


def _standalone(record: Record, variant: Result) -> dict[str, Any]:
    model = record.source.location
    text = json.dumps(variant.workflow).replace('"$source"', json.dumps(model)).replace("$calibration", _CALIBRATION)
    workflow: dict[str, Any] = json.loads(text)
    workflow["input_model"]["model_path"] = model
    name = f"{variant.backend}_{variant.precision}"
    return workflow | {"output_dir": f"model_{name}", "cache_dir": f"cache_{name}"}


def _readme(record: Record, results: list[Result], workflows: dict[str, dict[str, Any]], ours: list[str]) -> str:
    option = f" --package-config {PACKAGE_CONFIG}" if ours else ""
    commands = "\n".join(f"olive run --config {name}{option}" for name in workflows)
    rows = [entry for entry in tables.entries([record]) if entry.is_baseline or entry.result in results]
    needs = (
        f"These workflows use {', '.join(ours)} from Olive Press. Install it (`pip install .` in its folder) and pass "
        f"`{PACKAGE_CONFIG}`, which registers its passes with Olive.\n\n"
    )
    notes = "\n".join(f"- {words.markdown(line)}" for line in (*words.cautions(record), *words.protocol(record)))
    return (
        f"# {words.markdown(record.source.name)}\n\n{needs if ours else ''}```sh\npip install -r "
        f"requirements.txt\n{commands}\n```\n\n"
        f"## Measured results\n\n{tables.summary(rows).markdown()}\n\n{notes}\n"
    )


def files(store: Store, record: Record) -> dict[str, str]:
    built = [variant for variant in record.variants if variant.status == "done"]
    if record.source.format != "pytorch" or not built:
        raise Refused(
            f"Run {record.id} has no finished build from a PyTorch model, so it has no recipe; choose another run."
        )
    root = record.source.name.replace("/", "-")
    stem = "".join(character if character.isalnum() or character in "._-" else "_" for character in root)
    baseline = recipes.wrap(record.spec, record.source, "cpu", {})
    baseline["input_model"]["model_path"] = record.source.location
    found: dict[str, str] = {}
    for folder in ("baseline", *dict.fromkeys(variant.backend for variant in built)):
        results = [variant for variant in built if variant.backend == folder]
        workflows = {f"{stem}_{folder}_{v.precision}.json": _standalone(record, v) for v in results}
        if record.source.task == "text":
            twins = workflows or {f"{stem}_pytorch.json": baseline}
            workflows |= {
                name.removesuffix(".json") + "_with_eval.json": _with_eval(flow) for name, flow in twins.items()
            }
        ours = sorted({step["type"] for flow in workflows.values() for step in flow["passes"].values()} & set(PASSES))
        target = {
            "devices": "gpu" if folder in {"cuda", "webgpu"} else "cpu",
            "eps": recipes.PROVIDERS.get(folder, "CPUExecutionProvider"),
        }
        info = {
            "arch": record.source.family,
            "recipes": [{"name": Path(name).stem, "file": name} | target for name in workflows],
        }
        runtimes = dict(zip(("onnxruntime", "onnxruntime-genai"), _RUNTIMES.get(folder, ()), strict=False))
        pins = [
            f"{runtimes.get(name, name)}=={version.partition('+')[0]}"
            for name, version in record.versions.items()
            if name != "olive-press"
        ]
        texts = {name: json.dumps(flow, indent=4) + "\n" for name, flow in workflows.items()}
        texts |= {
            "info.yaml": yaml.safe_dump(info, sort_keys=False),
            "README.md": _readme(record, results, workflows, ours),
            "requirements.txt": "\n".join([*pins, "opentelemetry-sdk==1.45.3", "accelerate", ""]),
        }
        if ours:
            texts[PACKAGE_CONFIG] = json.dumps(package_config(), indent=1)
        if "$calibration" in json.dumps([variant.workflow for variant in results]) and not record.recorded:
            texts[_CALIBRATION] = (store.home / data_path(record.data["calibration"].fingerprint)).read_text(
                encoding="utf-8"
            )
        found |= {f"{stem}/{folder}/{name}": text for name, text in texts.items()}
    return found


def write(store: Store, record: Record, output: Path, *, replace: bool = False) -> Path:
    texts = files(store, record)
    for name, text in texts.items():
        if not replace and (output / name).exists() and (output / name).read_text(encoding="utf-8") != text:
            raise Refused(f"{output / name} exists with other content; add --replace, or choose another --output.")
    for name, text in texts.items():
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (output / name).write_text(text, encoding="utf-8")
    return output / next(iter(texts)).split("/")[0]
