"""Where a push goes, and what its sender has agreed to lose there."""

import re
from dataclasses import dataclass, field
from typing import Any

from huggingface_hub import constants

from pipelines.errors import Refused
from pipelines.spec import clean_model

_REPO = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


@dataclass(frozen=True)
class Loss:
    """What a push would destroy. Agreeing to one says nothing of another repository, or of this one once it changes."""

    repo: str
    revision: str
    overwritten: tuple[str, ...]
    removed: tuple[str, ...]


class WouldReplace(Refused):
    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.summary = f"{loss.repo} already has files that this push would replace."
        self.lines = [f"Overwrites {name}" for name in loss.overwritten] + [f"Removes {name}" for name in loss.removed]
        super().__init__("\n  ".join([self.summary, *self.lines]))


def repo_name(text: str) -> str:
    """owner/name, from that or from the repository's address."""
    repo = str(clean_model(re.sub(r"(?<=\.co)/spaces/", "/", text)))
    if not _REPO.fullmatch(repo) or "--" in repo or ".." in repo or repo.endswith((".", "-")):
        raise Refused(
            f"'{repo}' is not a repository name; write it as owner/name, with letters, digits, '-', '_' and '.'."
        )
    return repo


def checked_token(token: str | None) -> str:
    token = (token or "").strip()
    if not token:
        raise Refused("There is no Hugging Face token to push with; run `hf auth login`, or set HF_TOKEN.")
    if not re.fullmatch(r"[!-~]+", token):
        raise Refused("That is not a Hugging Face token; copy it again, whole and with nothing around it.")
    return token


@dataclass(frozen=True)
class Destination:
    repo: str
    token: str = field(repr=False)
    private: bool = False
    pull_request: bool = False
    replace: bool = False  # Whatever is there.
    agreed: Loss | None = None
    repo_type: str = "model"
    sdk: str = "gradio"  # Of a Space.

    @classmethod
    def checked(cls, repo: str, token: str | None, **options: Any) -> "Destination":
        token = checked_token(token)
        return cls(repo_name(repo), token, **options)

    @property
    def url(self) -> str:
        return f"{constants.ENDPOINT}/{constants.REPO_TYPES_URL_PREFIXES.get(self.repo_type, '')}{self.repo}"
