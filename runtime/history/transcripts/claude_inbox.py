"""A Claude Code team's inboxes: a JSON array for each member, in a file of that member's name."""

import json
from collections.abc import Iterator

from callboard.actors.plain_json import Json
from callboard.models.program_files import Fields

from .entries import Entry, Message, Skipped, time_of
from .input_file import InputFile


def sniff(file: InputFile) -> bool:
    if file.document == []:  # Claude Code removes mail once it is delivered
        return file.path.resolve().parent.name == "inboxes"
    return isinstance(file.document, list) and any(
        {"from", "text", "timestamp"} <= entry.keys()
        and "to" not in entry
        and ("read" in entry or file.path.resolve().parent.name == "inboxes")
        for entry in file.head
    )


def read(file: InputFile) -> Iterator[Entry]:
    mail = []
    for number, value in file.objects():
        entry = Fields(value)
        if sender := entry.text("from"):
            text, at = entry.text("text") or "", time_of(entry.get("timestamp"))
            to, data = (file.path.stem,), protocol_data(text)
            mail.append(Message(sender=sender, to=to, body=text, data=data, at=at, line=number))
        else:
            yield Skipped("inbox entries with no sender")
    yield from sorted(mail, key=lambda message: message.at or 0)


def protocol_data(text: str) -> Json | None:
    """An idle notice, a shutdown request and the like are JSON inside the text."""
    try:
        kind = Fields(json.loads(text)).text("type") if text.startswith("{") else None
    except (ValueError, RecursionError):
        return None
    return {"type": kind} if kind else None
