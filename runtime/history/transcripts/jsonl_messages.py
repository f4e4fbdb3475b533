"""The plain form: `from`, `to` and `body`, as JSON lines or an array."""

import json
import re
import reprlib
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from attrs import frozen

from callboard.actors.errors import BadArgument
from callboard.actors.plain_json import Json
from callboard.core.base import validation
from callboard.core.base.times import Moment, moment_of

from . import plain_usage
from .entries import Entry, Message, Skipped
from .input_file import LARGEST_DOCUMENT, InputFile

LONGEST_LINE = 1 << 24
_MOST_LAYOUTS = 1000
_SEVERAL_NAMES = re.compile(r"[,;|]|^\s*\[")

_BODY_KEYS = ("body", "content", "text")
# The first of each that has a value is used.
_TIME_KEYS = ("at", "timestamp", "createdat", "ts")
_REPLY_KEYS = ("replyto", "inreplyto")
_KEYS = frozenset(("from", "to", "id", *_BODY_KEYS, *_TIME_KEYS, *_REPLY_KEYS))


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    entry = dict(pairs)
    if len(entry) < len(pairs):
        for key, value in pairs:
            if entry[key] != value:
                raise BadArgument(f"the key {reprlib.repr(key)} has two values: keep one")
    return entry


def _constant(name: str) -> None:
    """Data frames write a missing value as NaN."""
    if name != "NaN":
        raise BadArgument(f"{name} is not a number that JSON allows")


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_constant)


def sniff(file: InputFile) -> bool:
    return any(_keys_of(first) >= {"from", "to"} for first in file.head[:1])


def is_attempt(file: InputFile) -> bool:
    """It is in no known format, and what is wrong is best said in terms of this one."""
    return not file.head or bool(_keys_of(file.head[0]) & {"from", "to", "body"})


def read(file: InputFile) -> Iterator[Entry]:
    layouts: dict[tuple[str, ...], _Layout] = {}
    unused: Counter[str] = Counter()
    has_zone = None
    for number, entry in _objects(file):
        if (layout := layouts.get(keys := tuple(entry))) is None:
            if len(layouts) >= _MOST_LAYOUTS:
                layouts.clear()
            layout = layouts[keys] = _Layout.of(keys)
        try:
            message, moment = _message(entry, layout, number)
        except BadArgument as error:
            raise file.error(error, number) from None
        if moment and moment.has_zone is not has_zone:
            if has_zone is not None:
                problem = "some times have a zone and some have none."
                file.warn("zone", f"{problem} Those with none are taken as UTC.", number)
            has_zone = moment.has_zone
        if layout.usage:
            fields = {_key(key): entry[key] for key in layout.usage}
            yield from plain_usage.call_in(fields, message.sender, message.at)
        for key in layout.unused:
            if key in unused or len(unused) < _MOST_LAYOUTS:
                unused[key] += 1
        yield message
    for key, count in unused.items():
        yield Skipped(f"values of the key {reprlib.repr(key)}", count)


def _objects(file: InputFile) -> Iterator[tuple[int, Json]]:
    with file.lines() as lines:
        if file.document is None or lines.first_object(LONGEST_LINE):
            yield from lines.objects(DECODER, LONGEST_LINE)
            return
        document = lines.whole(DECODER, LARGEST_DOCUMENT)
    for number, entry in enumerate(document if isinstance(document, list) else [document], 1):
        if not isinstance(entry, dict):
            raise file.error("it is not a JSON object", number)
        yield number, entry


def _keys_of(entry: Json) -> set[str]:
    return set(map(_key, entry))


