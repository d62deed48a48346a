"""The command line's commands: plain functions under the parser in `cli`."""

import sys


def say(text: str) -> None:
    """Progress and notes go to stderr, so that stdout holds only the result."""
    print(text, file=sys.stderr, flush=True)
