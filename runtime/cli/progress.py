"""Progress of a long job: on standard error, only if that is a terminal, and gone at the end."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from .output import safe

T = TypeVar("T")

_SECONDS_BETWEEN = 0.25
_ITEMS_BETWEEN = 256


@contextmanager
def progress(
    items: Iterable[T], total: int | None, label: str, *, printing: bool = False
) -> Iterator[Iterable[T]]:
    """`with progress(history.records(), history.total, "replaying") as records: ...`

    A job that is `printing` as it goes shows none when its output is on the terminal too.
    """
    if not sys.stderr.isatty() or (printing and sys.stdout.isatty()):
        yield items
        return
    width = 0

    def show(text: str) -> None:
        nonlocal width
        width = max(width, len(text))
        # The cursor goes back to the start, so that a warning overwrites the line.
        print(f"{text:<{width}}", end="\r", file=sys.stderr, flush=True)

    def watched() -> Iterator[T]:
        due = time.monotonic() + _SECONDS_BETWEEN
        for done, item in enumerate(items):
            if not done % _ITEMS_BETWEEN and (now := time.monotonic()) >= due:
                due = now + _SECONDS_BETWEEN
                share = f" of {total:,} ({done / total:.0%})" if total else ""
                show(f"{safe(label)}: {done:,}{share}")
            yield item

    try:
        yield watched()
    finally:
        if width:
            show("")
