"""What came from outside the handlers, as steps, and what came of it all, as expectations."""

import math
from collections import Counter

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.messages import CALLBOARD, OPERATOR, Letter, Reason, Status
from callboard.actors.plain_json import Json
from callboard.core.log.codec import type_name
from callboard.history.streams import text_by_alias

from . import arguments
from .excerpt import Excerpt

_JOB_LABEL = "job"
_NEED_NO_STEP = (
    *(cmd.Tick, cmd.Remember, cmd.Withdraw, cmd.Check, cmd.Restart, cmd.Settle),
    *(cmd.BeginRequest, cmd.DropRequest, cmd.CloseBranch, cmd.Depart),
)
_DECISIONS = (cmd.Release, cmd.Reject, cmd.Retry)


class StepWriter:
    """Pauses shorter than `shortest` seconds are left out."""

    def __init__(self, excerpt: Excerpt, shortest: float, notes: list[str]) -> None:
        self.steps: list[Json] = []
        self._excerpt, self._shortest, self._notes = excerpt, shortest, notes
        self._at = excerpt.records[0].at

    def take(self, record: Record) -> None:
        if step := self._step_for(record):
            self._wait_until(record.at)
            self.steps.append(step)

    def finish(self) -> list[Json]:
        excerpt = self._excerpt
        self._wait_until(excerpt.records[-1].at)
        if excerpt.ending or not excerpt.is_job:
            self.steps.append({"settle": None})
        return [*self.steps, {"expect": _expectations(excerpt)}]

    def _wait_until(self, at: float) -> None:
        seconds = math.ceil((at - self._at) * 1000) / 1000
        if at - self._at >= self._shortest:
            self.steps.append({"wait": seconds})
            self._at = at

    def _step_for(self, record: Record) -> Json | None:
        command, excerpt = record.command, self._excerpt
        if isinstance(command, cmd.RunSchedule):
            command = arguments.start_by(excerpt.config.schedules[command.name])
        if isinstance(command, cmd.Send):
            return self._send(record, command)
        if isinstance(command, cmd.Charge):
            return {"charge": {"alias": command.alias, **self._charge(command)}}
        if isinstance(command, cmd.Cancel) and command.job == excerpt.id:
            return {"cancel": _JOB_LABEL}
        if isinstance(command, cmd.ReportTests) and command.job == excerpt.id:
            return {"tests": {"job": _JOB_LABEL, **arguments.of_tests(command)}}
        name = type_name(type(command))
        if isinstance(command, cmd.RetryJob):
            if command.id == excerpt.id:
                return {"retry": {"job": _JOB_LABEL, **arguments.of_retry(command)}}
        elif isinstance(command, _DECISIONS) and command.id in excerpt.letters:
            return {name: {"alias": command.alias, "message": self._reference(command.id)}}
        if isinstance(command, cmd.Arrive):
            self._notes.append(f"Mail came from the node {command.node}, whose work is in its log.")
        elif not isinstance(command, _NEED_NO_STEP):
            self._notes.append(f"The `{name}` of {command.alias} (record {record.n}) is left out.")
        return None

    def _send(self, record: Record, send: cmd.Send) -> Json:
        excerpt, kind = self._excerpt, arguments.kind_of(send)
        call = {"from": send.alias, **arguments.of_send(send)}
        if send.is_reply and send.cause in excerpt.letters:
            call["reply_to"] = self._reference(send.cause)
        is_first = record is excerpt.records[0]
        if kind == "start":
            if is_first:  # a child has its parent's
                first = excerpt.first.message
                call |= arguments.given(account=first.account, conversation=first.conversation)
            return {kind: call} | ({"as": _JOB_LABEL} if is_first else {})
        if kind == "ask" and is_first and excerpt.answer and not self._operator_acts():
            self._at = excerpt.answer.message.at
            return {kind: call | {"timeout": None}, "expect": {"reply": _pattern(excerpt.answer)}}
        if kind == "ask":
            self._notes.append(f"An ask of {send.alias} is a send here, so that steps can follow.")
            kind = "send"
        return {kind: call}

    def _operator_acts(self) -> bool:
        commands = [record.command for record in self._excerpt.records[1:]]
        return any(
            isinstance(each, _DECISIONS) or (isinstance(each, cmd.Send) and each.alias == OPERATOR)
            for each in commands
        )

    def _charge(self, charge: cmd.Charge) -> Json:
        heard = self._excerpt.heard.get(charge.alias, ())
        known = any(letter.message.id == charge.cause for letter in heard)
        about = {"message": self._reference(charge.cause or "")} if known else {}
        return arguments.of_charge(charge) | about

    def _reference(self, id: str) -> Json:
        letters = self._excerpt.letters
        return arguments.filter_for(letters[id], letters.values())


def _expectations(excerpt: Excerpt) -> Json:
    expect: Json = {}
    if excerpt.is_job:
        ending, answer = excerpt.ending, excerpt.answer
        job = arguments.given(
            state=ending.state.value if ending else "running",
            reason=ending and ending.reason and ending.reason.value,
        )
        job |= arguments.given(stream=text_by_alias(excerpt.streamed()))
        expect["jobs"] = {_JOB_LABEL: job | {"result": answer and _pattern(answer)}}
    if heard := {alias: list(map(_pattern, mail)) for alias, mail in excerpt.heard.items()}:
        expect["heard"] = heard
    events = excerpt.events()
    charges = [event for event in events if isinstance(event, ev.Charged)]
    reasons = [e.reason for e in events if isinstance(e, ev.Refused)]
    verdicts = (e.delivery for e in events if isinstance(e, ev.Decided))
    reasons += [each.reason for each in verdicts if each.status is Status.REFUSED and each.reason]
    if not any(map(_is_waited_out, events)):  # how often such a one is tried depends on timing
        expect["refusals"] = dict(Counter(reason.value for reason in reasons))
    expect["tokens"] = sum(each.tokens for each in charges)
    return expect | arguments.given(cost=round(sum(each.cost for each in charges), 9) or None)


def _is_waited_out(event: ev.Event) -> bool:
    if not (isinstance(event, ev.Decided) and event.delivery.reason is Reason.RATE):
        return False
    return event.letter.ask or event.letter.parent_job is not None


def _pattern(letter: Letter) -> Json | str:
    message = letter.message
    if letter.is_notice:
        return {"from": CALLBOARD, "reason": message.data["reason"]}
    return message.body if message.data is None else {"body": message.body, "data": message.data}
