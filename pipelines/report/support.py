"""The support table, generated from the catalog for the CLI and the docs."""

from pipelines.models import catalog
from pipelines.plan import presets
from pipelines.report.tables import Table
from pipelines.spec import BACKENDS


def families() -> Table:
    known, rows = catalog.load(), []
    for name, family in known.families.items():
        models = ", ".join(entry.id for entry in known.models if entry.family == name) or "any, by id or folder"
        tried = f"real weights: {', '.join(family.real)}" if family.real else "the architecture only"
        rows.append([family.title, tried, models])
    return Table("Families", ["Family", "Tried with", "Models in the catalog"], rows)


def precisions() -> Table:
    def backends(precision: str, task: str) -> str:
        return ", ".join(backend for backend in BACKENDS if not presets.invalid_pair(backend, precision, task)) or "no"

    rows = [
        [name, backends(name, "text"), backends(name, "speech"), preset.description]
        for name, preset in presets.PRESETS.items()
    ]
    return Table("Precisions", ["Precision", "Language models", "Whisper", "Meaning"], rows)
