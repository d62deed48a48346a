"""`run`, `resume` and `recipe import`."""

import json
import signal
import threading
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from filelock import FileLock
from huggingface_hub import get_token

from pipelines.cli import run_options, say, watching
from pipelines.cli.viewing import print_records
from pipelines.data import files
from pipelines.errors import Refused
from pipelines.plan import imports, matrix
from pipelines.record import Gate, Record
from pipelines.report import previews, progress
from pipelines.service import reopening, runs, sizing
from pipelines.spec import RunSpec
from pipelines.store.database import Store


def run(arguments: Namespace) -> int:
    path = files.existing(arguments.matrix) if arguments.matrix else None
    return _run_specs(matrix.specs(arguments.models, path, run_options.given(arguments)), arguments)


def import_recipe(arguments: Namespace) -> int:
    workflow = files.read_settings(files.existing(arguments.file))
    imports.screen(workflow)
    return _run_specs(
        [RunSpec.parse(**{"model": imports.model_of(workflow)} | run_options.given(arguments), workflow=workflow)],
        arguments,
    )


def _run_specs(specs: list[RunSpec], arguments: Namespace) -> int:
    gated = any("max_loss" in spec.model_fields_set for spec in specs)
    if gated and not all(spec.asks_questions or spec.examples or spec.tasks for spec in specs):
        raise Refused("--max-loss needs a score to judge; keep mmlu in --measure, or give --examples or --tasks.")
    store, token = Store(), get_token()
    proposals = [runs.propose(store, spec, token) for spec in specs]
    for proposal in proposals:
        proposal.record.gate = Gate() if gated else None
    if arguments.dry_run:
        _print_proposals(proposals, arguments.json)
    for proposal in proposals:
        sizing.ensure_fits(store, proposal.record, proposal.estimate)
    if arguments.dry_run:
        return 0
    for note in dict.fromkeys(note for proposal in proposals for note in proposal.record.notes):
        say(note)
    records = _carry_out(store, [(proposal.record, runs.start(store, proposal)) for proposal in proposals], token)
    print_records(store, records, as_json=arguments.json)
    return max(map(_exit_status, records))


def _print_proposals(proposals: list[runs.Proposal], as_json: bool) -> None:
    described = []
    for proposal in proposals:
        record = proposal.record
        estimate = {line.name: asdict(line.needs) for line in proposal.estimate}
        described.append(record.model_dump(mode="json") | {"estimate": estimate})
        if not as_json:
            table = progress.estimate(proposal.estimate)
            print("\n".join([record.source.name, table.text(), *previews.text(record.data), *record.notes, ""]))
    if as_json:
        print(json.dumps(described[0] if len(described) == 1 else described, indent=1))


def _exit_status(record: Record) -> int:
    failing = record.gate.failing if record.gate and record.status == "done" else {}
    for name, reason in failing.items():
        say(f"{name} fails --max-loss. {reason}")
    return int(record.status != "done" or bool(failing))


def resume(arguments: Namespace) -> int:
    store = Store()
    run_id = store.resolve(arguments.run)
    questions = reopening.sample_size(store.load(run_id), arguments.questions) if arguments.questions else None
    more = RunSpec.parse(model="any", budget=arguments.budget, fit=arguments.fit)
    lock = reopening.reopen(store, run_id, questions=questions, sizes=more.sizes, more_s=more.budget)
    records = _carry_out(store, [(store.load(run_id), lock)], get_token())
    print_records(store, records, as_json=arguments.json)
    return _exit_status(records[0])


def _carry_out(store: Store, started: list[tuple[Record, FileLock]], token: str | None) -> list[Record]:
    interrupt = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interrupt.set())
    width = len(started) if started[0][0].spec.address else runs.at_once()
    with watching.watch() as show, ThreadPoolExecutor(width) as pool:

        def one(record: Record, lock: FileLock) -> Record:
            say(f"Run {record.id}: {record.source.name}. Its log is {store.log_path(record.id)}")
            return runs.carry_out(store, record.id, lock, token, interrupt, show)

        return list(pool.map(one, *zip(*started, strict=True)))
