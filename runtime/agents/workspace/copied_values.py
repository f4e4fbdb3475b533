"""The named values in the files of `workspace.copy`, some of which are secrets."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MOST_BYTES = 100_000  # a larger file is no list of settings
_MOST_FILES = 200  # of one folder
_VALUE = r"""[ \t]* (?: "((?:[^"\\]|\\.)*)" | '([^']*)' | (.*?) (?:[ \t]+\#.*)? [ \t]*$ )"""
_ASSIGNMENT = re.compile(
    rf"(?: ^[ \t]* (?:export[ ]+)? | ^//\S*: ) ([\w.-]+) [ \t]* = {_VALUE}",
    re.VERBOSE | re.MULTILINE,
)
_FIELD = re.compile(
    rf"""(?: ^[ \t-]* | (?=") ) "?([\w.-]+)"? [ \t]* : {_VALUE}""", re.VERBOSE | re.MULTILINE
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----\n[^-]+")


def assignments(paths: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """NAME=value, in the files that are named themselves, such as .env."""
    for path in paths:
        yield from _values(_ASSIGNMENT, _read(path))


def named_values(paths: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """Also those of JSON and YAML, private keys, and the files in folders."""
    for path in paths:
        for file in islice(path.rglob("*"), _MOST_FILES) if path.is_dir() else [path]:
            text = _read(file)
            yield from _values(_ASSIGNMENT, text)
            yield from _values(_FIELD, text)
            yield from ((file.name, key) for key in _PRIVATE_KEY.findall(text))
            if file.suffix == ".key" and len(words := text.split()) == 1:
                yield file.name, words[0]


def _values(pattern: re.Pattern[str], text: str) -> Iterator[tuple[str, str]]:
    for name, escaped, *plain in pattern.findall(text):
        yield name, escaped or "".join(plain)
        if "\\" in escaped:
            with suppress(ValueError):
                yield name, json.loads(f'"{escaped}"')


def _read(file: Path) -> str:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= _MOST_BYTES:
            return file.read_text(errors="replace")
    return ""
