"""The Try it tab: two variants side by side, in conversation or on a clip."""

import time
from collections.abc import Iterator
from html import escape
from typing import Any

import gradio as gr

from components.access import Access
from components.view import QUIET, Updates, View, empty, explained, html
from pipelines.errors import Refused
from pipelines.record import Record
from pipelines.store.artifacts import artifact_of, variant_of

Messages = list[dict[str, str]]
_REPLY_TOKENS = 160
_LONGEST_MESSAGE = 8000
_REDRAW_S = 0.08


def _pane(messages: Messages, status: str) -> str:
    """A model's words are shown as text, never as Markdown or HTML."""
    bubbles = "".join(f'<p class="op-{message["role"]}">{escape(message["content"])}</p>' for message in messages)
    return f'<div class="op-chat" role="log"><div>{bubbles}</div></div><p class="op-rate">{escape(status)}</p>'


class TryTab:
    def __init__(self, access: Access, view: gr.State) -> None:
        self._access = access
        self._notice = html()
        self._talks = gr.State([[], []])
        self._sides, self._panes = [], []
        with gr.Column(visible=False) as self._body:
            with gr.Row():
                for side in ("Left", "Right"):
                    with gr.Column():
                        self._sides.append(gr.Dropdown([], label=f"{side} variant", filterable=False))
                        self._panes.append(html(_pane([], "")))
            self._message = gr.Textbox(
                label="Message", placeholder="Ask both something", submit_btn="Send", max_length=_LONGEST_MESSAGE
            )
            self._clip = gr.Audio(sources=["upload", "microphone"], type="filepath", label="A clip to transcribe")
            clear = gr.Button("Clear")
        self.outputs = [self._notice, self._body, *self._sides, self._message, self._clip, *self._panes, self._talks]

        asked = [view, *self._sides, self._talks]
        self._message.submit(self._on_message, [*asked, self._message], [*self._panes, self._message], **QUIET)
        gr.on([self._clip.upload, self._clip.stop_recording], self._on_clip, [*asked, self._clip], self._panes, **QUIET)
        gr.on(
            [clear.click, *(side.input for side in self._sides)],
            self._cleared,
            None,
            [*self._panes, self._talks],
            **QUIET,
        )

    def _cleared(self) -> Updates:
        return {pane: _pane([], "") for pane in self._panes} | {self._talks: [[], []]}

    def _replies(
        self, view: View, names: list[str], talks: list[Messages], question: dict[str, Any], request: gr.Request
    ) -> Iterator[Updates]:
        visitor = self._access.gate.visitor(request)
        record = self._access.record(visitor, self._access.own(visitor, view.run).id)
        folders = [artifact_of(record, variant_of(record, name)) for name in names]
        asked = [[*talk, {"role": "user", "content": question.get("text", "(a clip)")}] for talk in talks]
        settings = {"tokens": _REPLY_TOKENS, "language": record.spec.language}
        questions = [
            (folder, question | settings | {"messages": talk}) for folder, talk in zip(folders, asked, strict=True)
        ]
        shown = {
            pane: _pane(talk, "Waiting for its turn, or loading…")
            for pane, talk in zip(self._panes, asked, strict=True)
        }
        yield dict(shown)
        finished, drawn_at = list(asked), 0.0
        for index, reply in self._access.playground.ask(questions):
            finished[index] = [*asked[index], {"role": "assistant", "content": reply["text"]}]
            unit = "× real time" if "clip" in question else " tokens/s"
            rate = f"{reply['rate']:.1f}{unit} on" if reply["rate"] else "Ran on"
            shown[self._panes[index]] = _pane(finished[index], f"{rate} {reply['ran_on']}")
            if time.monotonic() - drawn_at > _REDRAW_S:
                drawn_at = time.monotonic()
                yield dict(shown)
        talks[:] = finished
        yield shown

    @explained
    def _on_message(
        self, view: View, left: str, right: str, talks: list[Messages], text: str, request: gr.Request
    ) -> Iterator[Updates]:
        if not text.strip():
            raise Refused("The message is empty; type something first.")
        for number, updates in enumerate(
            self._replies(view, [left, right], talks, {"text": text[:_LONGEST_MESSAGE]}, request)
        ):
            yield updates | ({self._message: ""} if number == 1 else {})  # Kept until a reply has begun.

    @explained
    def _on_clip(
        self, view: View, left: str, right: str, talks: list[Messages], clip: str, request: gr.Request
    ) -> Iterator[Updates]:
        yield from self._replies(view, [left, right], talks, {"clip": clip}, request)

    def refresh(self, view: View, record: Record | None) -> Updates:
        names = [v.name for v in record.variants if v.status == "done"] if record and not record.recorded else []
        if not view.changed("try", (view.run, names)):
            return {}
        if not record or not names:
            advice = (
                "Recorded examples come without weights. Once a variant of your own run is done, you "
                "can talk to it here."
            )
            return {self._notice: empty("Nothing to try yet", advice), self._body: gr.update(visible=False)}
        speech = record.source.task == "speech"
        return self._cleared() | {
            self._notice: '<p class="op-reason">They answer in turn, so that neither slows the other down.</p>',
            self._body: gr.update(visible=True),
            self._sides[0]: gr.update(choices=names, value=names[0]),
            self._sides[1]: gr.update(choices=names, value=names[-1]),
            self._message: gr.update(visible=not speech),
            self._clip: gr.update(visible=speech),
        }
