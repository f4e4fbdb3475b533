"""A log, indexed by what each handler did with each message."""

import json
from collections import Counter
from copy import deepcopy
from typing import Any, TypeAlias

from attrs import Factory, define, frozen

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.messages import Mode, Reason, step_of
from callboard.actors.outcomes import IN_MAILBOX
from callboard.history import History

Mail: TypeAlias = tuple[str, str]  # a recipient, and the id of a message
Ending: TypeAlias = cmd.Finish | cmd.Fail | cmd.Postpone | cmd.AwaitApproval


@frozen(kw_only=True)
class Action:
    """What a handler does, in the terms in which two runs are compared."""

    kind: str
    to: str = ""
    body: str = ""
    options: str = "{}"  # as JSON, less those at their defaults

    def resembles(self, other: "Action") -> bool:
        return (self.kind, self.to) == (other.kind, other.to)


def action(kind: str, to: str = "", body: str = "", **options: Any) -> Action:
    given = {name: value for name, value in options.items() if value is not None}
    return Action(
        kind=kind, to=to, body=body, options=json.dumps(given, sort_keys=True, ensure_ascii=False)
    )


def action_of(command: cmd.Command) -> Action | None:
    match command:
        case cmd.Send():
            kind = "start" if command.starts else "ask" if command.ask else "send"
            aliases = command.aliases if isinstance(command, cmd.AskAll) else None
            return action(
                kind if aliases is None else "ask_all",
                ", ".join(aliases or [command.to]),
                command.body,
                data=command.data,
                mode=None if command.mode is Mode.FOLLOWUP else command.mode,
                reply_to=command.cause if command.is_reply else None,
                new_thread=command.new_thread or None,
                key=None if step_of(command.key) else command.key,
                delay=None if command.delay is None else float(command.delay),
                pin=command.pin,
                question=command.question or None,
                account=command.account,
                conversation=command.conversation,
            )
        case cmd.Relay():
            return action("relay", command.id)
        case cmd.Charge():
            return action("charge", tokens=command.tokens, key=command.key)
        case cmd.Remember():
            return action("once", command.name)
        case cmd.Finish(reply=None):
            return action("return")
        case cmd.Finish(reply=str(reply)):
            final = False if command.provisional else None
            return action("reply", "", reply, data=command.data, final=final)
        case cmd.Fail():
            return action("fail", "", command.detail)
        case cmd.Postpone():
            return action("halt" if command.seconds is None else "retry_later")
        case cmd.AwaitApproval():
            return action("approval")
    return None


@define(eq=False)
class RecordedCall:
    """One hand-over. It has no `ending` if a restart, its job's end or the log's cut it short."""

    start: int
    ending: Record | None = None

    @property
    def was_cut_short(self) -> bool:
        command = self.ending and self.ending.command
        return not command or is_imposed(command) or isinstance(command, cmd.AwaitApproval)


def is_imposed(ending: cmd.Command) -> bool:
    """The runtime ended the call, whatever its handler would have done."""
    return isinstance(ending, cmd.Fail) and ending.reason in (Reason.TIMEOUT, Reason.CHANGED)


@frozen(eq=False)
class Step:
    """A command that a handler gave. It is `own` if it was surely not given inside a `once`."""

    mail: Mail
    call: RecordedCall
    record: Record
    action: Action
    own: bool

    @property
    def use(self) -> int:
        """Which of its call's identical sends it was."""
        key = getattr(self.record.command, "key", None)
        return int(key.rpartition("#")[2]) if key and step_of(key) else 0


@define
class Recording:
    records: list[Record]
    calls: dict[Mail, list[RecordedCall]] = Factory(dict)
    steps: dict[Mail, list[Step]] = Factory(dict)
    step_at: dict[int, Step] = Factory(dict)
    delivered: dict[Mail, tuple[str, Any]] = Factory(dict)  # with its body and data
    answers: dict[Mail, tuple[str, Any]] = Factory(dict)  # by the asker and its ask or job
    dropped: set[Mail] = Factory(set)
    programs: set[str] = Factory(set)  # the aliases whose handlers ran an agent program
    replies_awaited: Counter[str] = Factory(Counter)  # by the id of an `ask_all`
    waits: dict[cmd.Command, list[int]] = Factory(dict)  # where waits began or were given up
    failures: set[tuple[str, int]] = Factory(set)  # each failed ask or job, with its record
    retried: dict[str, int] = Factory(dict)  # by job: the record of its last retry

    def result_in(self, n: int) -> tuple[Any] | None:
        """The result of `once` that this record has, in a tuple since it may be `None`."""
        place = n - self.records[0].n
        command = self.records[place].command if place >= 0 else None
        return (deepcopy(command.result),) if isinstance(command, cmd.Remember) else None


