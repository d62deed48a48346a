"""What one open page is looking at, and the helpers that its tabs share."""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from html import escape
from typing import Any, TypeVar, cast

import gradio as gr

from components.chat import Chat
from pipelines.errors import Failed, Refused
from pipelines.plan import options

MOST_OTHERS = 5
Updates = dict[Any, Any]
F = TypeVar("F", bound=Callable[..., Any])
# Not a public API. That is no access control, which is why `Access` checks every call.
QUIET: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "concurrency_limit": None}
# For quick handlers of a field's every change. Side by side, an older change could finish last and be the one shown.
IN_ORDER: dict[str, Any] = QUIET | {"trigger_mode": "always_last", "concurrency_limit": 1}


@dataclass
class View:
    run: str | None = None
    others: list[str] = field(default_factory=list)
    judging: dict[str, Any] = field(default_factory=dict)  # The reader's own tolerance, over the run's.
    chat: Chat = field(default_factory=Chat)
    shows_storage: bool = False
    edits: int = 0  # Of the Build form.
    looked: dict[int, Any] = field(default_factory=dict)  # The models that it has named.
    seen: dict[str, Any] = field(default_factory=dict)

    def changed(self, part: str, state: Any) -> bool:
        """Redrawing resets a plot's zoom and a list's scroll, so a part is sent only when it differs."""
        different = part not in self.seen or self.seen[part] != state
        self.seen[part] = state
        return different

    def choose(self, run: str | None) -> None:
        """The runs to compare with stay, and the tolerance becomes the new run's own."""
        if run != self.run:
            self.run, self.judging = run, {}
            self.others = [other for other in self.others if other != run]


def explained(handler: F) -> F:
    """Show a refusal as a message. Gradio's messages are HTML, so it is escaped."""

    def shown(error: Exception) -> gr.Error:
        return gr.Error(
            escape(options.reworded(str(error), "page")), duration=15, title="That can't be done", print_exception=False
        )

    @functools.wraps(handler)
    def plain(*arguments: Any, **named: Any) -> Any:
        try:
            return handler(*arguments, **named)
        except (Refused, Failed) as error:
            raise shown(error) from None

    @functools.wraps(handler)
    def streaming(*arguments: Any, **named: Any) -> Iterator[Any]:
        try:
            yield from handler(*arguments, **named)
        except (Refused, Failed) as error:
            raise shown(error) from None

    return cast(F, streaming if inspect.isgeneratorfunction(handler) else plain)


def empty(title: str, advice: str) -> str:
    return f'<div class="op-empty"><h3>{escape(title)}</h3><p>{escape(advice)}</p></div>'


def html(value: str = "", **settings: Any) -> gr.HTML:
    return gr.HTML(value, padding=False, apply_default_css=False, **settings)
