"""Finding the Chromium in which web builds are checked and timed."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

from pipelines.errors import Failed

VARIABLE = "OLIVE_PRESS_CHROMIUM"
_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "microsoft-edge",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
_PLAYWRIGHTS_OWN = """
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    print(playwright.chromium.executable_path)
"""


def program() -> str:
    named = os.environ.get(VARIABLE, "").strip()
    if named.lower() == "none":
        raise Failed(f"{VARIABLE} is none; unset it to use a Chromium.")
    if named:
        if found := shutil.which(named):
            return found
        raise Failed(f"{VARIABLE} names {named}, which is no program; correct it, or unset it.")
    if found := next(filter(None, map(shutil.which, _PROGRAMS)), None):
        return found
    asked = subprocess.run([sys.executable, "-c", _PLAYWRIGHTS_OWN], capture_output=True, text=True)
    if found := shutil.which(asked.stdout.strip()):
        return found
    raise Failed("No Chromium was found; install Chrome or Chromium, or run `python -m playwright install chromium`.")


def name() -> str:
    """Such as `Chromium 156`."""
    path = program()
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=30, check=True).stdout
        if found := re.match(r"\D+\d+", said):
            return found[0]
    raise Failed(f"{path} does not start; install it again, or name another in {VARIABLE}.")
