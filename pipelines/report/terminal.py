"""Tables for a terminal, or for a pipe."""

import io
import re
import shutil
import sys
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_GAP = 2
_ENDLESS = 1_000_000
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _plain(text: str) -> str:
    """A terminal would obey an escape sequence, and a line break would start a false row."""
    return _CONTROL.sub(" ", text)


def _widths(columns: Sequence[Sequence[str]], room: int) -> list[int]:
    """The widest columns give way first, down to their longest word. rich's own fitting would break words."""
    widths = [max(map(cell_len, column)) for column in columns]
    longest_words = [max(map(cell_len, " ".join(column).split()), default=0) for column in columns]
    for _ in range(sum(widths) - room):
        yielding = [index for index, width in enumerate(widths) if width > longest_words[index]]
        if not yielding:
            break
        widths[max(yielding, key=widths.__getitem__)] -= 1
    return widths


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """On a terminal, cells wrap between words. In a pipe a row stays one line, for grep. Nothing is ever cut."""
    lines = [list(map(_plain, row)) for row in (header, *rows)]
    screen = shutil.get_terminal_size().columns if sys.stdout.isatty() else _ENDLESS
    widths = _widths(list(zip(*lines, strict=True)), screen - _GAP * (len(header) - 1))

    grid = Table.grid(*(Column(width=width) for width in widths), padding=(0, _GAP, 0, 0))
    for line in lines:
        grid.add_row(*map(Text, line))  # A plain string would be read as markup.
    drawn = io.StringIO()
    # Without a height, rich ignores the width where TERM is dumb.
    Console(file=drawn, width=_ENDLESS, height=_ENDLESS, color_system=None).print(grid)
    return "\n".join(line.rstrip() for line in drawn.getvalue().splitlines())
