"""The named endpoints for `gradio_client`: /submit, /status and /result."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import gradio as gr
from gradio.events import api

from components.access import Access
from pipelines.errors import Failed, Refused
from pipelines.plan import options
from pipelines.report import progress
from pipelines.spec import OPTIONS, RunSpec
from pipelines.store import examples

_RELEASED_ORDER = ("backend", "precision", "measure", "questions", "fit")  # Callers may give these by position.


def _explained(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    """A program gets a refusal as plain text, with options named as it names them."""

    @functools.wraps(endpoint)
    def answer(*arguments: Any) -> Any:
        try:
            return endpoint(*arguments)
        except (Refused, Failed) as error:
            raise gr.Error(options.reworded(str(error), "api"), print_exception=False) from None

    return answer


def _parameter(name: str) -> inspect.Parameter:
    default = options.default(name)
    if not isinstance(default, int | float):
        default = options.default_text(name)
    return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=type(default))


def _submitting(access: Access) -> Callable[..., str]:
    names = [name for name, option in OPTIONS.items() if option.visitors or not access.shared]
    names = list(dict.fromkeys([*_RELEASED_ORDER, *names]))

    def submit(request: gr.Request, model: str, *values: Any) -> str:
        """Queue a run and return its id. The options are those of the command line, with lists comma-separated."""
        given = {name: value for name, value in zip(names, values, strict=False) if value != "" or name == "measure"}
        return access.submit(access.gate.visitor(request), [RunSpec.parse(model=model, **given)])[0]

    signature = inspect.signature(submit)
    parameters = [*list(signature.parameters.values())[:2], *map(_parameter, names)]
    submit.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    submit.__annotations__ = {each.name: each.annotation for each in parameters} | {"return": str}
    return submit


def add(access: Access) -> None:
    def status(request: gr.Request, run: str) -> dict[str, Any]:
        """A run's status, its error if any, its variants' statuses and the seconds it may still take."""
        access.store.notice_interruptions()
        record = access.record(access.gate.visitor(request), run)
        variants = {variant.name: variant.status for variant in record.variants}
        return {
            "id": record.id,
            "status": record.status,
            "error": record.error,
            "variants": variants,
            "remaining_s": progress.remaining_s(record),
        }

    def result(request: gr.Request, run: str) -> dict[str, Any]:
        """The run's result record, without the server's paths: the client would take a `path` for a file to fetch."""
        return examples.portable(access.record(access.gate.visitor(request), run)).model_dump(mode="json")

    for endpoint in (_submitting(access), status, result):
        api(_explained(endpoint), api_name=endpoint.__name__, concurrency_limit=None)
