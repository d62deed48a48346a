import base64
import functools
import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pipelines import javascript
from pipelines.errors import Failed


@pytest.fixture
def pin(tmp_path, monkeypatch):
    """A package on a loopback registry, for a machine without npm."""
    archive = tmp_path / "registry" / "@grove/press" / "-" / "press-1.0.0.tgz"
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:gz") as package:
        member = tarfile.TarInfo("package/dist/press.js")
        member.size = 3
        package.addfile(member, io.BytesIO(b"oil"))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "registry")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("PATH", "")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        digest = base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode()
        yield javascript.Pin("@grove/press", "1.0.0", digest, ("press.js",))
        server.shutdown()


def test_a_package_is_fetched_once(pin, tmp_path):
    assert javascript.files((pin,))["press.js"].read_bytes() == b"oil"
    next(tmp_path.rglob("*.tgz")).unlink()
    assert javascript.files((pin,))["press.js"].read_bytes() == b"oil"


@pytest.mark.parametrize(
    ("change", "cause"), [({"sha512": "other"}, "not the one that was pinned"), ({"version": "2"}, "404")]
)
def test_nothing_else_is_taken_for_it(change, cause, pin, tmp_path):
    with pytest.raises(Failed, match=f"{cause}.*NPM_CONFIG_REGISTRY"):
        javascript.files((replace(pin, **change),))
    assert not list(tmp_path.rglob("press.js"))


def test_the_runtime_is_the_one_that_transformers_js_asks_for():
    assert f'"{javascript.RUNTIME.version}"' in javascript.files()["transformers.min.js"].read_text()
