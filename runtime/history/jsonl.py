"""A JSON Lines file as numbered objects."""

import codecs
import io
import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from callboard.actors.errors import LogError
from callboard.actors.plain_json import Json
from callboard.core.log.sqlite_file import as_log_error

from .source import LogWarning

# Text is decoded a block at a time, so bad bytes are marked, and reported with their line.
_NOT_TEXT = "\udfff"
codecs.register_error("callboard.mark", lambda error: (_NOT_TEXT, error.end))
_UNFINISHED_TOKEN = re.compile(rf"[\w.+\-\\{_NOT_TEXT}]{{0,6}}")
_ONE_A_LINE = "Write one JSON object a line"
_START = 1 << 16
_FIRST_OBJECT = re.compile(r'\s*\{ *\n[ \t]+"')
# After a bracket, a comma or a key, it would be a part of a larger value.
_LATER_OBJECT = re.compile(r'[^\[,\s](?<!":) *\n+\ufeff?\{ *\n[ \t]+"')


class _Window(io.RawIOBase):
    """The first `size` bytes of a file, with a position of its own."""

    def __init__(self, file: io.FileIO, size: int) -> None:
        self._file, self._size, self._position = file, size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        count = self._file.readinto(memoryview(buffer)[: self._size - self._position]) or 0
        self._position += count
        return count


