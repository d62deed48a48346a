"""Putting files on the Hub in exactly one commit, so that a fault leaves nothing half published."""

import hashlib
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, get_session

from pipelines import hub, privacy
from pipelines.errors import Failed, Refused

T = TypeVar("T")
Report = Callable[[float, str], None]
_REPO = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_TRIES = 4
_LONGEST_WAIT_S = 60


class WouldReplace(Refused):
    def __init__(self, repo: str, names: list[str]) -> None:
        listed = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
        super().__init__(
            f"{repo} already has other versions of {listed}; choose to replace them (--replace), or another name."
        )


@dataclass(frozen=True)
class Destination:
    repo: str
    token: str
    private: bool = False
    pull_request: bool = False
    replace: bool = False
    repo_type: str = "model"

    @classmethod
    def checked(cls, repo: str, token: str | None, **options: Any) -> "Destination":
        if not (token := (token or "").strip()) or not token.isascii():
            raise Refused(
                "There is no Hugging Face token to push with; run `hf auth login`, or give a token with write access."
            )
        if not _REPO.fullmatch(repo) or "--" in repo or ".." in repo or repo.endswith((".", "-")):
            raise Refused(
                f"'{repo}' is not a repository name; write it as owner/name, with letters, digits, '-', '_' and '.'."
            )
        return cls(repo, token, **options)

    def __repr__(self) -> str:
        return f"Destination({self.repo})"


def _retrying(action: Callable[[], T]) -> T:
    """The client retries transfers, but not creating a repository, listing it or committing."""
    for attempt in range(_TRIES - 1):
        try:
            return action()
        except httpx2.HTTPError as error:
            status = hub.status_of(error)
            if status and status not in {408, 429} and status < 500:
                raise
            asked = getattr(getattr(error, "response", None), "headers", {}).get("Retry-After", "")
            time.sleep(min(int(asked) if asked.isdigit() else 2**attempt, _LONGEST_WAIT_S))
    return action()


def _explain(error: BaseException, where: Destination) -> str:
    cause: BaseException | None = error
    while cause and not hub.status_of(cause) and not isinstance(cause, httpx2.TransportError):
        cause = cause.__cause__
    status = hub.status_of(cause) if cause else None
    known = {
        401: "The Hub did not accept the token (401); sign in again, or make a new token with write access.",
        402: "The Hub wants a paid plan or more storage for this (402); see the account's billing settings.",
        403: f"The token may not write to {where.repo} (403); use one with write access there, or open a pull request.",
        429: "The Hub is limiting requests (429); wait a few minutes and push again.",
    }
    if status in known:
        return known[status]
    if status and status >= 500:
        return f"The Hub is having trouble ({status}); push again later."
    if isinstance(cause, httpx2.TransportError):
        return "The connection to the Hub was lost; check it and push again."
    return privacy.redact(f"The Hub refused the upload: {' '.join(str(error).split())}", [where.token])


def with_owner(repo: str, token: str | None) -> str:
    """A bare name belongs to the token's own account."""
    if "/" in repo or not token or not token.isascii():
        return repo
    try:
        return f"{HfApi().whoami(token, cache=True)['name']}/{repo}"
    except httpx2.HTTPError as error:
        raise Failed(_explain(error, Destination(repo, token))) from None


def _same(remote: RepoFile | None, local: CommitOperationAdd) -> bool:
    if remote is None or remote.size != local.upload_info.size:
        return False
    if remote.lfs:
        return remote.lfs.sha256 == local.upload_info.sha256.hex()
    with local.as_file() as file:  # Git names a small file by the SHA-1 of a header and its content.
        return (
            remote.blob_id == hashlib.sha1(b"blob %d\0" % remote.size + file.read(), usedforsecurity=False).hexdigest()
        )


def commit(
    where: Destination,
    files: dict[str, Path | bytes],
    message: str,
    report: Report = lambda fraction, text: None,
    is_stale: Callable[[str], bool] = lambda name: False,
) -> str:
    """Make the repository hold `files`, and return its address. Others go only if `is_stale` says so."""
    get_session().timeout = httpx2.Timeout(300, connect=hub.TIMEOUT_S)  # The client would wait forever.
    api = HfApi(token=where.token)
    options: Any = {"repo_id": where.repo, "repo_type": where.repo_type}
    created = False

    def listing(revision: str | None = None) -> dict[str, RepoFile]:
        found = _retrying(lambda: list(api.list_repo_tree(**options, recursive=True, revision=revision)))
        return {entry.path: entry for entry in found if isinstance(entry, RepoFile)}

    try:
        report(0.0, "Looking at the repository")
        try:
            info = _retrying(lambda: api.repo_info(**options))
        except httpx2.HTTPError as error:
            if hub.status_of(error) not in {401, 404}:
                raise
            sdk: Any = {"space_sdk": "gradio"} if where.repo_type == "space" else {}
            _retrying(lambda: api.create_repo(**options, private=where.private, exist_ok=True, **sdk))
            created, info = True, None
        if info and where.private and not info.private:
            raise Refused(
                f"{where.repo} exists and is public; make it private on the Hub, choose another name, or push publicly."
            )
        before = listing()
        operations = [CommitOperationAdd(name, content) for name, content in files.items()]
        changed = [operation for operation in operations if not _same(before.get(operation.path_in_repo), operation)]
        stale = [name for name in before if name not in files and is_stale(name)]
        replaced = sorted({operation.path_in_repo for operation in changed} & set(before) | set(stale))
        if replaced and not (where.replace or where.pull_request or created):
            raise WouldReplace(where.repo, replaced)

        section = "spaces/" if where.repo_type == "space" else ""
        url, revision = f"{api.endpoint}/{section}{where.repo}", None
        if changed or stale:
            _transfer(api, options, changed, where, report)

            def make() -> Any:
                for operation in changed:
                    operation._is_committed = False  # The client marks them before it knows.
                deletions = [CommitOperationDelete(name) for name in stale]
                return api.create_commit(
                    **options, operations=[*changed, *deletions], commit_message=message, create_pr=where.pull_request
                )

            report(0.92, "Committing")
            made = _retrying(make)
            created, url, revision = False, made.pr_url or url, made.oid
        report(0.96, "Verifying")
        after = listing(revision)
    except (httpx2.HTTPError, RuntimeError, ValueError) as error:
        if created:
            with suppress(httpx2.HTTPError):
                # A commit whose reply was lost may have gone through; then the repository is whole, and stays.
                if not set(listing()) & set(files) - {"README.md"}:
                    api.delete_repo(**options)
        raise Failed(_explain(error, where)) from None
    if wrong := [op.path_in_repo for op in operations if not _same(after.get(op.path_in_repo), op)]:
        raise Failed(f"The Hub's copy of {wrong[0]} differs from the file that was sent; push again with --replace.")
    report(1.0, "Published")
    return url


def _transfer(
    api: HfApi, options: Any, operations: list[CommitOperationAdd], where: Destination, report: Report
) -> None:
    """Large files go up first, and are invisible until the commit. The Hub skips what it already has."""
    total, sent = sum(operation.upload_info.size for operation in operations) or 1, 0
    for operation in operations:
        if operation.upload_info.size > 1_000_000:
            report(
                0.05 + 0.85 * sent / total,
                f"Uploading {operation.path_in_repo} ({operation.upload_info.size / 1e6:,.0f} MB)",
            )
            send: Any = {"additions": [operation], "create_pr": where.pull_request, "free_memory": False}
            _retrying(lambda: api.preupload_lfs_files(**options, **send))  # noqa: B023
        sent += operation.upload_info.size
