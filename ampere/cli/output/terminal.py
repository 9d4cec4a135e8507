"""Printing. Text from users and models is never read as markup or as escape codes."""

import io
import json
import logging
import re
import sys
from collections.abc import Sequence

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ampere.bus.storage.location import hide_passwords
from ampere.errors import storable

# Control characters but tab and newline, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def attach() -> None:
    """Hold on to the real standard output, before any redirection."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    out.file = sys.stdout


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], storable(text))


def styled(*parts: str | tuple[str, str] | Text) -> Text:
    """Join texts, each with or without a style."""
    line = Text()
    for part in parts:
        if isinstance(part, Text):
            line.append_text(part)
        else:
            text, style = (part, "") if isinstance(part, str) else part
            line.append(safe(text), style)
    return line


def say(*parts: str | tuple[str, str] | Text, end: str = "\n") -> None:
    """Print with control characters escaped. A part is a text, or a text and a Rich style."""
    out.print(styled(*parts), soft_wrap=True, end=end)


def show_table(
    headings: Sequence[str], rows: Sequence[Sequence[str | Text]], if_empty: str
) -> None:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading == "run")
    for row in rows:
        table.add_row(*map(styled, row))
    out.print(table if rows else if_empty)


def say_json(value: object) -> None:
    """Print one line of JSON to standard output."""
    print(json.dumps(to_jsonable_python(value)), file=out.file, flush=True)


def complain(message: str, label: str = "error") -> None:
    """Print one labelled line to standard error, with any URL's password hidden."""
    err.print(styled((f"{label}: ", "bold red"), hide_passwords(message)), soft_wrap=True)


class WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(self.format(record), "warning")
