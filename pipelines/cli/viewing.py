"""`list`, `show`, `report`, `catalog` and `doctor`."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from pipelines import machine
from pipelines.cli import say
from pipelines.errors import Refused
from pipelines.models import catalog as known
from pipelines.record import Record
from pipelines.report import changes, documents, format, progress, sentences, support, tables
from pipelines.service import changed_replies, runs
from pipelines.service import doctor as diagnosis
from pipelines.store import examples
from pipelines.store.database import Store


def find(store: Store, name: str) -> Record:
    return examples.load().get(name) or store.get(store.resolve(name))


def print_records(store: Store, records: Sequence[Record], *, as_json: bool) -> None:
    if as_json:
        print(documents.render("json", records))
    for record in records:
        problems = [
            f"{sentences.label(record, result)} failed. {result.error}" for result in record.results if result.error
        ]
        for problem in problems or filter(None, [record.error]):
            say(problem)
        if not as_json:
            state = progress.line(record) if record.status == "running" else record.status
            print(
                f"\n{record.id}  {record.source.name}  {state}\n\n{tables.summary(tables.entries([record])).text()}\n"
            )
            if record.baseline.examples:
                print(tables.examples(tables.entries([record])).text(), end="\n\n")
            if changed := changed_replies.of(store, record):
                print(changes.text(changed), end="\n\n")
            print(
                "\n".join(
                    [
                        sentences.answer(record),
                        sentences.reason(record),
                        "",
                        *sentences.cautions(record),
                        *sentences.protocol(record),
                    ]
                )
            )


def list_runs(arguments: Namespace) -> int:
    store = Store()
    summaries = store.summaries()
    if arguments.json:
        print(f"[{','.join(store.load(summary.id).model_dump_json(ensure_ascii=True) for summary in summaries)}]")
    elif summaries:
        rows = [[s.id, s.created[:16].replace("T", " "), s.status, s.model, s.variants] for s in summaries]
        print(tables.Table("Runs", ["Run", "Started (UTC)", "Status", "Model", "Variants"], rows).text())
    else:
        say(f"No runs yet. Start one with `olive-press run MODEL`, or show an example: {', '.join(examples.load())}.")
    return 0


def show(arguments: Namespace) -> int:
    store = Store()
    print_records(store, [find(store, arguments.run)], as_json=arguments.json)
    return 0


def report(arguments: Namespace) -> int:
    store, output = Store(), Path(arguments.output).expanduser()
    records = [find(store, name) for name in arguments.runs]
    flips = tables.flips(records[0], runs.sample_of(store, records[0]))
    text = documents.render(output.suffix, records, flips, changed_replies.to_share(store, records[0]))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise Refused(f"{output} can't be written ({error.strerror}); choose another --output.") from None
    say(f"Wrote {output}")
    return 0


def catalog(arguments: Namespace) -> int:
    if arguments.json:
        print(known.load().model_dump_json(indent=1))
        return 0
    families = known.load().families
    rows = [[entry.id, families[entry.family].title] for entry in known.load().models]
    tried = support.families()
    print(tables.Table("Models", ["Model", "Family"], rows).text(), end="\n\n")
    print(tables.Table(tried.title, tried.header[:2], [row[:2] for row in tried.rows]).text(), end="\n\n")
    print(support.untested().text(), end="\n\n")
    print(support.precisions().text())
    return 0


def doctor(arguments: Namespace) -> int:
    found, hardware = diagnosis.abilities(), machine.hardware()
    if arguments.json:
        print(
            json.dumps(
                {"hardware": hardware, "versions": machine.versions(), "backends": [a._asdict() for a in found]},
                indent=1,
            )
        )
    else:
        print(f"{machine.describe('cpu')}, {format.size(hardware['memory_bytes'])} of memory. Store: {Store().home}")
        print(", ".join(f"{name} {version}" for name, version in machine.versions().items()), end="\n\n")
        print(
            tables.Table("Backends", ["Backend", "Builds", "Runs", "Times"], [list(a[:4]) for a in found]).text(),
            end="\n\n",
        )
        print("\n".join(f"{ability.backend}: {ability.advice}" for ability in found if ability.advice))
        if advice := diagnosis.gpu_advice():
            print(advice)
    return int(found[0].builds == "no")
