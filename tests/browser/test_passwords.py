"""Passwords on a shared server can't be guessed at speed."""

import base64
import time
from types import SimpleNamespace

from components import visitors


def test_guessing_through_the_api_pauses_that_name_for_a_minute(monkeypatch):
    monkeypatch.setenv("OLIVE_PRESS_USERS", "alice:first,bob:second")
    gate = visitors.Gate(shared=True)

    def who(credentials):
        headers = {"authorization": "Basic " + base64.b64encode(credentials.encode()).decode()}
        return gate.visitor(SimpleNamespace(headers=headers, cookies={})).name

    browser = SimpleNamespace(headers={}, cookies={visitors.COOKIE: gate.ticket("alice", "first")})
    for guess in range(visitors.WRONG_PASSWORDS_A_MINUTE):
        assert who("alice:first") == "alice"
        assert who(f"alice:{guess}") is None
    assert (who("alice:first"), gate.ticket("alice", "first")) == (None, None)
    assert (who("bob:second"), gate.visitor(browser).name, who("nobody:")) == ("bob", "alice", None)

    monkeypatch.setattr(visitors, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 60))
    assert who("alice:first") == "alice"
