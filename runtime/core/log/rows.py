"""A record as the `entry` of a row, where the commonest records and events have a short form."""

import json
from typing import Any

from pydantic_core import from_json, to_json

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.messages import Message
from callboard.actors.plain_json import new_converter

from . import codec

Row = tuple[int, float, str]  # a record's number, time and entry
_converter = new_converter()


def to_entry(record: Record) -> str:
    """A start or finish with nothing else to it is `[TYPE, ALIAS, ID]`."""
    command, events = record.command, record.events
    event, alias = events[0] if len(events) == 1 else None, command.alias
    if type(event) is ev.Started and not (event.notes or event.reserved):
        if command == cmd.Start(alias, event.id):
            return to_json(("start", alias, event.id)).decode()
    elif type(event) is ev.Acked:
        id = event.ids[0]
        if len(event.ids) == 1 and command == cmd.Finish(alias, id):
            return to_json(("finish", alias, id)).decode()
    return to_json(codec.encode(record, short=True)).decode()


def message_to_text(message: Message) -> str:
    return to_json(_converter.unstructure(message)).decode()


def message_from_text(text: str) -> Message:
    return _converter.structure(parse(text), Message)


def parse(text: str | bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:  # it reads less than can be written: 4,300 digits, and 200 levels
        return json.loads(text)


def from_entry(n: int, at: float, entry: str) -> Record:
    """Raises one of `codec.MALFORMED` for anything that `to_entry` never wrote."""
    decoded = parse(entry)
    if type(decoded) is not list:
        return codec.decode(n, at, decoded)
    kind, alias, id = decoded
    if kind == "start":
        return Record(n, at, cmd.Start(alias, id), (ev.Started(at, alias, id),))
    if kind == "finish":
        return Record(n, at, cmd.Finish(alias, id), (ev.Acked(at, alias, (id,)),))
    raise ValueError(f"{kind!r} has no short form")
