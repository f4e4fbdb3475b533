"""The lines about what a session does with its mail: turns, steps, tools and charges."""

import re
from operator import attrgetter

from attrs import fields_dict

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.dispatcher import TypeRegistry
from callboard.actors.messages import WaitsFor
from callboard.actors.model_call import ModelCall
from callboard.actors.names import listed
from callboard.actors.plain_json import Json
from callboard.actors.tool_call import ToolCall
from callboard.core.base.times import shown

from ..source import NOT_RECORDED
from .line import LogLine, abridged, counted, line_of, quoted

describers = TypeRegistry()

# `asdict` takes several times as long, and most lines of a transcript need one of these.
_CALL_FIELDS, _TOOL_FIELDS = tuple(fields_dict(ModelCall)), tuple(fields_dict(ToolCall))
_PLAIN_NAME = re.compile(r"[\w./-]+")
_values_of_call, _values_of_tool = attrgetter(*_CALL_FIELDS), attrgetter(*_TOOL_FIELDS)


@describers(ev.Seen, ev.Acked)
def _read(record: Record, event: ev.Seen | ev.Acked) -> LogLine:
    kind = "read" if isinstance(event, ev.Seen) else "ack"
    text = f"{event.alias} {kind}s {listed(event.ids)}"
    return line_of(record, event, kind, text, {"ids": list(event.ids)}, routine=True)


@describers(ev.Started)
def _started(record: Record, event: ev.Started) -> LogLine:
    notes = f", with the notes {listed(event.notes)}" if event.notes else ""
    text = f"{event.alias} starts on {event.id}{notes}"
    facts = {"notes": list(event.notes)}
    return line_of(record, event, "start", text, facts, id=event.id, routine=True)


@describers(ev.Requeued)
def _requeued(record: Record, event: ev.Requeued) -> LogLine:
    text = f"{event.alias} will try {event.id} again: {event.detail}"
    return line_of(record, event, "requeue", text, {"detail": event.detail}, id=event.id)


_POSTPONED = {
    "halted": "it is halted by a pause or a spent budget",
    "conflict": "another handler changed its state",
    "retry_later": "it asked to retry later",
}


@describers(ev.Postponed)
def _postponed(record: Record, event: ev.Postponed) -> LogLine:
    when = "" if event.until is None else f" at {shown(event.until)}"
    text = f"{event.alias} will get {event.id} again{when}: {_POSTPONED.get(event.why, event.why)}"
    facts = {"why": event.why, "until": event.until}
    return line_of(record, event, "postpone", text, facts, id=event.id)


_WAITS_FOR = {
    WaitsFor.CONVERSATION: "its job's turn",
    WaitsFor.APPROVAL: "the operator's approval",
    WaitsFor.BUDGET: "its account's budget",
}


@describers(ev.MailSuspended)
def _suspended(record: Record, event: ev.MailSuspended) -> LogLine:
    text = f"{event.id} for {event.alias} waits for {_WAITS_FOR[event.waits_for]}"
    about: Json = {"id": event.id, "job": event.job, "account": event.account}
    is_told = event.waits_for is WaitsFor.CONVERSATION  # by its job's line
    facts = {"waits_for": event.waits_for}
    return line_of(record, event, "suspend", text, facts, routine=is_told, **about)


@describers(ev.MailResumed)
def _resumed(record: Record, event: ev.MailResumed) -> LogLine:
    text = f"{event.id} for {event.alias} waits no longer"
    return line_of(record, event, "unsuspend", text, id=event.id)


@describers(ev.Said)
def _said(record: Record, event: ev.Said) -> LogLine:
    pieces = getattr(record.command, "said", ())
    body = "".join(piece.text for piece in pieces if piece.kind == "text")
    tools = [piece.text for piece in pieces if piece.kind == "tool"]
    parts = [quoted(body)] * bool(body) + [f"its use of {quoted(tool)}" for tool in tools]
    text = f"{event.alias} streams {listed(parts)} to job {event.job}"
    facts = {"body": body, "tools": tools, "step": event.step}
    return line_of(record, event, "stream", text, facts, id=event.id, job=event.job, routine=True)


@describers(ev.Remembered)
def _remembered(record: Record, event: ev.Remembered) -> LogLine:
    size = counted(event.size, "byte")
    text = f"{event.alias} records the result of {quoted(event.name)} for {event.id} ({size})"
    facts = {"name": event.name, "result": event.result}
    return line_of(record, event, "once", text, facts, id=event.id, routine=True)


