"""A loopback stand-in for the Hub, for the real client. It checks tokens and hashes, and fails on request."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKENS = {name: f"hf_{name.ljust(34, 'x')}" for name in ("alice", "bob", "owner", "reader")}
ORGANISATIONS = {"grove": {"alice"}}
LFS_ABOVE = 100_000
DROP = 0  # In place of a status: close the connection without a reply.
REPO = r"([\w.-]+/[\w.-]+)"


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    kind: str = "model"
    commits: list = field(default_factory=lambda: [{}])
    proposals: list = field(default_factory=list)

    @property
    def files(self):
        return self.commits[-1]

    def at(self, revision):
        if revision == "main" or revision.startswith("refs"):
            return self.files
        return next(files for files in self.commits + self.proposals if sha(files) == revision)


def sha(files):
    return hashlib.sha1(
        json.dumps({name: sha256(data) for name, data in files.items()}, sort_keys=True).encode()
    ).hexdigest()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Reply(Exception):  # noqa: N818
    def __init__(self, status, body=b"", **headers):
        self.status, self.headers = status, {name.replace("_", "-"): value for name, value in headers.items()}
        self.body = body if isinstance(body, bytes) else json.dumps(body).encode()


class Hub:
    def __init__(self):
        self.reset()
        server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def reset(self):
        self.repos, self.blobs, self.requests, self.faults = {}, {}, [], []
        self.cut_short, self.corrupt_commits = {}, False

    def fail(self, pattern, status, times=1000):
        self.faults.append([pattern, status, times])

    def host(self, name, folder, **traits):
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        self.repos[name] = Repo(commits=[files], **traits)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_request(self):
        address = urlsplit(self.path)
        self.query, line = parse_qs(address.query), f"{self.command} {unquote(address.path)}"
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.user = next((name for name, known in TOKENS.items() if known == token), None)
        self.hub.requests.append((line, self.user))
        try:
            for fault in self.hub.faults:
                if re.search(fault[0], line) and fault[2]:
                    fault[2] -= 1
                    raise Reply(fault[1], {"error": "A fault on request"}, Retry_After="0")
            for pattern, action in ROUTES.items():
                if found := re.fullmatch(pattern, line):
                    raise Reply(200, action(self, *found.groups()))
            raise Reply(404, {"error": "No such route"}, X_Error_Code="RepoNotFound")
        except Reply as reply:
            if reply.status == DROP:
                return
            self.send_response(reply.status)
            for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_request  # noqa: N815

    def owns(self, name):
        owner = name.split("/")[0]
        return self.user != "reader" and self.user in {owner, *ORGANISATIONS.get(owner, ())}

    def readable(self, name, *, content=False):
        repo = self.hub.repos.get(name)
        if not repo or (repo.private and not self.owns(name)):
            raise Reply(404, {"error": "Repository not found"}, X_Error_Code="RepoNotFound")
        if content and repo.gated and not self.owns(name):
            raise Reply(403, {"error": "Gated"}, X_Error_Code="GatedRepo")
        return repo

    def may_write(self, name):
        if not self.user:
            raise Reply(401, {"error": "Invalid credentials"})
        if not self.owns(name) and "create_pr" not in self.query:
            raise Reply(403, {"error": "Forbidden"})

    def whoami(self):
        if not self.user:
            raise Reply(401, {"error": "Invalid credentials"})
        return {"name": self.user, "type": "user", "orgs": []}

    def create(self):
        asked = json.loads(self.body)
        name, kind = f"{asked['organization']}/{asked['name']}", asked.get("type") or "model"
        self.may_write(name)
        url = {"url": f"{self.hub.url}/{'spaces/' * (kind == 'space')}{name}"}
        if name in self.hub.repos:
            raise Reply(409, url)
        self.hub.repos[name] = Repo(
            private=asked.get("visibility") == "private" or bool(asked.get("private")), kind=kind
        )
        return url

    def delete(self):
        asked = json.loads(self.body)
        self.may_write(name := f"{asked['organization']}/{asked['name']}")
        del self.hub.repos[name]
        return {}

    def info(self, name, revision):
        repo = self.readable(name)
        files = repo.at(revision or "main")
        siblings = [{"rfilename": path, "size": len(data)} for path, data in files.items()]
        return {
            "id": name,
            "sha": sha(files),
            "private": repo.private,
            "gated": repo.gated and "auto",
            "siblings": siblings,
        }

    def tree(self, name, revision):
        return [
            {"type": "file", "path": path, "size": len(data), "oid": blob_id(data)}
            | ({"lfs": {"oid": sha256(data), "size": len(data), "pointerSize": 130}} if len(data) > LFS_ABOVE else {})
            for path, data in self.readable(name).at(revision).items()
        ]

    def resolve(self, name, revision, path):
        files = self.readable(name, content=True).at(revision)
        if path not in files:
            raise Reply(404, {"error": "Entry not found"}, X_Error_Code="EntryNotFound", X_Repo_Commit=sha(files))
        data = files[path]
        tag = sha256(data) if len(data) > LFS_ABOVE else blob_id(data)
        if self.command == "GET" and self.hub.cut_short.get(path):
            self.hub.cut_short[path] -= 1
            data = data[: len(data) // 2]
        raise Reply(200, data, ETag=f'"{tag}"', X_Repo_Commit=sha(files))

    def preupload(self, name):
        self.may_write(name)
        mode = {True: "lfs", False: "regular"}
        files = json.loads(self.body)["files"]
        return {
            "files": [
                {"path": f["path"], "uploadMode": mode[f["size"] > LFS_ABOVE], "shouldIgnore": False} for f in files
            ]
        }

    def batch(self, name):
        self.whoami()
        return {
            "objects": [
                item
                | (
                    {}
                    if item["oid"] in self.hub.blobs
                    else {"actions": {"upload": {"href": f"{self.hub.url}/lfs/{item['oid']}"}}}
                )
                for item in json.loads(self.body)["objects"]
            ]
        }

    def put(self, oid):
        if sha256(self.body) != oid:
            raise Reply(400, {"error": "The content does not match its hash"})
        self.hub.blobs[oid] = self.body
        return {}

    def commit(self, name):
        self.may_write(name)
        repo = self.readable(name)
        files = dict(repo.files)
        for entry in map(json.loads, self.body.splitlines()):
            value = entry["value"]
            if entry["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif entry["key"] == "lfsFile":
                files[value["path"]] = self.hub.blobs[value["oid"]][:: -1 if self.hub.corrupt_commits else 1]
            elif entry["key"] == "deletedFile":
                del files[value["path"]]
        proposed = "create_pr" in self.query
        (repo.proposals if proposed else repo.commits).append(files)
        made = {"commitUrl": f"{self.hub.url}/{name}/commit/{sha(files)}", "commitOid": sha(files)}
        return made | (
            {"pullRequestUrl": f"{self.hub.url}/{name}/discussions/{len(repo.proposals)}"} if proposed else {}
        )


API = rf"/api/(?:models|spaces)/{REPO}"
ROUTES = {
    "GET /api/whoami-v2": Handler.whoami,
    "POST /api/repos/create": Handler.create,
    "DELETE /api/repos/delete": Handler.delete,
    "POST /api/validate-yaml": lambda handler: {"errors": [], "warnings": []},
    rf"GET {API}(?:/revision/(.+))?": Handler.info,
    rf"GET {API}/auth-check": lambda handler, name: bool(handler.readable(name, content=True)),
    rf"GET {API}/tree/(.+)": Handler.tree,
    rf"POST {API}/preupload/.+": Handler.preupload,
    rf"POST {API}/commit/.+": Handler.commit,
    rf"POST /(?:spaces/)?{REPO}\.git/info/lfs/objects/batch": Handler.batch,
    r"PUT /lfs/(\w+)": Handler.put,
    rf"(?:GET|HEAD) /(?:datasets/)?{REPO}/resolve/(\w+)/(.+)": Handler.resolve,
}