def read_recording(history: History) -> Recording:
    recording = Recording(list(history.records()))
    # Format 1 does not say which handler made a send, but its cause is the message in hand.
    by_cause = not any(getattr(each.command, "handling", None) for each in recording.records)
    in_hand: dict[Mail, RecordedCall] = {}
    for record in recording.records:
        command = record.command
        if isinstance(command, Ending):
            if call := in_hand.pop((command.alias, command.id), None):
                call.ending = record
        elif isinstance(command, cmd.Withdraw | cmd.AwaitJob):
            recording.waits.setdefault(command, []).append(record.n)
        elif in_hand and (step := _step_of(record, in_hand, by_cause)):
            recording.steps.setdefault(step.mail, []).append(step)
            recording.step_at[record.n] = step
        for event in record.events:
            _note(recording, command, event)
            if isinstance(event, ev.JobRetried):
                recording.retried[event.terms.id] = record.n
            elif isinstance(event, ev.AskEnded | ev.JobEnded) and event.reason:
                recording.failures.add((event.id, record.n))
            elif isinstance(event, ev.Started):
                call = in_hand[event.alias, event.id] = RecordedCall(record.n)
                recording.calls.setdefault((event.alias, event.id), []).append(call)
            for mail in [mail for mail in in_hand if cuts_short(event, mail)]:
                del in_hand[mail]
    return recording


def sends_mail(record: Record) -> bool:
    """False for a charge, and for an ask that is repeated and only collects its reply."""
    return any(isinstance(e, ev.Sent | ev.Refused | ev.Deferred) for e in record.events)


def cuts_short(event: ev.Event, mail: Mail) -> bool:
    if isinstance(event, ev.Dropped):
        return (event.alias, event.message.id) == mail
    is_replaced = isinstance(event, ev.Joined | ev.Left) and event.alias == mail[0]
    return is_replaced or isinstance(event, ev.Restarted | ev.Stopped)


def _note(recording: Recording, command: cmd.Command, event: ev.Event) -> None:
    if isinstance(event, ev.Answered | ev.JobAnswered):
        answer = event.message
        recording.answers[event.alias, answer.reply_to or ""] = answer.body, answer.data
    if isinstance(event, ev.Verdict) and event.status in IN_MAILBOX:
        message = event.message
        recording.delivered[event.alias, message.id] = message.body, message.data
    elif isinstance(event, ev.Dropped):
        recording.dropped.add((event.alias, event.message.id))
    elif isinstance(event, ev.Noted) and event.kind == "program":
        recording.programs.add(event.alias)
    elif isinstance(event, ev.Answered) and event.awaited and command.alias != event.alias:
        recording.replies_awaited[(event.message.reply_to or "").partition(".")[0]] += 1


def _step_of(record: Record, in_hand: dict[Mail, RecordedCall], by_cause: bool) -> Step | None:
    command, own = record.command, False
    if isinstance(command, cmd.Send):
        id = command.handling or command.cause
        if command.handling:
            own = bool(step_of(command.key)) and "/" not in (command.key or "")
        elif by_cause:
            own = (command.alias, id) in in_hand
            if command.is_reply and not own:
                id = next((id for alias, id in in_hand if alias == command.alias), None)
    elif isinstance(command, cmd.Charge):
        id = command.cause
    elif isinstance(command, cmd.Relay | cmd.Remember):
        id = command.id
    else:
        return None
    mail, done = (command.alias, id or ""), action_of(command)
    return Step(mail, in_hand[mail], record, done, own) if done and mail in in_hand else None
