"""A record as plain JSON, and back. The log and its export share this format."""

import json
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import attrs
from cattrs.gen import make_dict_structure_fn, override

from callboard.actors import commands, events
from callboard.actors.board import Record
from callboard.actors.config import Config
from callboard.actors.messages import Letter, Message, Reason, Status
from callboard.actors.outcomes import Delivery
from callboard.actors.plain_json import Json, make_writer, new_converter

FORMAT = 3
_DELIVERED = Status.DELIVERED

to_text = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), check_circular=False
).encode


def type_name(kind: type) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower()


def _by_name(module: Any, base: type) -> dict[str, type]:
    kinds = [kind for kind in vars(module).values() if isinstance(kind, type)]
    return {type_name(kind): kind for kind in kinds if issubclass(kind, base)}


_converter = new_converter()
_COMMANDS = _by_name(commands, commands.Command)
_EVENTS = _by_name(events, events.Event)
_NAMES = {kind: name for table in (_COMMANDS, _EVENTS) for name, kind in table.items()}
_VERDICTS = {kind for kind in _EVENTS.values() if issubclass(kind, events.Verdict)}
_ABOUT_MAIL = {kind for kind in _EVENTS.values() if issubclass(kind, events.MailEvent)}
# An event takes these from its record, so that a body or other large value is stored once.
_SHARED = ("at", "letter", "config", "changes", "result", "mark", "values", "diff")
_FROM_COMMAND: dict[type, tuple[str, ...]] = {
    events.Configured: ("config",),
    events.StateChanged: ("changes",),
    events.Remembered: ("result", "mark"),
    events.Executed: ("values",),
    events.TestsEnded: ("result",),
    events.BranchClosed: ("diff",),
    events.Noted: ("tool",),
    events.Recalled: ("jobs", "threads", "conversations", "charges"),
}


def _shared_fields(kind: type) -> list[str]:
    shared = (*_SHARED, *_FROM_COMMAND.get(kind, ())) if issubclass(kind, events.Event) else ()
    return [name for name in attrs.fields_dict(kind) if name in shared]


def _make_writer(kind: type) -> Callable[[Any], Json]:
    omitted = ["message"] if kind is Letter else _shared_fields(kind)
    names = {name: name for name in attrs.fields_dict(kind) if name not in omitted}
    head = {"type": _NAMES[kind]} if kind in _NAMES else {}
    return make_writer(kind, names, _converter, **head)


def _make_reader(kind: type) -> Callable[[Json, type], Any]:
    given: Json = dict.fromkeys(_shared_fields(kind), override(struct_hook=lambda value, _: value))
    return make_dict_structure_fn(kind, _converter, **given)


_writer: Callable[[type], Callable[[Any], Json]] = cache(_make_writer)
_reader: Callable[[type], Callable[[Json, type], Any]] = cache(_make_reader)


def encode_command(command: commands.Command) -> Json:
    return _writer(type(command))(command)


def decode_command(encoded: Json) -> commands.Command:
    kind = _COMMANDS[encoded["type"]]
    command: commands.Command = _reader(kind)(encoded, kind)
    return command


def encode(record: Record, *, short: bool = False) -> Json:
    """All but the record's number and time, which its container holds.

    With `short`, a plain delivery of the first message is only its recipient's alias.
    """
    command = record.command
    letters: list[Letter] = []
    places: dict[int, int] = {}
    written: list[Json | str] = []
    event: Any  # `isinstance` would tell mypy what it is, but is slower than these tables
    for event in record.events:
        kind = type(event)
        if kind not in _VERDICTS:
            entry = _writer(kind)(event)
        elif short and letters and _is_plain_delivery(event, letters[0]):
            written.append(event.alias)
            continue
        else:
            entry = _verdict_json(event)
        if kind is events.Configured and event.config != getattr(command, "config", None):
            entry["config"] = _converter.unstructure(event.config)
        if kind in _ABOUT_MAIL:
            place = places.setdefault(id(event.letter), len(letters))
            if place == len(letters):
                letters.append(event.letter)
            if place:
                entry["message"] = place
        written.append(entry)
    encoded: Json = {"command": encode_command(command)}
    if letters:
        encoded["messages"] = [_letter_json(letter, command) for letter in letters]
    encoded["events"] = written
    if record.erased:
        encoded["erased"] = True
    return encoded


def decode(n: int, at: float, encoded: Json) -> Record:
    """Takes `encoded` apart. Raises one of `MALFORMED` for anything that `encode` never wrote."""
    command = decode_command(encoded["command"])
    letters = [_letter(e, command) for e in encoded["messages"]] if "messages" in encoded else []
    decoded: list[events.Event] = []
    for entry in encoded["events"]:
        if type(entry) is str:
            decoded.append(events.Decided(at, entry, letters[0], _delivery(entry, "delivered"), 1))
            continue
        kind = _EVENTS[entry["type"]]
        if kind in _VERDICTS:
            alias, get = entry["alias"], entry.get
            delivery = _delivery(
                alias, entry["status"], get("reason"), get("detail"), get("retry_after")
            )
            letter = letters[get("message", 0)]
            decoded.append(kind(at, alias, letter, delivery, int(get("turns", 0))))
            continue
        entry["at"] = at
        if kind in _ABOUT_MAIL:
            entry["letter"] = letters[entry.get("message", 0)]
        if kind is events.Configured and "config" in entry:
            entry["config"] = _converter.structure(entry["config"], Config)
        elif kind is not events.Noted or isinstance(command, commands.Note):
            for name in _FROM_COMMAND.get(kind, ()):
                entry[name] = getattr(command, name)
        decoded.append(_reader(kind)(entry, kind))
    return Record(n, at, command, tuple(decoded), "erased" in encoded)


MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def _is_plain_delivery(event: events.Event, letter: Letter) -> bool:
    if type(event) is not events.Decided or event.letter is not letter or event.turns != 1:
        return False
    return event.delivery.status is _DELIVERED and event.delivery.detail is None


def _verdict_json(event: events.Verdict) -> Json:
    delivery = event.delivery
    status = str(delivery.status)  # an enum takes many times as long to write
    entry: Json = {"type": _NAMES[type(event)], "alias": event.alias, "status": status}
    if event.turns:
        entry["turns"] = event.turns
    if delivery.detail is not None:
        extras = {name: getattr(delivery, name) for name in ("reason", "detail", "retry_after")}
        entry.update({name: value for name, value in extras.items() if value is not None})
    return entry


@lru_cache(maxsize=1024)
def _delivery(
    alias: str,
    status: str,
    reason: str | None = None,
    detail: str | None = None,
    retry_after: float | None = None,
) -> Delivery:
    return Delivery(alias, Status(status), Reason(reason) if reason else None, detail, retry_after)


def _content_of(command: commands.Command) -> tuple[str | None, Any]:
    if isinstance(command, commands.Arrive):
        return command.letter.message.body, command.letter.message.data
    body = command.reply if isinstance(command, commands.Finish) else getattr(command, "body", None)
    return body, getattr(command, "data", None)


def _letter_json(letter: Letter, command: commands.Command) -> Json:
    entry = _writer(Message)(letter.message)
    entry |= _writer(Letter)(letter)
    body, data = _content_of(command)
    if letter.message.body == body and letter.message.data is data:
        del entry["body"]
        entry.pop("data", None)
    return entry


def _letter(entry: Json, command: commands.Command) -> Letter:
    if "body" not in entry:
        entry["body"], entry["data"] = _content_of(command)
        if entry["body"] is None:
            raise ValueError("a message has no body")
    letter: Letter = _reader(Letter)({**entry, "message": entry}, Letter)
    return letter
