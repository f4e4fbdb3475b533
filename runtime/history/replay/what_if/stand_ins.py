"""Pool tasks that go to another member than in the record.

A pool's members are taken to be alike. So the record is reworded as if the new member had done the
task: it makes the same charges and sends, gets the replies to them, and gives the same answer.
"""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from attrs import define, evolve

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.messages import Reason, Status
from callboard.actors.outcomes import IN_MAILBOX

from .delivery_diff import WINDOW
from .event_queries import Events
from .rewrite import causes_of


@define
class _Holders:
    recorded: str
    replayed: str


class StandIns:
    def __init__(self) -> None:
        self.moved_tasks = 0
        self.aliases: set[str] = set()  # those who have stood in
        self._tasks: dict[str, _Holders] = {}  # those still in a recorded mailbox
        self._members: set[tuple[str, str]] = set()  # each pool, and whom it has picked
        # By a recorded alias and the id of a message that it sent or had: who takes that part.
        self._parts: OrderedDict[tuple[str, str], str] = OrderedDict()

    def reword(self, record: Record) -> Record:
        if not self._parts:
            return record
        command = record.command
        ids = [command.id] if isinstance(command, cmd.Withdraw) else causes_of(command)
        alias = self._who(command.alias, *ids)
        if alias != command.alias:
            for event in record.events:
                if isinstance(event, ev.Sent | ev.Refused | ev.Deferred) and (
                    event.alias == command.alias
                ):
                    self._parts[command.alias, event.message.id] = alias
            command = evolve(command, alias=alias)
        if isinstance(command, cmd.Send):
            command = evolve(command, to=self._who(command.to, command.cause))
        return evolve(record, command=command, events=self._reworded(record.events))

    def align(self, recorded: Events, replayed: Events) -> tuple[Events, Events]:
        """Note each side's picks, and give their events as if they had picked alike."""
        theirs, ours = _picks(recorded), _picks(replayed)
        for id, verdict in theirs.items():
            self._members.add((verdict.message.to, verdict.alias))
            if id not in ours and (only := self._only_member(replayed, id)):
                ours[id] = only
        moves = {id for id in theirs.keys() | ours.keys() if id in self._tasks}
        for id, verdict in theirs.items():
            if id in moves:
                self._tasks[id].recorded = verdict.alias
            elif (here := ours.get(id)) and (
                here.alias == verdict.alias or here.status is Status.DELIVERED
            ):
                self._tasks[id] = _Holders(verdict.alias, here.alias)
                self.moved_tasks += here.alias != verdict.alias
        for id in theirs | ours:
            if holders := self._tasks.get(id):
                holders.replayed = ours[id].alias if id in ours else holders.replayed
                self._parts.pop((holders.recorded, id), None)
                if holders.recorded != holders.replayed:
                    self._parts[holders.recorded, id] = holders.replayed
                    self.aliases.add(holders.replayed)
        if moves:
            recorded, replayed = _without(recorded, moves), _without(replayed, moves)
        for event in recorded if self._tasks else ():
            if isinstance(event, ev.Dropped | ev.DeadLettered):
                self._tasks.pop(event.message.id, None)
            for id in event.ids if isinstance(event, ev.Acked) else ():
                self._tasks.pop(id, None)
        while len(self._parts) > WINDOW:
            self._parts.popitem(last=False)
        return self._reworded(recorded) if self._parts else recorded, replayed

    def _only_member(self, replayed: Events, id: str) -> ev.Decided | None:
        """Under another topology, a task may still go to just one of the recorded pool."""
        found = [e for e in replayed if isinstance(e, ev.Decided) and e.message.id == id]
        if len(found) != 1 or found[0].status not in IN_MAILBOX:
            return None
        return found[0] if (found[0].message.to, found[0].alias) in self._members else None

    def _who(self, alias: str, *ids: str | None) -> str:
        return next(filter(None, (self._parts.get((alias, id or "")) for id in ids)), alias)

    def _reworded(self, events: Events) -> tuple[ev.Event, ...]:
        return tuple(new for event in events for new in self._reword_event(event))

    def _reword_event(self, event: ev.Event) -> Iterator[ev.Event]:
        alias = event.alias
        if isinstance(event, ev.MailEvent):
            yield self._reword_mail(event)
        elif isinstance(event, ev.Acked | ev.Seen):
            for who in dict.fromkeys(self._who(alias, id) for id in event.ids):
                ids = tuple(id for id in event.ids if self._who(alias, id) == who)
                yield evolve(event, alias=who, ids=ids)
        elif isinstance(event, ev.Asked):
            asker = self._who(alias, event.id, event.handling)
            yield evolve(event, alias=asker, recipient=self._who(event.recipient, event.id))
        elif isinstance(event, ev.AskEnded):
            asker = self._who(event.asker, event.id)
            yield evolve(event, alias=self._who(alias, event.id), asker=asker)
        elif isinstance(event, ev.Started):
            yield evolve(event, alias=self._who(alias, event.id))
        else:
            yield event

    def _reword_mail(self, event: ev.MailEvent) -> ev.MailEvent:
        letter, message = event.letter, event.message
        sender = self._who(message.sender, message.id, letter.cause, letter.led_by)
        to = self._who(message.to, message.id, message.reply_to, letter.cause)
        for was, now in ((message.sender, sender), (message.to, to)):
            if was != now:
                self._parts[was, message.id] = now
        changes: dict[str, Any] = {}
        if (sender, to) != (message.sender, message.to):
            changes["letter"] = evolve(letter, message=evolve(message, sender=sender, to=to))
        if (alias := self._who(event.alias, message.id)) != event.alias:
            changes["alias"] = alias
        return evolve(event, **changes) if changes else event


def _picks(events: Events) -> dict[str, ev.Decided]:
    """By id, the verdict of the member that took each pool task."""
    ids = {e.message.id for e in events if isinstance(e, ev.Sent) and e.pooled}
    ids |= {e.id for e in events if isinstance(e, ev.Rerouted)}
    return {
        event.message.id: event
        for event in (events if ids else ())
        if isinstance(event, ev.Decided) and event.message.id in ids and event.status in IN_MAILBOX
    }


def _without(events: Events, moved: set[str]) -> Events:
    """Less the events that move those tasks from one member to another."""
    return tuple(
        e
        for e in events
        if not (
            (isinstance(e, ev.Decided) or (isinstance(e, ev.Dropped) and e.reason is Reason.MOVED))
            and e.message.id in moved
        )
    )
