"""Writing the files that the readers are tried on."""

import json

import openpyxl

APPLE_DOUBLE = b"\0\5\26\7\0\2\0\0Mac OS X        \0\2\0\0\0\t\xb0\xff"


def save(path, content):
    """Bytes and text as they are; anything else as JSON, JSON Lines, or a workbook of {title: rows}."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes | str):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in content.items():
            sheet = book.create_sheet(title)
            for number, row in enumerate(rows, 1):
                for column, cell in enumerate(row, 1):
                    value, pattern = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.cell(number, column, value).number_format = pattern
        book.save(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in content))
    else:
        path.write_text(json.dumps(content, indent=1))
    return path
