"""The estimates against what each variant really took, for every finished run in the store."""

from pipelines.plan.estimates import Estimator, Needs

from benchmarks.harness import Scorecard
from pipelines.engine import sizing
from pipelines.plan import stages
from pipelines.store import cleaning, stage_cache
from pipelines.store.database import Store


def main() -> None:
    store, card, seen = Store(), Scorecard(), set()
    for record in (store.load(summary.id) for summary in store.summaries() if summary.status == "done"):
        plan, estimator = stages.plan(record), Estimator(record, sizing.speeds(store))
        for result, track in zip(record.results, [plan.baseline, *plan.variants], strict=True):
            name = f"{record.source.name.rpartition('/')[2]} {result.name} ({record.spec.passes})"
            chain = {stage.key: stage for last in track.stages() for stage in last.ancestry() if stage.kind != "source"}
            found = {key: stage_cache.outcome(store.home / "stages" / key) for key in chain}
            if name in seen or not chain or record.source.format == "onnx" or not all(found.values()):
                continue
            seen.add(name)
            said = sizing.total(map(estimator.needs, chain.values()))
            took = sizing.total(
                Needs(outcome["peak_memory_bytes"], cleaning.size_of(store.home / "stages" / key), outcome["seconds"])
                for key, outcome in found.items()
            )
            memos = {stage.inputs["memo"] for stage in chain.values() if "memo" in stage.inputs}
            took = sizing.total([took, *(Needs(0, cleaning.size_of(store.home / memo), 0) for memo in memos)])
            card.target(f"{name}: memory", said.memory_bytes / took.memory_bytes, at_least=0.7, at_most=1.3)
            if took.disk_bytes > 1e7:
                card.target(f"{name}: disk", said.disk_bytes / took.disk_bytes, at_least=0.7, at_most=1.3)
            card.target(f"{name}: time", said.seconds / took.seconds, at_least=0.5, at_most=2)
    card.finish()


if __name__ == "__main__":
    main()
