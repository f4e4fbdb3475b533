"""JSON lines as a program wrote them, read several times faster than `InputFile.values` can."""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic_core import from_json

from callboard.actors.plain_json import Json
from callboard.core.log.sqlite_file import as_log_error

from .input_file import LONGEST_LINE, InputFile

_parse = partial(from_json, allow_inf_nan=False, cache_strings="keys")


def first_object(file: InputFile) -> Json:
    """It is empty unless the file's first line is a whole object, in UTF-8."""
    try:
        with file.path.open("rb") as stream:
            value = _parse(stream.readline(LONGEST_LINE))
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def quick_values(file: InputFile, is_unwanted: Callable[[bytes], bool]) -> Iterator[Any]:
    """What `file.values` gives, less the lines that are unwanted, which are never parsed.

    From the first line that is out of the ordinary, that reads the rest, and says what is wrong.
    """
    done = 0
    with as_log_error(file.path, "read"), file.path.open("rb", buffering=1 << 18) as stream:
        left = os.fstat(stream.fileno()).st_size
        while left > 0 and (raw := stream.readline(LONGEST_LINE)).startswith(b'{"'):
            if not (raw.endswith(b"}\n") and is_unwanted(raw)):
                try:
                    value = _parse(raw)
                except ValueError:
                    if (value := _with_half_a_pair(raw)) is None:
                        break
                yield value
            done += 1
            left -= len(raw)
    if left > 0:
        yield from (value for number, value in file.values() if number > done)


def _with_half_a_pair(raw: bytes) -> Any:
    """Programs that cut text short leave half of a surrogate pair, which only `json` takes."""
    try:
        return json.loads(raw.decode(), parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None
