"""Records as lines that a person can read. Each record is described on its own."""

from collections.abc import Iterator

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record

from . import jobs, mail, sessions, work
from .line import LogLine, counted, quoted
from .mail import is_between_nodes

__all__ = ["LogLine", "counted", "is_between_nodes", "lines_of", "quoted"]

_describers = mail.describers | sessions.describers | work.describers | jobs.describers


_NO_OUTCOME = "nobody is left to pass it to"


def lines_of(record: Record, *, acks: bool = True) -> Iterator[LogLine]:
    """A send and all its verdicts make one line. Bookkeeping, such as a used key, makes none.

    Most lines are `acks`, so a reader that skips routine lines is quicker without them.
    """
    if isinstance(relay := record.command, cmd.Relay) and not record.events:
        text = f"{relay.alias} relays {relay.id}: {_NO_OUTCOME}"
        yield LogLine(
            n=record.n,
            at=record.at,
            kind="relay",
            alias=relay.alias,
            aliases=(relay.alias,),
            id=relay.id,
            text=text,
        )
    for event in record.events:
        if not acks and type(event) is ev.Acked:
            continue
        if describe := _describers.get(type(event)):
            if line := describe(record, event):
                yield line
        elif isinstance(record.command, cmd.Retry) and isinstance(event, ev.Forwarded):
            yield mail.retried_elsewhere(record, event)
