"""How commands print. All text goes through `safe`, and none is ever read as markup."""

import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr
from typing import Annotated, Any, TextIO, cast

import typer

from callboard.core.base.hiding import Secrets
from callboard.core.base.terminal import safe as safe
from callboard.core.base.urls import secrets_in

FAILED = 1
BAD_INPUT = 2

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


class _Hiding:
    def __init__(self, stream: TextIO, secrets: Secrets) -> None:
        self._stream, self._secrets = stream, secrets

    def write(self, text: str) -> int:
        self._stream.write(self._secrets.hide(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # Typer would write there, and so around this
            raise AttributeError(name)
        return getattr(self._stream, name)


def passwords_hidden(words: Sequence[str]) -> AbstractContextManager[object]:
    """An error quotes a word that is out of place, which may be a database's URL."""
    found = [secret for word in words for secret in secrets_in(word)]
    hiding = cast(TextIO, _Hiding(sys.stderr, Secrets(found)))
    return redirect_stderr(hiding) if found else nullcontext()


def presence(online: bool, node: str | None) -> str:
    """`node` is set for a session on another node, whose mail and spending are not known here."""
    return ("online" if online else "offline") + (f" on node {node}" if node else "")


def print_line(text: object = "", *, style: str | None = None) -> None:
    """`style` is a rich style such as "bold", used only on a terminal."""
    if style and sys.stdout.isatty():
        from rich.console import Console
        from rich.text import Text

        Console().print(Text(safe(text), style), soft_wrap=True)
    else:
        print(safe(text))


@contextmanager
def in_blocks() -> Iterator[None]:
    """For much output that no terminal shows: it is not written out after each line."""
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper) or stream.isatty():
        yield
        return
    by_line = stream.line_buffering
    stream.reconfigure(line_buffering=False)
    try:
        yield
    finally:
        stream.reconfigure(line_buffering=by_line)  # which flushes it


def print_error(message: str) -> None:
    """An error or warning of one or more lines, on standard error."""
    for line in message.split("\n"):
        print(safe(line), file=sys.stderr)


def print_json(value: object, *, indent: int | None = 2) -> None:
    """ASCII only, so it is safe on a terminal. `indent=None` gives one line of JSON Lines."""
    print(json.dumps(value, indent=indent, allow_nan=False))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, indent: int = 0
) -> None:
    """Aligned columns, one row a line and nothing cut, so that `grep` works. Numbers go right."""
    from rich.cells import cell_len

    table = [headings, *rows]
    cells = [["" if value is None else safe(value) for value in row] for row in table]
    columns = range(len(headings))
    widths = [max(cell_len(row[column]) for row in cells) for column in columns]
    numeric = [any(type(row[column]) in (int, float) for row in table) for column in columns]
    for index, row in enumerate(cells):
        padded = []
        for cell, width, right in zip(row, widths, numeric, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if right else cell + gap)
        print_line(" " * indent + "  ".join(padded).rstrip(), style=None if index else "bold")
