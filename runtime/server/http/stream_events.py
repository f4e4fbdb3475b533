"""A job's updates as server-sent events, which a client can take up again from any process.

An event's id sums up all that the client has been sent. A request with `Last-Event-ID` reads the
stream from its start, and leaves that out. Where the text no longer begins so, a `reset` is sent.
"""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from attrs import asdict, evolve

from callboard.actors.errors import BadArgument
from callboard.actors.outcomes import Update

END = "end"  # the last event's name, and its id
KEEP_ALIVE = b": keep-alive\n\n"
_QUESTIONS_IN_ID = 50  # the latest; only open ones are ever sent again


def event(name: str, data: Any, id: str | None = None) -> bytes:
    """JSON has no line break, so no text can pass for another field or event."""
    id_line = "" if id is None else f"id: {id}\n"
    return f"event: {name}\n{id_line}data: {json.dumps(data)}\n\n".encode()


class StreamEvents:
    def __init__(self, last_id: str | None) -> None:
        self._texts: dict[str, tuple[int, int]] = {}  # each alias's length and checksum
        self._tools: Counter[str] = Counter()
        self._questions: list[str] = []
        if last_id:
            self._resume_from(last_id)

    def _resume_from(self, id: str) -> None:
        try:
            texts, tools, questions = json.loads(id)
            self._texts = {alias: (int(n), int(crc)) for alias, (n, crc) in texts.items()}
            self._tools = Counter({alias: int(count) for alias, count in tools.items()})
            self._questions = [str(question) for question in questions]
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            raise BadArgument(
                "Last-Event-ID is not the id of an event of this route: send it back unchanged, "
                "or leave it out to read from the start"
            ) from None

    def unsent(self, so_far: list[Update]) -> list[Update]:
        """Of all that the stream has so far, what the client lacks."""
        rest, to_skip, tools = [], Counter[str](), self._tools.copy()
        for alias, (length, checksum) in self._texts.items():
            text = "".join(u.text for u in so_far if (u.kind, u.alias) == ("text", alias))
            if len(text) >= length and _checksum(text[:length]) == checksum:
                to_skip[alias] = length
            else:
                rest.append(Update("reset", alias))
        for update in so_far:
            if update.kind == "text":
                text = update.text[to_skip[update.alias] :]
                to_skip[update.alias] -= len(update.text) - len(text)
                rest += [evolve(update, text=text)] if text else []
            elif update.kind == "tool" and tools[update.alias] > 0:
                tools[update.alias] -= 1
            elif update.kind != "question" or update.data["id"] not in self._questions:
                rest.append(update)
        return rest

    def encode(self, updates: Iterable[Update]) -> bytes:
        return b"".join(map(self._event_of, _joined(updates)))

    def _event_of(self, update: Update) -> bytes:
        alias = update.alias
        if update.kind == "text":
            length, checksum = self._texts.get(alias, (0, 0))
            self._texts[alias] = length + len(update.text), _checksum(update.text, checksum)
        elif update.kind == "reset":
            self._texts.pop(alias, None)
        elif update.kind == "tool":
            self._tools[alias] += 1
        else:
            self._questions = [*self._questions, update.data["id"]][-_QUESTIONS_IN_ID:]
        id = json.dumps([self._texts, self._tools, self._questions], separators=(",", ":"))
        return event(update.kind, asdict(update), id)


def _checksum(text: str, start: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), start)


def _joined(updates: Iterable[Update]) -> Iterator[Update]:
    """An alias's pieces that came together are one event."""
    for (kind, alias, data), group in groupby(updates, lambda u: (u.kind, u.alias, u.data)):
        run = list(group)
        yield from (
            [Update(kind, alias, "".join(u.text for u in run), data)] if kind == "text" else run
        )
