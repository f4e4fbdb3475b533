"""The lines about a message, from its send to its end."""

import json
from typing import Any

from attrs import fields_dict

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.dispatcher import TypeRegistry
from callboard.actors.messages import CALLBOARD, OPERATOR, Mode, Status
from callboard.actors.outcomes import Delivery, Outcome
from callboard.core.base.times import shown

from .line import LogLine, counted, line_of, owners, quoted

describers = TypeRegistry()


_DELIVERY_FIELDS = tuple(fields_dict(Delivery))


def is_between_nodes(event: ev.Settled) -> bool:
    """It settles a node's report on a job, which is addressed to the operator but is no mail."""
    return event.alias == CALLBOARD and all(each.alias == OPERATOR for each in event.deliveries)


def _delivery_facts(delivery: Delivery) -> dict[str, Any]:
    """`asdict` takes several times as long, and there is one for each recipient."""
    return {name: getattr(delivery, name) for name in _DELIVERY_FIELDS}


def _heading(event: ev.MailEvent) -> tuple[str, dict[str, Any]]:
    """Who wrote what to whom."""
    letter, message = event.letter, event.message
    remarks = [
        letter.ask and ("approval" if letter.approval else "ask"),
        message.question and "question",
        letter.forced and "forced",
        message.late and "late",
        message.pin and f"pin {message.pin}",
        message.mode is not Mode.FOLLOWUP and str(message.mode),
        message.origin != message.sender and f"relayed from {message.origin}",
        message.reply_to and f"re {message.reply_to}",
        message.data is not None and not letter.is_notice and "with data",
    ]
    remark_text = ", ".join(remark for remark in remarks if remark)
    # A notice is callboard's own short text, and its advice comes last.
    body = json.dumps(message.body) if letter.is_notice else quoted(message.body)
    words = [message.id, message.sender, "->", message.to, remark_text and f"({remark_text})", body]
    names = ("sender", "origin", "to", "body", "data", "mode", "hops", "reply_to")
    facts = {name: getattr(message, name) for name in names}
    return " ".join(filter(None, words)), facts | ({"question": True} if message.question else {})


@describers(ev.Sent, ev.Arrived)
def _sent(record: Record, event: ev.MailEvent) -> LogLine:
    head, facts = _heading(event)
    id = event.message.id
    verdicts = [e for e in record.events if type(e) is ev.Decided and e.message.id == id]
    deliveries = tuple(verdict.delivery for verdict in verdicts)
    for forwarded in record.events:
        if type(forwarded) is ev.Forwarded and forwarded.message.id == id:
            deliveries += tuple(Delivery(a, Status.PENDING) for a in forwarded.waybill.recipients)
    if type(event) is ev.Arrived:
        head += f" arrives from node {event.letter.node}"
    turns = sum(verdict.turns for verdict in verdicts)
    outcome = Outcome(id, event.message.to, deliveries) if deliveries else "it concerns an ask"
    if event.message.pin and not deliveries:
        outcome = "no recipients"
    if any(type(e) is ev.JobAnswered and e.message.id == id for e in record.events):
        outcome = f"answers job {event.message.job}"
        deliveries = deliveries or (Delivery(event.message.to, Status.DELIVERED),)
    text = f"{head}: {outcome} [{counted(turns, 'turn')}]"
    facts["deliveries"] = [_delivery_facts(delivery) for delivery in deliveries]
    kind = "notice" if event.letter.is_notice else "relay" if event.letter.root else "send"
    kind = "arrival" if type(event) is ev.Arrived else kind
    others, names = tuple(d.alias for d in deliveries), _asked_for(record, event)
    return line_of(record, event, kind, text, facts, others, turns=turns, **names)


@describers(ev.Settled)
def _settled(record: Record, event: ev.Settled) -> LogLine | None:
    if is_between_nodes(event):
        return None
    deliveries = event.deliveries + event.instead
    text = f"{event.id} is settled for node {event.node}: {Outcome(event.id, '', deliveries)}"
    facts = {"deliveries": [_delivery_facts(delivery) for delivery in deliveries]}
    about = {"id": event.id, "thread": event.thread, "group": event.group}
    return line_of(
        record, event, "verdict", text, facts, tuple(d.alias for d in deliveries), **about
    )


@describers(ev.Refused)
def _refused(record: Record, event: ev.Refused) -> LogLine:
    head, facts = _heading(event)
    facts |= {"reason": event.reason, "detail": event.detail}
    to = event.message.to
    if isinstance(relay := record.command, cmd.Relay) and not to:
        head = f"{event.message.id} {relay.alias} relays {relay.id}"
    names = _asked_for(record, event)
    if remarks := owners(names.get("account"), names.get("conversation")):
        head += f" ({', '.join(remarks)})"
    text = f"{head}: refused ({event.reason}): {event.detail}"
    return line_of(record, event, "refusal", text, facts, () if to[:1] in "#" else (to,), **names)


def _asked_for(record: Record, event: ev.MailEvent) -> dict[str, Any]:
    """A start that is refused is in no account or conversation, so only its command names them."""
    start = record.command
    if not isinstance(start, cmd.Send) or event.message.sender != start.alias or event.message.job:
        return {}
    names = {"account": start.account, "conversation": start.conversation}
    return {kind: name for kind, name in names.items() if name}


