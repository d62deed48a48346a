"""A pushed web build's page, as a static Space of the same name."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from pipelines.errors import Failed, Refused
from pipelines.publish import commit, faults, push, web_page
from pipelines.publish.destination import Destination
from pipelines.publish.remote import Remote, Tree
from pipelines.record import Record, Result

# They isolate the page, without which wasm has one thread.
_HEADERS = {
    "cross-origin-embedder-policy": "require-corp",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "cross-origin",
}
_COPY = "build/"


def variant_for(variants: Sequence[Result], where: Destination) -> Result:
    """Ask before anything is pushed."""
    if where.pull_request:
        raise Refused("A demo needs its model published, which a pull request doesn't do; ask for one or the other.")
    found = next((variant for variant in variants if variant.web), None)
    if not found:
        raise Refused("A demo runs in a browser, and none of these variants does; choose a wasm or webgpu build.")
    return found


def _is_open(where: Destination) -> bool:
    try:
        info = Remote(where).info()
    except faults.FAULTS as error:
        raise Failed(faults.explain(error, where)) from None
    return not (info.private or info.gated)


def _copied_before(remote: Remote, tree: Tree) -> list[str]:
    return [name for name in tree.files if name.startswith(_COPY)]


def publish(record: Record, variants: Sequence[Result], where: Destination, report: commit.Report) -> commit.Outcome:
    """After the same variants were pushed to `where`.

    A static page has no token to read a private or gated model with, so then the Space is private and holds a copy.
    """
    variant, is_open = variant_for(variants, where), _is_open(where)
    files: dict[str, Path | bytes] = {}
    folder = f"{where.url}/resolve/main/{push.prefix_of(variant.name, len(variants))}"
    if not is_open:
        folder = _COPY
        files = {_COPY + name: path for name, path in push.checked_files(record, variant).items()}
    front = {
        "title": where.repo.rpartition("/")[2],
        "sdk": "static",
        "models": [where.repo],
        "custom_headers": _HEADERS,
    }
    readme = (
        f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n\nRuns {variant.name} of {where.url} in your browser.\n"
    )
    files |= {web_page.FILE: web_page.html(record, variant, folder=folder).encode(), "README.md": readme.encode()}
    space = replace(where, repo_type="space", sdk="static", private=not is_open)
    outcome = commit.commit(space, files, f"Run {variant.name} in a browser", report, _copied_before)
    return outcome._replace(text=f"The demo of {variant.name}: {outcome.text[0].lower()}{outcome.text[1:]}")
