"""A repository on the Hub, as a push reads and changes it."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, get_session

from pipelines import hub
from pipelines.errors import Failed
from pipelines.publish import faults
from pipelines.publish.destination import Destination
from pipelines.publish.faults import retrying

_STARTER_FILES = {".gitattributes", "README.md", "index.html", "style.css"}  # The Hub puts some into a new repository.


@dataclass(frozen=True)
class Tree:
    revision: str
    files: dict[str, RepoFile]

    @property
    def is_blank(self) -> bool:
        return set(self.files) <= _STARTER_FILES

    def has(self, local: CommitOperationAdd) -> bool:
        remote = self.files.get(local.path_in_repo)
        if remote is None or remote.size != local.upload_info.size:
            return False
        if remote.lfs:
            return remote.lfs.sha256 == local.upload_info.sha256.hex()
        with local.as_file() as file:  # Git names a small file by the SHA-1 of a header and its content.
            blob = b"blob %d\0" % remote.size + file.read()
        return remote.blob_id == hashlib.sha1(blob, usedforsecurity=False).hexdigest()


def _client(token: str) -> HfApi:
    get_session().timeout = httpx2.Timeout(300, connect=hub.TIMEOUT_S)  # It would wait forever.
    return HfApi(token=token)


def account_of(token: str) -> str:
    try:
        return str(_client(token).whoami()["name"])
    except httpx2.HTTPError as error:
        raise Failed(faults.explain(error, Destination("your account", token))) from None


class Remote:
    def __init__(self, where: Destination) -> None:
        self._where, self._api = where, _client(where.token)
        self._repo: Any = {"repo_id": where.repo, "repo_type": where.repo_type}

    def info(self) -> Any:
        return retrying(lambda: self._api.repo_info(**self._repo))

    def exists(self) -> bool:
        try:
            self.info()
        except httpx2.HTTPError as error:
            if hub.status_of(error) != 404:
                raise
            return False
        return True

    def tree(self, revision: str | None = None) -> Tree:
        """At `revision`, or else at the head of the main branch."""
        at = revision or self.info().sha
        found = retrying(lambda: list(self._api.list_repo_tree(**self._repo, recursive=True, revision=at)))
        return Tree(at, {entry.path: entry for entry in found if isinstance(entry, RepoFile)})

    def read(self, name: str, revision: str) -> bytes:
        """Past the cache, which a server's visitors share."""
        with tempfile.TemporaryDirectory() as folder:
            options = self._repo | {"filename": name, "revision": revision, "cache_dir": folder}
            return Path(retrying(lambda: self._api.hf_hub_download(**options))).read_bytes()

    def open_pull_requests(self, title: str) -> dict[str, str]:
        """Address -> Git reference."""
        options = self._repo | {"discussion_type": "pull_request", "discussion_status": "open"}
        found = retrying(lambda: list(self._api.get_repo_discussions(**options)))
        return {each.url: str(each.git_reference) for each in found if each.title == title}

    def create(self) -> None:
        sdk: Any = {"space_sdk": self._where.sdk} if self._where.repo_type == "space" else {}
        retrying(lambda: self._api.create_repo(**self._repo, private=self._where.private, exist_ok=True, **sdk))

    def delete(self) -> None:
        retrying(lambda: self._api.delete_repo(**self._repo, missing_ok=True))

    def upload(self, *additions: CommitOperationAdd) -> None:
        """Large files, which stay invisible until a commit names them. The Hub skips what it already has."""
        options = self._repo | {"create_pr": self._where.pull_request, "free_memory": False}
        retrying(lambda: self._api.preupload_lfs_files(additions=additions, **options))

    def commit(
        self, additions: Sequence[CommitOperationAdd], removed: Sequence[str], title: str, parent: str
    ) -> CommitInfo:
        """Tried once. It fails if the main branch has moved on from `parent`."""
        made: CommitInfo = self._api.create_commit(
            **self._repo,
            operations=[*additions, *map(CommitOperationDelete, removed)],
            commit_message=title,
            parent_commit=parent,
            create_pr=self._where.pull_request,
        )
        return made