@describers(ev.Released, ev.Retried)
def _released(record: Record, event: ev.Verdict) -> LogLine:
    kind = "release" if isinstance(event, ev.Released) else "retry"
    message, verb = event.message, {"release": "releases", "retry": "retries"}[kind]
    outcome = Outcome(message.id, message.to, (event.delivery,))
    cost = "" if event.status is Status.REFUSED else f" [{counted(event.turns, 'turn')}]"
    text = f"operator {verb} {message.id} {quoted(message.body)}: {outcome}{cost}"
    if kind == "retry" and not _is_named(record.command, event):
        text = f"{message.id} {quoted(message.body)} is put back: {outcome}{cost}"
    facts = {"deliveries": [_delivery_facts(event.delivery)]}
    return line_of(record, event, kind, text, facts, turns=event.turns)


def _is_named(command: cmd.Command, retried: ev.Verdict) -> bool:
    """The operator asked for this dead letter. Other mail goes back with its job."""
    named = command.alias, getattr(command, "id", None)
    return type(command) is cmd.Retry and named == (retried.alias, retried.message.id)


def retried_elsewhere(record: Record, forwarded: ev.Forwarded) -> LogLine:
    """A retry that sets out for another node has no verdict of its own in the record."""
    alias = forwarded.waybill.recipients[0]
    retried = ev.Retried(
        at=forwarded.at,
        alias=alias,
        letter=forwarded.letter,
        delivery=Delivery(alias, Status.PENDING),
    )
    return _released(record, retried)


@describers(ev.Pinned, ev.Unpinned)
def _pinned(record: Record, event: ev.MailEvent) -> LogLine:
    kind, message = "pin" if isinstance(event, ev.Pinned) else "unpin", event.message
    text = f"{event.alias} {kind}s {message.pin} in {message.to}, by {message.id}"
    return line_of(record, event, kind, text, {"pin": message.pin})


@describers(ev.Dropped)
def _dropped(record: Record, event: ev.Dropped) -> LogLine:
    text = f"{event.message.id} for {event.alias} is dropped ({event.reason})"
    return line_of(record, event, "drop", text, {"reason": event.reason})


@describers(ev.DeadLettered)
def _dead_lettered(record: Record, event: ev.DeadLettered) -> LogLine:
    text = f"{event.message.id} for {event.alias} is a dead letter ({event.reason}): {event.detail}"
    facts = {"reason": event.reason, "detail": event.detail}
    return line_of(record, event, "dead_letter", text, facts)


@describers(ev.Discarded)
def _discarded(record: Record, event: ev.Discarded) -> LogLine:
    is_sent = any(isinstance(e, ev.Deferred) and e.message.id == event.id for e in record.events)
    fate = "is sent again" if is_sent else "makes way for a newer one"
    text = f"the dead letter {event.id} for {event.alias} {fate}"
    return line_of(record, event, "discard", text, id=event.id)


@describers(ev.AskEnded)
def _ask_ended(record: Record, event: ev.AskEnded) -> LogLine:
    job, is_for_job, _ = event.id.partition("/")  # a wait for a job has the id JOB/ALIAS/MESSAGE
    awaited = f"job {job}" if is_for_job else f"a reply to {event.id}"
    text = f"{event.asker} stops waiting for {awaited} ({event.reason})"
    if event.stale:
        text = f"{event.asker} withdraws its question {event.id} to {event.alias}: {event.detail}"
    facts = {"asker": event.asker, "reason": event.reason, "detail": event.detail}
    return line_of(record, event, "ask_ended", text, facts, (event.asker,), id=job)


@describers(ev.ThreadLimited)
def _thread_limited(record: Record, event: ev.ThreadLimited) -> LogLine:
    text = f"{event.alias}'s thread {event.thread} is cut off ({event.reason})"
    return line_of(record, event, "cut_off", text, {"reason": event.reason}, thread=event.thread)


@describers(ev.Deferred)
def _deferred(record: Record, event: ev.Deferred) -> LogLine:
    head, facts = _heading(event)
    if event.provisional:
        until = "provisional, kept until the work that it waits for is done"
    elif event.due is None and _goes_back(record):
        until = "put back, to be sent again"
    elif event.due is None:
        until = f"scheduled for when {event.alias} is resumed"
    else:
        until = f"scheduled for {shown(event.due)}"
    to = event.message.to
    facts |= {"due": event.due, "provisional": event.provisional}
    return line_of(
        record, event, "schedule", f"{head}: {until}", facts, () if to[:1] == "#" else (to,)
    )


def _goes_back(record: Record) -> bool:
    command = record.command  # an ask or a start is never deferred, but may take up what failed
    takes_up = isinstance(command, cmd.Send) and (command.ask or command.starts)
    return takes_up or isinstance(command, cmd.Retry)


@describers(ev.Queued)
def _queued(record: Record, event: ev.Queued) -> LogLine:
    to = event.line.partition(" ")[0]
    until = "for room" if event.until is None else f"until {shown(event.until)}"
    text = f"{event.id} from {event.alias} is due, and waits in line at {to} {until}"
    facts = {"to": to, "until": event.until}
    return line_of(record, event, "wait", text, facts, () if to[:1] == "#" else (to,), id=event.id)


@describers(ev.DeferralEnded)
def _deferral_ended(record: Record, event: ev.DeferralEnded) -> LogLine | None:
    """One that goes out has the line of its send."""
    if event.reason is None:
        return None
    text = f"{event.id} from {event.alias} is dropped unsent ({event.reason})"
    facts: dict[str, Any] = {"reason": event.reason}
    if event.lost:
        text = f"{event.alias}'s provisional reply {event.id} is withdrawn ({event.reason})"
        text, facts = f"{text}: {event.detail}", facts | {"detail": event.detail}
    return line_of(record, event, "drop", text, facts, id=event.id)
