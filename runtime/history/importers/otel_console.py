"""What OpenTelemetry's ConsoleSpanExporter prints: indented objects, among the program's output."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from callboard.actors.plain_json import Json
from callboard.log.sqlite_file import as_log_error

from . import otel
from .entries import Entry, Skipped
from .input_file import InputFile

_SPAN = re.compile(r'^\{\s*\n\s+"name": .*\n\s+"context": \{\s*\n\s+"trace_id"', re.MULTILINE)
_HEAD = 1 << 16


def sniff(file: InputFile) -> bool:
    with _text(file) as text:
        return bool(_SPAN.search(text.read(_HEAD)))


def read(file: InputFile) -> Iterator[Entry]:
    other_lines = 0

    def objects(text: IO[str]) -> Iterator[Json]:
        nonlocal other_lines
        block: list[str] = []
        for number, line in enumerate(text, 1):
            line = line.rstrip().removeprefix("\ufeff")
            if block or line == "{":
                block.append(line)
            elif line:
                other_lines += 1
            if block and line == "}":
                yield _object(file, block, number)
                block.clear()
        if block:
            file.warn("end", "the last span is cut off, and was left out")

    with _text(file) as text:
        yield from otel.entries_of(file, objects(text))
    yield Skipped("lines of other output", other_lines)


def _object(file: InputFile, block: list[str], last_line: int) -> Json:
    try:
        return dict(json.loads("\n".join(block)))
    except ValueError as error:
        line = last_line - len(block) + getattr(error, "lineno", 1)
        problem = "this span is not valid JSON. Give the exporter a file of its own, with `out`."
        raise file.error(problem, line) from None


@contextmanager
def _text(file: InputFile) -> Iterator[IO[str]]:
    with as_log_error(file.path, "read"):
        with file.path.open("rb") as start:
            encoding = json.detect_encoding(start.read(4))
        with file.path.open(encoding=encoding, errors="replace") as text:
            yield text
