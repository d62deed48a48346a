"""Score the 3,000 shortest MMLU questions on a model and three builds, and keep the margins for the tests.

tests/judge/test_margins.py draws small samples from them, and with `-s` prints how the estimate did.
"""

import json
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import numpy as np

from benchmarks.harness import APP, run
from pipelines.data import question_files
from pipelines.judge import margins, verdicts

QUESTIONS = 3000
KEPT = APP.parent / "tests" / "judge" / "margins"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--mmlu", type=Path, required=True)
    parser.add_argument("--measure", choices=verdicts.SCORES, default="mmlu")
    parser.add_argument("--precision", default="int8,q4_k_m,int4-rtn")
    arguments = parser.parse_args()

    pool = question_files.read(arguments.mmlu).test
    shortest = sorted(pool, key=lambda question: len(question.lettered()))[:QUESTIONS]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "shortest.jsonl")
        file.write_text("\n".join(json.dumps(question._asdict()) for question in shortest))
        options = "--precision", arguments.precision, "--measure", arguments.measure, "--questions", "all"
        record = run(arguments.model, "--mmlu", file, *options)
    scores = {result.precision: verdicts.score_of(result, arguments.measure) for result in record.variants}
    scores["baseline"] = verdicts.score_of(record.baseline, arguments.measure)
    KEPT.mkdir(exist_ok=True)
    path = KEPT / f"{arguments.model.rpartition('/')[2].lower()}-{arguments.measure}.npz"
    np.savez_compressed(path, **{name: margins.of(score).astype(np.float16) for name, score in scores.items()})
    print(path)


if __name__ == "__main__":
    main()
