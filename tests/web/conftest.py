import functools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import pytest

from pipelines import javascript
from pipelines.store.database import Store
from tests.browser.conftest import browser, visit  # noqa: F401
from tests.in_process import Bench


def with_chromium(work):
    """In a thread of its own, since a thread can hold only one Playwright."""
    with patch.dict(os.environ, OLIVE_PRESS_CHROMIUM=os.environ["REAL_CHROMIUM"]), ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.fixture(scope="session")
def least_whisper(once, checkpoint):
    """A software adapter takes most of a minute over the usual tiny one's 1,500 positions."""

    def save(folder):
        from transformers import WhisperConfig, WhisperForConditionalGeneration, set_seed

        set_seed(0)
        config = WhisperConfig.from_pretrained(shutil.copytree(checkpoint("whisper"), folder, dirs_exist_ok=True))
        config.update({"d_model": 32, "encoder_layers": 1, "encoder_attention_heads": 1, "decoder_attention_heads": 1})
        config.update({"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "decoder_layers": 1, "init_std": 0.12})
        WhisperForConditionalGeneration(config).save_pretrained(folder)

    return once("least-whisper", save)


@pytest.fixture(scope="session")
def web_run(once, checkpoint, least_whisper):
    """web_run(model, backend, precision) -> a record of builds that were checked in Chromium. Treat it as read-only."""

    def run(name, backend, precision):
        def make(home):
            model = least_whisper if name == "least-whisper" else checkpoint(name)
            with_chromium(lambda: Bench(home).run(model, backend=backend, precision=precision))

        store = Store(once(f"web-{name}-{backend}-{precision}", make))
        return store.load(store.resolve("latest"))

    return run


@pytest.fixture
def in_wasm(web_run):
    return web_run("llama", "wasm", "int8,q4_k_m")


@pytest.fixture
def web_home(in_wasm, tmp_path):
    """A copy of that run's store, for one test to change."""
    return shutil.copytree(Path(in_wasm.variants[0].path).parents[2], tmp_path / "store", symlinks=True)


@pytest.fixture
def stock(browser):  # noqa: F811
    """stock(site, repos) -> a page at phone width, for which the CDN, the Hub and a static host are local folders."""
    strays = []

    def open_page(site, repos=None):
        files = {pin.url(name): javascript.files()[name] for pin in javascript.PINS for name in pin.files}
        folders = {f"https://huggingface.co/{repo}/resolve/main/": folder for repo, folder in (repos or {}).items()}

        def answer(route):
            url = route.request.url
            if url.startswith("http://127.0.0.1"):
                return route.continue_()
            inside = (folder / url.removeprefix(root) for root, folder in folders.items() if url.startswith(root))
            if not (path := files.get(url) or next(inside, None)):
                strays.append(url)
                return route.abort()
            kind = "text/javascript" if url.endswith("js") else "application/octet-stream"
            body = {"path": path} if path.is_file() else {"status": 404}
            return route.fulfill(**body, content_type=kind, headers={"Access-Control-Allow-Origin": "*"})

        context = browser.new_context(viewport={"width": 375, "height": 700})
        context.route("**/*", answer)
        context.set_default_timeout(60_000)
        server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=site))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        closing.callback(server.shutdown)
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        return page

    with ExitStack() as closing:
        yield open_page
    assert strays == []
