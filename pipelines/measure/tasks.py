"""Any other lm-eval task, by name."""

from collections.abc import Sequence
from typing import Any

from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

from pipelines.errors import Failed
from pipelines.measure import intervals
from pipelines.measure.scorer import Scorer


def evaluate(
    scorer: Scorer, tasks: Sequence[str], *, limit: int, shots: int, chat_template: bool, path: str | None
) -> list[dict[str, Any]]:
    try:
        outcome = simple_evaluate(
            scorer,
            tasks=list(tasks),
            limit=limit,
            num_fewshot=shots or None,
            apply_chat_template=chat_template,
            task_manager=TaskManager(include_path=path),
            bootstrap_iters=1000,
            log_samples=False,
        )
    except (ConnectionError, FileNotFoundError) as error:
        raise Failed(
            f"A task's data set can't be fetched ({error}); use --task-path for one on local files."
        ) from error

    scores = []
    for task, metrics in outcome["results"].items():
        if task not in outcome["n-samples"]:  # A group; its members are listed themselves.
            continue
        samples = outcome["n-samples"][task]["effective"]
        for key, value in metrics.items():
            metric, comma, view = key.partition(",")
            if not comma or metric.endswith("_stderr") or not isinstance(value, int | float):
                continue
            spread = metrics.get(f"{metric}_stderr,{view}")
            interval = None
            if metric in {"acc", "acc_norm", "exact_match"}:
                interval = intervals.wilson(round(value * samples), samples)
            elif isinstance(spread, float):
                interval = (value - intervals.Z * spread, value + intervals.Z * spread)
            name = metric if view == "none" else f"{metric} ({view})"
            scores.append({"task": task, "metric": name, "value": value, "interval": interval, "samples": samples})
    return scores
