"""Plain HTTP beside Gradio: signing in with a password, and downloads.

Gradio would copy a download into its cache, where anyone with the address could read it.
"""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

import assets
from components import address, on_device, visitors
from components.access import Access
from pipelines.errors import Refused
from pipelines.plan import options
from pipelines.publish import provenance, push
from pipelines.publish.destination import repo_name
from pipelines.report import documents, panels, tables
from pipelines.service import changed_replies, runs
from pipelines.store.artifacts import variant_of

_FORM = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Sign in · Olive Press</title><style>{style}</style>
<body class="op-report op-sign-in"><h1>Olive Press</h1>{notice}
<form method="post"><label>Name <input name="name" autocomplete="username" autofocus required></label>
<label>Password <input name="password" type="password" autocomplete="current-password" required></label>
<button>Sign in</button></form></body></html>"""
_WRONG = (
    "That name and password don't match; try again. "
    f"After {visitors.WRONG_PASSWORDS_A_MINUTE} wrong passwords, wait a minute."
)


def all_routes(access: Access) -> list[Route]:
    async def sign_in(request: Request) -> Response:
        notice = (
            ""
            if access.gate.passwords
            else panels.notice("No passwords are set; the server's owner sets OLIVE_PRESS_USERS.", "warning")
        )
        if request.method == "POST":
            form = await request.form()
            if ticket := access.gate.ticket(str(form.get("name", "")).strip(), str(form.get("password", ""))):
                response = RedirectResponse("./", 303)
                secure = request.url.scheme == "https"
                response.set_cookie(
                    visitors.COOKIE, ticket, visitors.SESSION_S, httponly=True, samesite="strict", secure=secure
                )
                return response
            notice = panels.notice(_WRONG, "error")
        style = (assets.FOLDER / "style.css").read_text(encoding="utf-8")
        return HTMLResponse(_FORM.format(style=style, notice=notice), 401 if request.method == "POST" else 200)

    def sign_out(request: Request) -> Response:
        access.gate.sign_out(request)
        response = RedirectResponse("./", 303)
        response.delete_cookie(visitors.COOKIE)
        return response

    def download(request: Request) -> Response:
        visitor, (name, _, form) = access.gate.visitor(request), request.path_params["file"].rpartition(".")
        try:
            judging = address.judging_in(request.query_params)
            record = access.judged(visitor, request.path_params["run"], judging)
            if form == "zip":
                variant = variant_of(record, name)
                headers = {"Content-Disposition": f'attachment; filename="{record.id}-{variant.name}.zip"'}
                return StreamingResponse(push.zipped(record, variant), media_type="application/zip", headers=headers)
            others = [access.beside(visitor, record, other) for other in address.others_in(request.query_params)]
            flips = tables.flips(record, runs.sample_of(access.store, record))
            changed = changed_replies.to_share(access.store, record)
            shown = [options.reworded_record(access.shown(each), "page") for each in (record, *others)]
            text = documents.render(form, shown, flips, changed)
        except Refused as refusal:
            return PlainTextResponse(options.reworded(str(refusal), "page"), 404)
        return Response(
            text,
            media_type="application/octet-stream",
            headers={"Content-Disposition": f'attachment; filename="{record.id}.{form.strip()}"'},
        )

    def export(request: Request) -> Response:
        """What a push would send."""
        visitor, query = access.gate.visitor(request), request.query_params
        try:
            record = access.judged(visitor, request.path_params["run"], address.judging_in(query))
            record = provenance.stating(record, query.get("base"), query.get("licence"))
            variants = [variant_of(record, name) for name in dict.fromkeys(query.get("variants", "").split(","))]
            repo = repo_name(query.get("repo", ""))
            files, name = push.contents(record, variants, repo), repo.rpartition("/")[2]
        except Refused as refusal:
            return PlainTextResponse(str(refusal), 404)
        headers = {"Content-Disposition": f'attachment; filename="{name}.zip"'}
        return StreamingResponse(push.as_zip(files, name), media_type="application/zip", headers=headers)

    endpoints: dict[str, Callable[[Request], Response | Awaitable[Response]]] = {
        "/sign-out": sign_out,
        "/logout": sign_out,  # Where a Space's button leads. Ours comes before Gradio's own.
        "/download/{run}/{file}": download,
        "/export/{run}": export,
    }
    return [
        Route("/sign-in", sign_in, methods=["GET", "POST"]),
        *(Route(path, endpoint) for path, endpoint in endpoints.items()),
        *on_device.routes(access),
    ]
