"""A file as a format sees it: one JSON document or a series of values, whatever its encoding."""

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
from callboard.core.log.sqlite_file import as_log_error

from ..jsonl import JsonLines
from ..source import LogWarning
from .spool import Scratch

LONGEST_LINE = 1 << 26
LARGEST_DOCUMENT = 1 << 28
_HEAD = 50
# Data frames write a missing value as NaN.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


class InputFile:
    def __init__(
        self,
        path: Path,
        included: set[Path] | None = None,
        scratch: Scratch | None = None,
        *,
        with_tools: bool = True,
    ) -> None:
        """Without `with_tools`, a format may leave out tool calls to save time."""
        self.path = path
        self.scratch = scratch or Scratch()
        self.with_tools = with_tools
        self.included = set[Path]() if included is None else included
        self.non_objects = 0  # how many values the latest pass over `objects` left out
        self._warned: set[str] = set()

    @cached_property
    def real_path(self) -> Path:
        return self.path.resolve()

    @cached_property
    def has_indented_objects(self) -> bool:
        with self.lines() as lines:
            return lines.has_indented_objects()

    @cached_property
    def document(self) -> Any:
        """The file's one JSON value. None if it has several."""
        if self.has_indented_objects:
            return None
        with self.lines() as lines:
            return lines.document(_DECODER, LARGEST_DOCUMENT)

    @cached_property
    def first_values(self) -> list[Any]:
        """The first few of `values`, to tell the format by."""
        values = (value for _, value in self.values(quiet=True) if value is not None)
        return list(islice(values, _HEAD))

    @cached_property
    def head(self) -> list[Json]:
        """The objects among `first_values`."""
        return [value for value in self.first_values if isinstance(value, dict)]

    def values(
        self, decoder: json.JSONDecoder = _DECODER, *, quiet: bool = False
    ) -> Iterator[tuple[int, Any]]:
        """A stream of lines, of indented objects or of an array's items, each with its number.

        A document that is an object gives just that object. A torn line is left out, with a
        warning. `decoder` is only for lines.
        """
        if (document := self.document) is not None:
            yield from enumerate(document if isinstance(document, list) else [document], 1)
            return
        with self.lines(quiet=quiet) as lines:
            if self.has_indented_objects:
                yield from lines.indented_objects(_DECODER)
            else:
                yield from lines.intact_values(decoder, LONGEST_LINE)

    def objects(self) -> Iterator[tuple[int, Json]]:
        """The objects among `values`. The rest are left out, and noted."""
        self.non_objects = 0
        for number, value in self.values():
            if isinstance(value, dict):
                yield number, value
            else:
                self.non_objects += 1

    def sibling(self, path: Path) -> "InputFile":
        """Another file to look at. Call `include` on it if its entries are read with this one's."""
        return InputFile(path, self.included, self.scratch, with_tools=self.with_tools)

    def include(self) -> "InputFile":
        """A folder that has this file will not read it a second time."""
        self.included.add(self.real_path)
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
