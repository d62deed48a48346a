"""The named endpoints for `gradio_client`: /submit, /status and /result."""

from typing import Any

import gradio as gr
from gradio.events import api

from components.access import Access
from components.view import explained
from pipelines.report import words
from pipelines.spec import DEFAULT_QUESTIONS, RunSpec
from pipelines.store import examples


def add(access: Access) -> None:
    @explained
    def submit(
        request: gr.Request,
        model: str,
        backend: str = "",
        precision: str = "",
        measure: str = "mmlu,drift,speed",
        questions: int = DEFAULT_QUESTIONS,
        fit: str = "",
    ) -> str:
        """Queue a run and return its id. Lists are comma-separated, as on the command line."""
        spec = RunSpec.parse(
            model=model, backend=backend, precision=precision, measure=measure, questions=questions, fit=fit or None
        )
        return access.submit(access.gate.visitor(request), [spec])[0]

    @explained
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
            "remaining_s": words.remaining_s(record),
        }

    @explained
    def result(request: gr.Request, run: str) -> dict[str, Any]:
        """The run's result record, without the server's paths: the client would take a `path` for a file to fetch."""
        return examples.portable(access.record(access.gate.visitor(request), run)).model_dump(mode="json")

    for endpoint in (submit, status, result):
        api(endpoint, api_name=endpoint.__name__, concurrency_limit=None)
