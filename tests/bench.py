"""Runs a plan's real stage functions in the test's own process, which saves a start-up for each."""

import importlib
import json
import shutil

from pipelines.engine import results, worker
from pipelines.job import Job
from pipelines.judge import verdicts
from pipelines.plan import request, stages
from pipelines.spec import RunSpec
from pipelines.store.database import Store


class Bench:
    def __init__(self, home):
        self.store, self._results = Store(home), {}

    def folder(self, stage):
        return self.store.home / "stages" / stage.key

    def stage(self, stage):
        if stage.key not in self._results:
            for earlier in stage.needs:
                self.stage(earlier)
            inputs = {
                name: self.store.home / item if isinstance(item, str) else self.folder(item)
                for name, item in stage.inputs.items()
            }
            job = Job(
                json.loads(json.dumps(stage.options)), inputs, self.folder(stage), self.store.home / "tmp" / stage.key
            )
            for folder in (job.output, job.scratch):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
            module, _, name = worker.FUNCTIONS[stage.kind].partition(":")
            self._results[stage.key] = getattr(importlib.import_module(f"pipelines.{module}"), name)(job)
            shutil.rmtree(job.scratch)
        return self._results[stage.key]

    def prepare(self, model, **options):
        defaults = {"measure": "none", "effort": "quick"}
        prepared = request.prepare(RunSpec.parse(model=str(model), **defaults | options), False)
        self.store.add(prepared.record, prepared.contents, unattended=True)
        return prepared.record

    def run(self, model, **options):
        """The finished record. Anything that fails raises."""
        record = self.prepare(model, **options)
        plan = stages.plan(record)
        for result, track in zip(record.results, [plan.baseline, *plan.variants], strict=True):
            for stage in track.stages():
                results.enter(result, stage, self.stage(stage), record.spec.fit if result.precision == "fit" else None)
            result.status, result.path = "done", str(self.folder(track.model) / "model")
        record.status = "done"
        verdicts.judge(record)
        self.store.save(record)
        return record
