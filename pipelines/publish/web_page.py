"""The static page that runs a web build on its visitor's device: one file, for any host."""

import assets
from pipelines import javascript
from pipelines.record import Record, Result
from pipelines.report import format, templates

FILE = "index.html"


def _asset(name: str) -> str:
    return (assets.WEB / name).read_text(encoding="utf-8")


def html(record: Record, variant: Result, *, folder: str = "./", runtime: str | None = None) -> str:
    """`folder` is the address of the build's files, and `runtime` that of the JavaScript, if not its usual CDN."""
    assert variant.web is not None
    script, is_speech = javascript.TRANSFORMERS.files[0], record.source.task == "speech"
    settings = {
        "task": "automatic-speech-recognition" if is_speech else "text-generation",
        "backend": variant.backend,
        "needs_f16": variant.web.needs_f16,
        "language": record.spec.language,
        "folder": folder,
        "script": runtime + script if runtime else javascript.TRANSFORMERS.url(script),
        "runtime": runtime,
        "probe": variant.web.probe.model_dump(),
    }
    return templates.render(
        "device.html",
        title=f"{record.source.name.rpartition('/')[2]}, {variant.name}",
        size=format.size(variant.size_bytes),
        is_speech=is_speech,
        settings=settings,
        worker=_asset("engine.js") + _asset("worker.js"),
        script=_asset("page.js"),
        style=_asset("page.css"),
    )
