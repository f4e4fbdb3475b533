"""What the programs' transcripts have in common: JSON Lines that grow, with model calls in them."""

import json
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from callboard.models.program_files import Fields


@frozen(kw_only=True)
class Line(Fields):
    start: int  # in bytes
    end: int


@frozen(kw_only=True)
class ModelCall:
    id: str
    model: str | None
    tokens: int  # input, cached input included, plus output
    at: float | None
    start: int  # where its first line is
    complete: bool = True  # if not, a line that is still to come may raise `tokens`


def read_lines(path: Path, offset: int = 0) -> Iterator[Line]:
    """From `offset` on. A last line that is still being written is left for the next reading."""
    with path.open("rb") as file:
        file.seek(offset)
        for raw in file:
            try:
                value = json.loads(raw)
            except (ValueError, RecursionError):
                if not raw.endswith(b"\n"):
                    return
                value = None
            end = offset + len(raw)
            yield Line(start=offset, end=end, value=value)
            offset = end
