"""A view as an address, and back. The page's own address, its links and its downloads are all made here."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from components.view import MOST_OTHERS, View
from pipelines.spec import JUDGING_OPTIONS, RunSpec

# Sets the given parameters of the browser's address, and leaves others, such as the theme, alone. Gradio selects
# the first tab before the server has read the address, so nothing is written until the server has named a run.
# A Space is a frame, whose surrounding page takes the address from a message.
FOLLOW = """(changes) => {
    const parameters = Object.assign(window.olivePressView ??= {}, changes);
    if (!("run" in parameters)) return;
    const address = new URL(location);
    for (const [name, value] of Object.entries(parameters)) {
        if (value === null) address.searchParams.delete(name);
        else address.searchParams.set(name, value);
    }
    history.replaceState(history.state, "", address);
    if (parent !== window) parent.postMessage({queryString: address.search}, "https://huggingface.co");
}"""


def parameters(view: View) -> dict[str, Any]:
    """None for those that the view doesn't set. The tab is not among them, since only the browser knows it."""
    judging = {name: view.judging.get(name) for name in JUDGING_OPTIONS}
    return {"run": view.run, "with": ",".join(view.others) or None} | judging


def query(view: View, **changes: str | None) -> str:
    return "?" + urlencode({name: value for name, value in (parameters(view) | changes).items() if value is not None})


def judging_in(given: Mapping[str, Any]) -> dict[str, Any]:
    named = {name: given[name] for name in JUDGING_OPTIONS if name in given}
    return RunSpec.parse(model="any", **named).model_dump(include=set(named))


def others_in(given: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys(filter(None, given.get("with", "").split(","))))[:MOST_OTHERS]
