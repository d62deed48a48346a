"""Who is asking. On a Space that is a Hugging Face account; on another shared server, a configured password."""

import base64
import hmac
import os
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from huggingface_hub import HfApi, get_token
from itsdangerous import BadData, URLSafeTimedSerializer

from pipelines.errors import Refused

COOKIE = "olive_press"
SESSION_S = 8 * 3600
WRONG_PASSWORDS_A_MINUTE = 10


@dataclass(frozen=True)
class Visitor:
    name: str | None  # None for the machine's own user, and for someone who has not signed in.
    token: str | None = field(default=None, repr=False)


def on_space() -> bool:
    return os.environ.get("SYSTEM") == "spaces" and bool(os.environ.get("SPACE_ID"))


def _passwords() -> dict[str, str]:
    pairs = [
        entry.strip().partition(":") for entry in os.environ.get("OLIVE_PRESS_USERS", "").split(",") if entry.strip()
    ]
    if not all(name and password for name, _, password in pairs):
        raise Refused("OLIVE_PRESS_USERS is malformed; write it as name:password,name:password.")
    return {name: password for name, _, password in pairs}


class Gate:
    def __init__(self, *, shared: bool) -> None:
        self.shared = shared
        self.passwords = _passwords() if shared and not on_space() else {}
        self._signer = URLSafeTimedSerializer(secrets.token_bytes(32))
        self._wrong_at: dict[str, list[float]] = {name: [] for name in self.passwords}
        self._checking = threading.Lock()

    def ticket(self, name: str, password: str) -> str | None:
        """The cookie's value, if the password is right and nobody has just been guessing at it."""
        if name not in self.passwords:
            return None
        with self._checking:
            now = time.monotonic()
            wrong_at = self._wrong_at[name] = [at for at in self._wrong_at[name] if now - at < 60]
            if len(wrong_at) >= WRONG_PASSWORDS_A_MINUTE:
                return None
            if hmac.compare_digest(self.passwords[name].encode(), password.encode()):
                return self._signer.dumps(name)
            wrong_at.append(now)
            return None

    def visitor(self, request: Any) -> Visitor:
        """`request` is Starlette's, or Gradio's wrapper of it. The machine's token is never a visitor's."""
        if not self.shared:
            return Visitor(None, get_token())
        request = getattr(request, "request", request)
        return self._account(request) if on_space() else self._password_holder(request)

    @staticmethod
    def _account(request: Any) -> Visitor:
        signed_in = request.scope.get("session", {}).get("oauth_info")
        if signed_in and signed_in.get("expires_at", 0) > time.time():
            return Visitor(signed_in["userinfo"]["preferred_username"], signed_in["access_token"])
        scheme, _, token = (
            request.headers.get("x-hf-authorization") or request.headers.get("authorization", "")
        ).partition(" ")
        if scheme.lower() == "bearer" and token.startswith("hf_"):
            with suppress(OSError, KeyError):
                return Visitor(HfApi().whoami(token, cache=True)["name"], token)
        return Visitor(None)

    def _password_holder(self, request: Any) -> Visitor:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        ticket = request.cookies.get(COOKIE, "")
        with suppress(BadData, ValueError):
            if scheme.lower() == "basic":
                name, _, password = base64.b64decode(credentials).decode().partition(":")
                ticket = self.ticket(name, password) or ""
            return Visitor(self._signer.loads(ticket, max_age=SESSION_S))
        return Visitor(None)