class JsonLines:
    """Any number of passes over the bytes that the file had when this was made."""

    def __init__(self, path: Path, file: io.FileIO, *, quiet: bool = False) -> None:
        self.path = path
        self._quiet = quiet
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self._encoding = json.detect_encoding(file.read(4))
        self._warned: set[str] = set()

    def error(self, number: int, problem: object) -> LogError:
        return LogError(f"{self.path}, line {number}: {problem}")

    def warn_at(self, number: int, kind: str, problem: str) -> None:
        self.warn(f"{self.path}, line {number}: {problem}", kind)

    def warn(self, message: str, kind: str = "end") -> None:
        """Only the first of each kind is given, however often the file is read."""
        if kind not in self._warned and not self._quiet:
            self._warned.add(kind)
            warnings.warn(message, LogWarning, stacklevel=2)

    def opens_with(self, prefix: str) -> bool:
        with as_log_error(self.path, "read"):
            return self._text().read(len(prefix)) == prefix

    def first_object(self, longest: int) -> Json:
        """It is empty if the first line is anything else."""
        try:
            value = json.loads(next(self._lines(longest), (0, ""))[1])
        except (LogError, RecursionError, ValueError):
            return {}
        return value if isinstance(value, dict) else {}

    def document(self, decoder: json.JSONDecoder, largest: int) -> Any:
        """The file's one value, or None if it is JSON lines."""
        lines = self._lines(largest)
        _, first = next(lines, (0, ""))
        if not first.startswith(("{", "[")):
            return None
        try:
            value = decoder.decode(first)
        except json.JSONDecodeError as error:
            # A line that stops between two tokens is the start of a value of several lines.
            goes_on = error.pos == len(first) and _continue_a_value(lines)
            if first.startswith("{") and not goes_on:
                return None
        except (RecursionError, ValueError):
            return None  # `values` says what is wrong
        else:
            return value if _NOT_TEXT not in first and next(lines, None) is None else None
        return self.whole(decoder, largest)

    def whole(self, decoder: json.JSONDecoder, largest: int) -> Any:
        if self._size > largest:
            problem = f"it is one JSON document of more than {largest >> 20} MB"
            raise LogError(f"{self.path}: {problem}. Split it, or save it as JSON lines.")
        with as_log_error(self.path, "read"):
            text = self._text().read()
        if (bad := text.find(_NOT_TEXT)) >= 0:
            raise self.error(text.count("\n", 0, bad) + 1, _why_not_json("{" + _NOT_TEXT, None))
        try:
            return decoder.decode(text)
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            if _stops_early(text.rstrip(), error):
                cause = "the file is cut off"
            elif error.msg == "Extra data":
                cause = f"it has several values of several lines. {_ONE_A_LINE}, as `jq -c .` does"
            raise self.error(error.lineno, f"it is not valid JSON ({cause})") from None
        except RecursionError:
            raise LogError(f"{self.path}: it is nested too deeply") from None
        except ValueError as error:
            raise LogError(f"{self.path}: {error}") from None

    def objects(self, decoder: json.JSONDecoder, longest: int) -> Iterator[tuple[int, Json]]:
        return self.values(decoder, longest, only_objects=True)

    def values(
        self, decoder: json.JSONDecoder, longest: int, *, only_objects: bool = False
    ) -> Iterator[tuple[int, Any]]:
        lines = self._lines(longest)
        for number, line in lines:
            try:
                value = decoder.decode(line)
            except json.JSONDecodeError as error:
                if not (_is_cut_short(line, error) and next(lines, None) is None):
                    raise self.error(number, _why_not_json(line, error)) from None
                self.warn_at(number, "end", "the last line is torn, and was left out")
                return
            except RecursionError:
                raise self.error(number, "it is nested too deeply") from None
            except ValueError as error:
                raise self.error(number, error) from None
            if _NOT_TEXT in line or (only_objects and not isinstance(value, dict)):
                raise self.error(number, _why_not_json(line, None))
            yield number, value

    def intact_values(self, decoder: json.JSONDecoder, longest: int) -> Iterator[tuple[int, Any]]:
        """Leaves out torn lines anywhere, as a program leaves them that is killed and resumed."""
        first_torn = torn = number = 0
        for index, (number, line) in enumerate(self._lines(longest)):
            try:
                value = decoder.decode(line)
            except json.JSONDecodeError as error:
                if not index and not line.startswith("{"):
                    raise self.error(number, _why_not_json(line, error)) from None
                first_torn, torn = first_torn or number, torn + 1
                continue
            except RecursionError:
                raise self.error(number, "it is nested too deeply") from None
            except ValueError as error:
                raise self.error(number, error) from None
            if _NOT_TEXT in line:
                raise self.error(number, _why_not_json(line, None))
            yield number, value
        if torn:
            which = "the last line" if first_torn == number else "the line"
            more = f", with {torn - 1:,} more" if torn > 1 else ""
            self.warn_at(first_torn, "end", f"{which} is torn, and was left out{more}")

    def has_indented_objects(self) -> bool:
        """They follow one another, or other output, as `jq .` and console exporters print them."""
        with as_log_error(self.path, "read"):
            start = self._text().read(_START)
            if _LATER_OBJECT.search(start):
                return True
            if not _FIRST_OBJECT.match(start):
                return False
            lines = map(str.rstrip, self._text())
            if "}" not in lines:
                return False
            # Within one value, only a comma or a closing bracket can follow that brace.
            return next(filter(None, lines), "}").lstrip()[0] not in ",]}"

    def indented_objects(self, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
        """Each runs from a bare `{` to a bare `}`. A line of other output is given as None."""
        block: list[str] = []
        with as_log_error(self.path, "read"):
            for number, line in enumerate(self._text(), 1):
                line = line.rstrip().removeprefix("\ufeff")
                if block or line == "{":
                    block.append(line)
                elif line:
                    yield number, None
                if block and line == "}":
                    first = number - len(block) + 1
                    yield first, self._indented_object(decoder, "\n".join(block), first)
                    block.clear()
        if block:
            self.warn(f"{self.path}: the last object is cut off, and was left out")

    def _indented_object(self, decoder: json.JSONDecoder, text: str, first: int) -> Any:
        try:
            return decoder.decode(text.replace(_NOT_TEXT, "\ufffd"))
        except (RecursionError, ValueError) as error:
            problem = "this object is not valid JSON. Give its writer a file of its own."
            raise self.error(first + getattr(error, "lineno", 1) - 1, problem) from None

    def _text(self) -> io.TextIOWrapper:
        window = io.BufferedReader(_Window(self._file, self._size), 1 << 16)
        return io.TextIOWrapper(window, self._encoding, errors="callboard.mark")

    def _lines(self, longest: int) -> Iterator[tuple[int, str]]:
        text, number = self._text(), 0
        with as_log_error(self.path, "read"):
            while line := text.readline(longest + 1):
                number += 1
                if len(line) > longest and not line.endswith("\n"):
                    problem = f"it is longer than {longest:,} characters, the most for one line"
                    raise self.error(number, f"{problem}. {_ONE_A_LINE}, and shorten long bodies.")
                # Files joined with `cat` have a BOM in the middle.
                if line := line.removeprefix("\ufeff").strip():
                    yield number, line


def _continue_a_value(lines: Iterator[tuple[int, str]]) -> bool:
    """Within one value, no object follows another without a comma."""
    second, third = (next(lines, (0, ""))[1] for _ in range(2))
    is_whole = second.startswith("{") and second.endswith("}")
    return bool(second) and not (is_whole and third[:1] in ("", "{"))


def _is_cut_short(line: str, error: json.JSONDecodeError) -> bool:
    """The line is the start of an object, and nothing is wrong with it but where it stops."""
    return line.startswith("{") and _stops_early(line, error)


def _stops_early(line: str, error: json.JSONDecodeError) -> bool:
    if error.msg == "Extra data":
        return False
    in_string = error.msg.startswith("Unterminated string")
    return in_string or bool(_UNFINISHED_TOKEN.fullmatch(line, error.pos))


def _why_not_json(line: str, error: json.JSONDecodeError | None) -> str:
    if _NOT_TEXT in line or "\0" in line:
        if line.startswith("{"):
            return "it has bytes that are not UTF-8 text. Save the file as UTF-8."
        return "it is not text, so this file is not a callboard log, an export or a transcript"
    if line.startswith("["):
        return f"it starts a JSON array. {_ONE_A_LINE}, as `jq -c '.[]'` does."
    if line == "{":
        return f"it starts an object of several lines. {_ONE_A_LINE}, as `jq -c .` does."
    if error is None or not line.startswith("{"):
        return (
            f"it is not a JSON object, but starts {line[:20]!r}. A file that is not a callboard "
            "log must be an export or a transcript, with nothing but JSON in it."
        )
    cause = error.msg.removesuffix(" at")
    return f"it is not valid JSON ({cause} at column {error.colno}). {_ONE_A_LINE}."
