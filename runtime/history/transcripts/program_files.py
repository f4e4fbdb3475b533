"""What the Claude Code and Codex formats share: reading many long files, each of one agent."""

import hashlib
import heapq
import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from callboard.actors.errors import LogError
from callboard.models.program_files import Fields

from .entries import Entry
from .input_file import InputFile
from .quick_lines import first_object

USER = "user"


class _Decoder(json.JSONDecoder):
    def __init__(self, wanted: re.Pattern[str]) -> None:
        super().__init__(parse_constant=lambda _: None)
        self._wanted = wanted

    def decode(self, s: str, *_: Any) -> Any:
        if s.endswith(("}", "}\n")) and not self._wanted.search(s):
            return None
        return super().decode(s)


def lines_with(
    file: InputFile, wanted: re.Pattern[str], *, quiet: bool = False
) -> Iterator[Fields]:
    """A file's lines. One in which `wanted` is not found is not parsed, and has no fields."""
    return (Fields(value) for _, value in file.values(_Decoder(wanted), quiet=quiet))


def first_line(file: InputFile) -> Fields:
    """It has no fields if the file cannot be read, since the file may be none of our business."""
    if line := first_object(file):
        return Fields(line)
    try:
        return next(lines_with(file, re.compile(""), quiet=True), Fields(None))
    except LogError:
        return Fields(None)


def text_of(content: Any) -> str:
    """Content is text, or a list of blocks of which some have text."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    blocks = (b for b in content if isinstance(b, dict) and b.get("type") != "tool_result")
    return "\n".join(text for b in blocks if isinstance(text := b.get("text"), str) and text)


def digest(*parts: object) -> bytes:
    """A short key, so that what has been seen is remembered without its text."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).digest()


class Names:
    """Tells apart agents that have one name: `Explore`, `Explore-2`."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {name.casefold() for name in taken}
        self._numbers: dict[str, Iterator[int]] = {}

    def new(self, stem: str) -> str:
        name = stem
        while name.casefold() in self._taken:
            name = f"{stem}-{next(self._numbers.setdefault(stem, count(2)))}"
        self._taken.add(name.casefold())
        return name


def merged(streams: Iterable[tuple[float, Iterator[Entry]]]) -> Iterator[Entry]:
    """By time. Each stream comes with its start and is not begun sooner, so few files are open."""
    heap: list[tuple[float, int, Entry | None, Iterator[Entry]]] = [
        (start, index, None, stream) for index, (start, stream) in enumerate(streams)
    ]
    heapq.heapify(heap)
    while heap:
        at, index, entry, stream = heapq.heappop(heap)
        if entry is not None:
            yield entry
        rival = heap[0][:2] if heap else (math.inf, 0)
        for entry in stream:
            at = max(at, getattr(entry, "at", None) or 0)
            if (at, index) > rival:
                heapq.heappush(heap, (at, index, entry, stream))
                break
            yield entry
