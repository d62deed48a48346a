"""The smoothed estimate on real scores, which benchmarks/margins.py keeps. With `-s`, each case prints its figures."""

import functools
from pathlib import Path

import numpy as np
import pytest

from pipelines.judge import findings, margins

SAMPLE, DRAWS = 200, 1000
KEPT = {path.stem: np.load(path) for path in sorted(Path(__file__).with_name("margins").glob("*.npz"))}
BUILDS = [(model, build) for model, kept in KEPT.items() for build in kept if build != "baseline"]


def flips(model, build):
    return (KEPT[model][build] > 0).astype(float) - (KEPT[model]["baseline"] > 0)


@functools.cache
def sampled(model, build):
    variant, baseline = (KEPT[model][name].astype(float) for name in (build, "baseline"))
    generator = np.random.default_rng(0)
    samples = [generator.choice(len(baseline), SAMPLE, replace=False) for _ in range(DRAWS)]
    return samples, [margins.estimate(variant[rows], baseline[rows]) for rows in samples]


def cases(builds, missed):
    miss = pytest.mark.xfail(strict=True, reason="A missed target; see docs/benchmarks.md.")
    return [pytest.param(*each, marks=miss if each == missed else ()) for each in builds]


@pytest.mark.parametrize(("model", "build"), cases(BUILDS, missed=("granite-4.0-350m-mmlu", "int8")))
def test_small_samples_cover_the_full_change(model, build):
    counted, (samples, found) = flips(model, build), sampled(model, build)
    covered = np.mean([each.interval[0] <= counted.mean() <= each.interval[1] for each in found])
    deltas = np.array([each.delta for each in found])
    gain = np.var([counted[rows].mean() for rows in samples]) / deltas.var()
    print(
        f"\n{model} {build}: change {100 * counted.mean():+.2f}, bias {100 * (deltas.mean() - counted.mean()):+.2f}, "
        f"{gain:.1f}x less variance, covered {covered:.1%}"
    )
    assert covered >= 0.9


@pytest.mark.parametrize(
    ("model", "build"),
    cases([each for each in BUILDS if flips(*each).mean() < 0], missed=("smollm2-135m-instruct-cloze", "int4-rtn")),
)
def test_a_loss_of_twice_the_tolerance_is_rarely_called_likely(model, build):
    tolerance, (_, found) = -flips(model, build).mean() / 2, sampled(model, build)
    excused = np.mean([findings.standing(-each.delta, -each.interval[0], tolerance) == "fine" for each in found])
    print(f"\n{model} {build}: likely {excused:.1%}")
    assert excused <= 0.05
