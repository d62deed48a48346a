"""Starting the dashboard."""

import ipaddress
import os
import signal
import threading
from typing import Any

import gradio as gr

import assets
from components import routes, visitors
from components.access import Access
from components.page import Page
from pipelines.data.files import MAX_BYTES
from pipelines.errors import Refused
from pipelines.store.database import Store

_OLIVE = gr.themes.Color(
    "#f6f8ec",
    "#eaf0d2",
    "#d6e1aa",
    "#bacd78",
    "#9eb64f",
    "#667c22",
    "#566b1d",
    "#45561a",
    "#39461a",
    "#313c1a",
    "#19210a",
    name="olive",
)


def _theme() -> Any:
    """System fonts only: Gradio's own themes fetch theirs from Google."""
    fonts = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "monospace"]}
    theme = gr.themes.Default(primary_hue=_OLIVE, secondary_hue=_OLIVE, neutral_hue="stone", **fonts)  # type: ignore[arg-type]
    return theme.set(
        body_text_color_subdued="*neutral_600",
        body_text_color_subdued_dark="*neutral_400",
        block_title_text_color="*neutral_800",
        block_title_text_weight="600",
    )


def _poll_less(blocks: gr.Blocks) -> None:
    """Gradio 6.34 looks at its empty queue every millisecond, on the cores that we time on. It has no setting."""
    blocks._queue.sleep_when_free = 0.025
    blocks._queue.progress_update_sleep_when_free = 0.25


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def serve(host: str | None, port: int | None, *, open_browser: bool = False) -> int:
    host = host or (os.environ.get("GRADIO_SERVER_NAME", "0.0.0.0") if visitors.on_space() else "127.0.0.1")
    shared = visitors.on_space() or not is_loopback(host) or os.environ.get("OLIVE_PRESS_SHARED") == "1"
    access = Access(Store(), shared=shared)
    stop = threading.Event()
    page = Page(access)
    blocks = page.blocks
    blocks.space_id = None  # With it, Gradio adds a header that fetches from Google Fonts and the Hub.
    _poll_less(blocks)
    try:
        _, url, _ = blocks.launch(
            server_name=host,
            server_port=port,
            inbrowser=open_browser,
            prevent_thread_lock=True,
            quiet=True,
            share=False,
            theme=_theme(),
            css_paths=assets.FOLDER / "style.css",
            favicon_path=assets.FOLDER / "icon.svg",
            footer_links=["api"],
            max_file_size=MAX_BYTES,
            blocked_paths=[str(access.store.home)],
            ssr_mode=False,
            run_history=False,
            enable_monitoring=False,
            app_kwargs={"routes": routes.all_routes(access)},
        )
    except OSError:
        raise Refused(f"Nothing can listen on {host}:{port or 7860}; check --host, or choose another --port.") from None
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    access.dispatcher.start()
    print(f"Olive Press is at {url}" + " (shared mode: visitors sign in to start work)" * shared, flush=True)
    page.warm_up()
    stop.wait()
    access.dispatcher.stop()
    return 0
