"""What a command's events say about who got which mail."""

from collections.abc import Hashable, Iterator, Sequence

from callboard.actors import events as ev
from callboard.actors.messages import Letter, Reason
from callboard.actors.outcomes import IN_MAILBOX

from .delivery_diff import root_of, stem_of

Events = Sequence[ev.Event]
Arrivals = dict[tuple[str, str, Hashable], Letter]  # by alias, id and root


def verdicts(events: Events) -> list[ev.Verdict | ev.Refused]:
    return [event for event in events if isinstance(event, ev.Verdict | ev.Refused)]


def verdict_key(event: ev.Verdict | ev.Refused) -> tuple[object, ...]:
    if isinstance(event, ev.Refused):
        return event.alias, event.reason
    return event.alias, root_of(event.letter), event.status, event.delivery.reason


def arrivals(events: Events) -> Arrivals:
    return {
        (event.alias, event.letter.message.id, root_of(event.letter)): event.letter
        for event in events
        if isinstance(event, ev.Verdict) and event.delivery.status in IN_MAILBOX
    }


def departures(events: Events) -> Iterator[tuple[str, str]]:
    """The alias and id of the mail that these events took out of a mailbox."""
    for event in events:
        if isinstance(event, ev.Acked):
            yield from ((event.alias, id) for id in event.ids)
        elif isinstance(event, ev.Dropped | ev.DeadLettered) or (
            isinstance(event, ev.Answered) and event.awaited
        ):
            yield event.alias, event.message.id


def handed_over(events: Events) -> Iterator[tuple[str, str]]:
    for event in events:
        if isinstance(event, ev.Seen):
            yield from ((event.alias, id) for id in event.ids)
        elif isinstance(event, ev.Started):
            yield event.alias, event.id


def sent(events: Events) -> dict[str, Letter]:
    """The messages that sessions sent, by id, less those that were refused whole."""
    return {
        event.message.id: event.letter
        for event in events
        if isinstance(event, ev.Sent) and not event.letter.is_notice
    }


def has_send(events: Events, alias: str) -> bool:
    """`alias` tried to send something new, whatever came of it."""
    return any(
        isinstance(e, ev.Sent | ev.Refused | ev.Deferred) and e.alias == alias for e in events
    )


def is_duplicate(events: Events, alias: str) -> bool:
    return any(
        isinstance(e, ev.Verdict) and e.alias == alias and e.delivery.reason is Reason.DUPLICATE
        for e in events
    )


def why_not(recorded: Events, replayed: Events | None, alias: str, letter: Letter) -> str:
    """Why the replayed events did not put the message in `alias`'s mailbox."""
    if replayed is None:
        return "dropped"
    id = letter.message.id
    for event in verdicts(replayed):
        if stem_of(event.message.id) == stem_of(id) and event.letter.is_notice == letter.is_notice:
            if isinstance(event, ev.Refused):
                if event.message.id in (id, stem_of(id)):
                    return event.reason.value
            elif event.alias == alias:
                return (event.delivery.reason or event.status).value
    if _has_schedule_run(recorded) and not any(isinstance(e, ev.JobStarted) for e in replayed):
        return "not_scheduled"
    was_deferred = any(isinstance(e, ev.DeferralEnded) and e.id == id for e in recorded)
    return "dropped" if was_deferred and id not in sent(replayed) else "not_routed"


def _has_schedule_run(events: Events) -> bool:
    return any(isinstance(event, ev.ScheduleRan) for event in events)
