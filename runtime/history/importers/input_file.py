"""A file as a format sees it: one JSON document, or JSON lines, whatever its encoding."""

import io
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from callboard.actors.errors import LogError
from callboard.actors.plain_json import Json
from callboard.history.jsonl import JsonLines
from callboard.history.source import LogWarning
from callboard.log.sqlite_file import as_log_error

LONGEST_LINE = 1 << 26
LARGEST_DOCUMENT = 1 << 28
_HEAD = 50
# Data frames write a missing value as NaN.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


class InputFile:
    def __init__(self, path: Path, included: set[Path] | None = None) -> None:
        self.path = path
        self.included = set[Path]() if included is None else included
        self.non_objects = 0  # how many values the latest pass over `objects` left out
        self._warned: set[str] = set()

    @cached_property
    def document(self) -> Any:
        """The file's one JSON value. None if it has several lines of JSON."""
        with self.lines() as lines:
            return lines.document(_DECODER, LARGEST_DOCUMENT)

    @cached_property
    def head(self) -> list[Json]:
        """The first few of `objects`, to tell the format by."""
        with self.lines(quiet=True) as lines:
            values = islice(self._values(lines), _HEAD)
            return [value for _, value in values if isinstance(value, dict)]

    def objects(self) -> Iterator[tuple[int, Json]]:
        """A stream of the objects in JSON lines or in an array, each with its number.

        A document that is an object gives just that object. Other values are left out, and noted.
        """
        self.non_objects = 0
        with self.lines() as lines:
            for number, value in self._values(lines):
                if isinstance(value, dict):
                    yield number, value
                else:
                    self.non_objects += 1

    def sibling(self, path: Path) -> "InputFile":
        """Another file to look at. Call `include` on it if its entries are read with this one's."""
        return InputFile(path, self.included)

    def include(self) -> "InputFile":
        """A folder that has this file will not read it a second time."""
        self.included.add(self.path.resolve())
        return self

    def error(self, problem: object, line: int | None = None) -> LogError:
        return LogError(f"{self._place(line)}: {problem}")

    def warn(self, kind: str, problem: str, line: int | None = None) -> None:
        """Only the first of each kind is given."""
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(f"{self._place(line)}: {problem}", LogWarning, stacklevel=2)

    def _place(self, line: int | None) -> str:
        if line is None:
            return str(self.path)
        is_array = isinstance(vars(self).get("document"), list)
        return f"{self.path}, {'item' if is_array else 'line'} {line}"

    @contextmanager
    def lines(self, *, quiet: bool = False) -> Iterator[JsonLines]:
        with as_log_error(self.path, "read"), io.FileIO(self.path) as file:
            yield JsonLines(self.path, file, quiet=quiet)

    def _values(self, lines: JsonLines) -> Iterator[tuple[int, Any]]:
        if self.document is None:
            return lines.values(_DECODER, LONGEST_LINE)
        return enumerate(self.document if isinstance(self.document, list) else [self.document], 1)