@frozen(kw_only=True)
class _Layout:
    """Which of a line's keys mean what. Most lines of a file have the same keys."""

    spellings: dict[str, str]  # by key; it is empty if the line spells one key in two ways
    bodies: tuple[str, ...]
    times: tuple[str, ...]
    replies: tuple[str, ...]
    usage: tuple[str, ...]
    unused: tuple[str, ...]

    @classmethod
    def of(cls, keys: tuple[str, ...]) -> "_Layout":
        known = [(_key(spelled), spelled) for spelled in keys if _key(spelled) in _KEYS]
        found = dict(known)

        def spelled(wanted: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(found[key] for key in wanted if key in found)

        return cls(
            spellings=found if len(found) == len(known) else {},
            bodies=spelled(_BODY_KEYS),
            times=spelled(_TIME_KEYS),
            replies=spelled(_REPLY_KEYS),
            usage=tuple(key for key in keys if _key(key) in plain_usage.KEYS),
            unused=tuple(key for key in keys if _key(key) not in (*_KEYS, *plain_usage.KEYS)),
        )


def _message(entry: Json, layout: _Layout, number: int) -> tuple[Message, Moment | None]:
    if not (keys := layout.spellings):
        _without_repeats([(_key(key), value) for key, value in entry.items() if _key(key) in _KEYS])
        keys = {_key(key): key for key in entry}
    for key in ("from", "to"):
        if key not in keys or _is_missing(entry[keys[key]]):
            raise BadArgument(
                f"`{key}` is {'empty' if key in keys else 'missing'}. Each line of a transcript "
                "needs `from`, `to` (a name, a list of names or #group) and `body`."
            )
    body, data = _content(entry, layout.bodies)
    when, reply_to = _first(entry, layout.times), _first(entry, layout.replies)
    id = entry[keys["id"]] if "id" in keys else None
    moment = None if when is None else moment_of(when)
    message = Message(
        sender=_label("from", entry[keys["from"]]),
        to=_addressees(entry[keys["to"]]),
        body=body,
        data=data,
        at=moment.at if moment else None,
        id=None if _is_missing(id) else _label("id", id),
        reply_to=None if reply_to is None else _label("reply_to", reply_to),
        line=number,
    )
    return message, moment


@lru_cache(maxsize=256)
def _key(spelled: str) -> str:
    return re.sub(r"[\s_-]", "", spelled).lower()


def _is_missing(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value == []


def _first(fields: Json, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if not _is_missing(fields[key]):
            return fields[key]
    return None


def _label(key: str, value: object) -> str:
    """A name or an id. 7, 7.0 and "7" are the same one."""
    if isinstance(value, str) and (text := value.strip()):
        return text
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if _is_missing(value) or type(value) not in (str, int, float):
        raise BadArgument(f"`{key}` must be text or a number, not {reprlib.repr(value)}")
    return str(value).strip()


def _addressees(value: object) -> tuple[str, ...]:
    if isinstance(value, str) and _SEVERAL_NAMES.search(value):
        raise BadArgument(
            f"`to` is {reprlib.repr(value)}, which may be one name or several: "
            'write a list, such as ["a", "b"]'
        )
    if isinstance(value, list):
        return tuple(_label("to", name) for name in value)
    return (_label("to", value),)


def _content(fields: Json, given: tuple[str, ...]) -> tuple[str, Any]:
    if len(given) == 1 and isinstance(text := fields[given[0]], str) and text.isascii():
        return text, None
    if not given:
        raise BadArgument("`body` is missing: give the message as `body`, `content` or `text`")
    found = {key: parts for key in given if (parts := _parts(key, fields[key])) != ("", None)}
    first, *others = found.values() or [("", None)]
    if any(other != first for other in others):
        raise BadArgument(f"`{'` and `'.join(found)}` differ: keep the one that is the message")
    return first


def _parts(key: str, value: object) -> tuple[str, Any]:
    """The text of all parts, one a line, and as data those that are not text, such as images."""
    texts, others = [], []
    for part in value if isinstance(value, list) else [value]:
        if isinstance(part, dict) and isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif isinstance(part, dict | list):
            others.append(part)
        elif part is not None:
            texts.append(part if isinstance(part, str) else json.dumps(part))
    return validation.text(f"`{key}`", "\n".join(texts)), validation.plain_json(others or None)
