"""The support table, generated from the catalog for the CLI and the docs."""

from pipelines.models import catalog
from pipelines.models import families as model_families
from pipelines.plan import presets
from pipelines.report.tables import Table
from pipelines.spec import BACKENDS

_EXPORTERS = {"PressModelBuilder": "builder", "PressMobiusBuilder": "Mobius"}
_OUTCOMES = ("passed", "failed", "not tried")


def families() -> Table:
    known, rows = catalog.load(), []
    for name, family in known.families.items():
        models = ", ".join(entry.id for entry in known.models if entry.family == name) or "any, by id or folder"
        tried = f"real weights: {', '.join(family.real)}" if family.real else "the architecture only"
        rows.append([family.title, tried, models])
    return Table("Families", ["Family", "Tried with", "Models in the catalog"], rows)


def decoders() -> Table:
    """Every text decoder that an exporter knows, those that passed their trial first."""
    known, rows = catalog.load(), []
    found = sorted(model_families.decoders().items(), key=lambda item: _OUTCOMES.index(item[1].outcome))
    for model_type, decoder in found:
        family = known.families.get(known.family_of(model_type) or "")
        status = "untested"
        if family:
            status = f"{family.title}; otherwise untested" if family.only else family.title
        rows.append([model_type, status, _EXPORTERS[decoder.exporter], f"{decoder.outcome}: {decoder.detail}"])
    return Table("Text decoders", ["Model type", "Family", "Exporter", "Shrunken trial"], rows)


def untested() -> Table:
    """The short form of `decoders`, without the catalog's families."""
    known = catalog.load()
    rows = [
        [model_type, decoder.outcome]
        for model_type, decoder in model_families.decoders().items()
        if decoder.outcome == "passed" and not known.family_of(model_type)
    ]
    return Table("Untested families", ["Untested family", "Shrunken trial"], rows)


def precisions() -> Table:
    def backends(precision: str, task: str) -> str:
        return ", ".join(backend for backend in BACKENDS if not presets.invalid_pair(backend, precision, task)) or "no"

    rows = [
        [name, backends(name, "text"), backends(name, "speech"), preset.description]
        for name, preset in presets.PRESETS.items()
    ]
    return Table("Precisions", ["Precision", "Language models", "Whisper", "Meaning"], rows)
