"""A line of the log, and the pieces that its text is made of."""

import json
from typing import Any

from attrs import field, frozen

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.core.base.terminal import safe

_MOST_QUOTED = 100
_MOST_ABRIDGED = 200
_MOST_KEYS = 12
_to_json = json.JSONEncoder(ensure_ascii=False).encode


@frozen(kw_only=True)
class LogLine:
    """One line. `text` cuts a long body short, and `facts` has it whole.

    The fields from `aliases` to `conversation` are there to filter by. A `routine` line, such as an
    ack, is one that most readers would skip. `n` is `None` for what no command recorded.
    """

    n: int | None
    at: float
    kind: str
    alias: str
    text: str = field(converter=safe)
    aliases: tuple[str, ...] = ()
    id: str | None = None
    thread: str | None = None
    group: str | None = None
    job: str | None = None
    account: str | None = None
    conversation: str | None = None
    turns: int = 0
    routine: bool = False
    facts: dict[str, Any] = field(factory=dict)

    def __str__(self) -> str:
        return self.text

    def to_json(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in _JSON_FIELDS}
        own |= {
            name: value for name in ("account", "conversation") if (value := getattr(self, name))
        }
        return own | {"aliases": list(self.aliases)} | self.facts


_JSON_FIELDS = ("n", "at", "kind", "alias", "id", "thread", "group", "job", "turns", "text")


def line_of(
    record: Record,
    event: ev.Event,
    kind: str,
    text: str,
    facts: dict[str, Any] | None = None,
    others: tuple[str, ...] = (),
    **fields: Any,
) -> LogLine:
    if isinstance(event, ev.MailEvent):
        message = event.message
        others = (message.sender, *others)
        fields |= {"id": message.id, "thread": message.thread, "group": event.letter.group}
        fields["job"] = message.job
        fields = {"account": message.account, "conversation": message.conversation} | fields
    return LogLine(
        n=record.n,
        at=event.at,
        kind=kind,
        alias=event.alias,
        aliases=tuple(dict.fromkeys((event.alias, *others))),
        text=text,
        facts=facts or {},
        **fields,
    )


def quoted(text: str) -> str:
    """In quotes that the text cannot close, so that it never passes for a verdict."""
    more = len(text) - _MOST_QUOTED
    start = _to_json(text[:_MOST_QUOTED])
    return f"{start} (and {counted(more, 'more character')})" if more > 0 else start


def abridged(value: Any) -> str:
    """As JSON, cut short within its texts, so that it is still whole and every key shows."""
    if isinstance(value, dict) and len(value) <= _MOST_KEYS:
        most = max(_MOST_ABRIDGED // len(value or [0]), _MOST_QUOTED // 2)
        return _to_json({key[:most]: _shortened(each, most) for key, each in value.items()})
    return _to_json(_shortened(value, _MOST_ABRIDGED))


def _shortened(value: Any, most: int) -> Any:
    if not isinstance(value, str | list | dict):
        return value
    text = value if isinstance(value, str) else _to_json(value)
    return value if len(text) <= most else f"{text[:most]}…"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def owners(account: str | None, conversation: str | None) -> list[str]:
    names = {"account": account, "conversation": conversation}
    return [f"{kind} {quoted(name)}" for kind, name in names.items() if name]