@describers(ev.StepsReviewed)
def _steps_reviewed(record: Record, event: ev.StepsReviewed) -> LogLine:
    choices = (("keep the result of", event.kept), ("redo", event.redone))
    told = " and ".join(f"{verb} {listed(map(quoted, uses))}" for verb, uses in choices if uses)
    facts = {"kept": list(event.kept), "redone": list(event.redone)}
    text = f"{event.alias} is to {told} for {event.id}"
    return line_of(record, event, "steps", text, facts, id=event.id)


@describers(ev.FellBack)
def _fell_back(record: Record, event: ev.FellBack) -> LogLine:
    what = "goes on without" if event.reason else "still needs"
    facts = {"to": event.to, "reason": event.reason}
    text = f"{event.alias} {what} {event.to} for {event.id}"
    return line_of(record, event, "steps", text, facts, id=event.id, routine=True)


@describers(ev.StateChanged)
def _state_changed(record: Record, event: ev.StateChanged) -> LogLine:
    keys = [change.key for change in event.changes if not change.conversation]
    remembered = [change.key for change in event.changes if change.conversation]
    stores = {"its state": keys, "its memory of the conversation": remembered}
    changes = (f"{name}: {listed(map(quoted, own))}" for name, own in stores.items() if own)
    text = f"{event.alias} changes {'; '.join(changes)}"
    facts = {"keys": keys} | ({"conversation_keys": remembered} if remembered else {})
    id = record.command.id if isinstance(record.command, cmd.Finish) else None
    return line_of(record, event, "state", text, facts, id=id, routine=True)


@describers(ev.Charged)
def _charged(record: Record, event: ev.Charged) -> LogLine:
    model = f" on {event.model}" if event.model else ""
    unknown = "which has no price" if event.tokens else "which reported no usage"
    cost = unknown if event.unpriced else f"costing {_plain(event.cost)}"
    if event.call and event.call.uncounted:
        cost += ", and an unknown amount more"
    text = f"{event.alias} uses {counted(event.tokens, 'token')}{model}, {cost}"
    facts: Json = {"tokens": event.tokens, "cost": event.cost, "model": event.model}
    if event.call:
        call = dict(zip(_CALL_FIELDS, _values_of_call(event.call), strict=True))
        facts |= {"call": call, "unpriced": event.unpriced}
    if event.call and (event.call.uncounted or event.cost) and not event.tokens:
        cost = f", costing {_plain(event.cost)}" if event.cost else ""
        text = f"{event.alias} makes a call{model}{cost}: its tokens are {NOT_RECORDED}"
        facts |= {"tokens": None, "cost": event.cost or None}
    about = {"thread": event.thread, "group": event.group, "job": event.job}
    return line_of(record, event, "charge", text, facts, (), account=event.account, **about)


def _plain(cost: float) -> str:
    """With no exponent, however small it is."""
    return f"{cost:g}" if 1e-4 <= cost < 1e5 else f"{cost:.9f}".rstrip("0").rstrip(".")


@describers(ev.Executed)
def _executed(record: Record, event: ev.Executed) -> LogLine:
    outcome = f"fails ({event.reason})" if event.failed else f"takes {event.seconds:.3g} s"
    text = f"{event.alias} runs {event.tool} at {event.path}: {outcome}"
    facts = {name: getattr(event, name) for name in ("tool", "path", "seconds", "reason", "values")}
    return line_of(record, event, "execution", text, facts, thread=event.thread, job=event.job)


@describers(ev.Noted)
def _noted(record: Record, event: ev.Noted) -> LogLine:
    text = f"{event.alias} ({event.kind}): {quoted(event.text)}"
    facts: Json = {"activity": event.kind, "body": event.text}
    if tool := event.tool:
        facts["tool"] = dict(zip(_TOOL_FIELDS, _values_of_tool(tool), strict=True))
        text = f"{event.alias} calls {_call_text(tool)}{_outcome(tool)}"
    return line_of(
        record,
        event,
        "activity",
        text,
        facts,
        thread=event.thread,
        job=event.job,
        routine=event.kind == "tool_start",
    )


def _call_text(tool: ToolCall) -> str:
    name = tool.name if _PLAIN_NAME.fullmatch(tool.name) else quoted(tool.name)
    return name if tool.arguments in (None, {}) else f"{name} {abridged(tool.arguments)}"


def _outcome(tool: ToolCall) -> str:
    if tool.failed:
        return f": fails with {quoted(tool.error)}" if tool.error else ": fails"
    size = "" if tool.result_size is None else counted(tool.result_size, "character")
    said = [part for part in ("ok" * (tool.failed is False), size) if part]
    return f": {', '.join(said)}" if said else ""
