"""`cancel`, `delete`, `storage` and `clean`."""

from argparse import Namespace

from pipelines.cli import say
from pipelines.report import format
from pipelines.report.tables import Table
from pipelines.service import runs
from pipelines.store import cleaning
from pipelines.store.database import Store


def cancel(arguments: Namespace) -> int:
    store = Store()
    record = runs.cancel(store, store.resolve(arguments.run))
    say(f"Run {record.id} is {record.status}.")
    return 0


def delete(arguments: Namespace) -> int:
    store = Store()
    run_id = store.resolve(arguments.run)
    say(f"Deleted {run_id}, which freed {format.size(cleaning.delete(store, run_id))}.")
    return 0


def show_storage(arguments: Namespace) -> int:
    store = Store()
    kinds, runs = cleaning.usage(store)
    print(
        Table("Storage", [str(store.home), "Size"], [[kind, format.size(size)] for kind, size in kinds]).text(),
        end="\n\n",
    )
    largest = sorted(runs.items(), key=lambda item: -item[1])[:20]
    print(
        Table("Runs", ["Largest runs", "Artifacts"], [[run_id, format.size(size)] for run_id, size in largest]).text()
    )
    return 0


def clean(arguments: Namespace) -> int:
    say(
        f"Freed {format.size(cleaning.clean(Store()))}. Downloads are in the Hugging Face cache; "
        "`hf cache ls` lists them."
    )
    return 0
