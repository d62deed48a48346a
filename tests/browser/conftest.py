import contextlib
import shutil
import sqlite3

import pytest
from playwright.sync_api import expect, sync_playwright

from pipelines.store.database import Store
from tests import product

expect.set_options(timeout=40_000)


@pytest.fixture
def browser():
    with sync_playwright() as playwright:
        on_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
        # Routing each request would also keep them here, but is slow and turns off the cache.
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with contextlib.closing(playwright.chromium.launch(executable_path=on_path, args=[only_loopback])) as launched:
            yield launched


@pytest.fixture
def visit(browser):
    """visit(url) -> a page in a fresh profile. It may ask no other host for anything, and raise no error."""
    problems = []

    def open_page(url, **options):
        page = browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options).new_page()
        page.set_default_timeout(40_000)

        def watch(request):
            if not request.url.startswith(("http://127.0.0.1", "file:", "blob:", "data:")):
                problems.append(request.url)

        page.on("request", watch)
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(url)
        return page

    yield open_page
    assert problems == []


@pytest.fixture(scope="module")
def dashboard(finished, tmp_path_factory):
    """One server for a module, on a copy of the finished store. Runs are admitted, and none of their stages starts."""
    store = Store(shutil.copytree(finished, tmp_path_factory.mktemp("dashboard") / "home", symlinks=True))
    with product.server(store.home) as server, store.lock("door"):
        server.store, server.run = store, store.resolve("latest")
        yield server


@pytest.fixture
def alices_run(home):
    with sqlite3.connect(home / "runs.sqlite") as database:
        database.execute("UPDATE runs SET owner = 'alice'")
    return Store(home).resolve("latest")
