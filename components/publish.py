"""The Publish tab: choose variants, read their card, push."""

import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from html import escape

import gradio as gr

from components.access import Access
from components.view import QUIET, Updates, View, empty, explained, html
from pipelines.errors import Failed, Refused
from pipelines.judge import verdicts
from pipelines.publish import card, card_plot, commit, push
from pipelines.record import Record
from pipelines.report import panels
from pipelines.spec import clean_model
from pipelines.store.artifacts import variant_of


class PublishTab:
    def __init__(self, access: Access, view: gr.State) -> None:
        self._access = access
        self._notice = html()
        with gr.Row(visible=False) as self._body:
            with gr.Column(scale=2):
                with gr.Group():
                    self._variants = gr.CheckboxGroup(
                        [], label="Variants to publish", info="Several become folders of one repository."
                    )
                    self._repo = gr.Textbox(
                        label="Repository",
                        max_lines=1,
                        info="owner/name; the owner may be an organisation. Without one, it is you.",
                    )
                    fallback = "your sign-in, if it is with Hugging Face" if access.shared else "this machine's"
                    token = gr.Textbox(
                        label="Hugging Face token",
                        type="password",
                        info=f"Used for this push only. Leave it empty to use {fallback}.",
                    )
                    self._private = gr.Checkbox(label="Private")
                    proposal = gr.Checkbox(label="Open a pull request")
                button = gr.Button("Push to the Hub", variant="primary")
                self._status = html()
                self._replace = gr.Button("Replace those files", variant="stop", visible=False)
            with gr.Column(scale=3, elem_classes="op-card"):
                self._plot = html()
                self._card = gr.Markdown(latex_delimiters=[])
        self.outputs = [
            self._notice,
            self._body,
            self._variants,
            self._repo,
            self._private,
            self._status,
            self._replace,
            self._plot,
            self._card,
        ]

        chosen = [view, self._variants, self._repo]
        gr.on(
            [self._variants.input, self._repo.blur],
            self._on_choice,
            chosen,
            [self._plot, self._card, self._replace],
            **QUIET,
        )
        for trigger, replace in ((button, False), (self._replace, True)):
            trigger.click(
                self._on_push,
                [*chosen, token, self._private, proposal, gr.State(replace)],
                [self._status, self._replace],
                **QUIET,
            )

    def _preview(self, record: Record, names: list[str], repo: str) -> Updates:
        variants = [variant_of(record, name) for name in names]
        if not variants:
            return {self._plot: "", self._card: "Tick a variant to see its model card."}
        body = card.body(record, repo if "/" in repo else f"you/{repo}", variants, with_plot=False)
        return {self._plot: card_plot.svg(card.shown(record, variants)), self._card: body}

    @explained
    def _on_choice(self, view: View, names: list[str], repo: str, request: gr.Request) -> Updates:
        record = self._access.record(self._access.gate.visitor(request), view.run)
        return self._preview(record, names, repo.strip()) | {self._replace: gr.update(visible=False)}

    def _on_push(
        self,
        view: View,
        names: list[str],
        repo: str,
        token: str,
        private: bool,
        proposal: bool,
        replace: bool,
        request: gr.Request,
    ) -> Iterator[Updates]:
        steps: queue.SimpleQueue[tuple[float, str] | None] = queue.SimpleQueue()

        def send() -> str:
            visitor = self._access.gate.visitor(request)
            record = self._access.record(visitor, self._access.own(visitor, view.run).id)
            if not names:
                raise Refused("No variant is ticked; choose at least one.")
            key = token.strip() or visitor.token
            where = commit.Destination.checked(
                commit.with_owner(clean_model(repo), key), key, private=private, pull_request=proposal, replace=replace
            )
            return push.push(record, [variant_of(record, name) for name in names], where, lambda *step: steps.put(step))

        steps.put((0.0, "Checking the files"))
        pool = ThreadPoolExecutor(1)  # Not waited for: a push goes on if the tab is closed.
        sending = pool.submit(send)
        sending.add_done_callback(lambda _: steps.put(None))
        pool.shutdown(wait=False)
        while step := steps.get():
            bar = (
                f'<p class="op-notice"><progress value="{step[0]:.2f}" aria-label="progress"></progress> '
                f"{escape(step[1])}</p>"
            )
            yield {self._status: bar, self._replace: gr.update(visible=False)}
        try:
            url = escape(sending.result())
            yield {
                self._status: '<p class="op-notice op-success" role="status">Published and verified: <a '
                f'href="{url}" target="_blank" rel="noopener">{url}</a></p>'
            }
        except (Refused, Failed) as error:
            yield {
                self._status: panels.notice(str(error), "error"),
                self._replace: gr.update(visible=isinstance(error, commit.WouldReplace)),
            }

    def refresh(self, view: View, record: Record | None) -> Updates:
        names = [variant.name for variant in record.variants if variant.status == "done"] if record else []
        if not view.changed("publish", (view.run, names, record and record.finished)):
            return {}
        if not record or not (best := verdicts.featured(record)):
            advice = "A variant can be published once it has passed its checks and been measured."
            return {self._notice: empty("Nothing to publish yet", advice), self._body: gr.update(visible=False)}
        note = "This is the card that the example would get. It has no weights, so it can't be pushed."
        repo = push.default_name(record)
        fresh = {
            self._repo: repo,
            self._private: push.is_restricted(record),
            self._status: "",
            self._replace: gr.update(visible=False),
        }
        return (
            self._preview(record, [best.name], repo)
            | (fresh if view.changed("published run", view.run) else {})
            | {
                self._notice: panels.notice(note) if record.recorded else "",
                self._body: gr.update(visible=True),
                self._variants: gr.update(choices=names, value=[best.name]),
            }
        )
