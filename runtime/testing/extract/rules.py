"""What each session did with each message, as `on_message` rules."""

import math
import re
from typing import TypeGuard

from attrs import Factory, define

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.messages import OPERATOR, Letter, Reason
from callboard.actors.plain_json import Json
from callboard.history.streams import joined

from . import arguments
from .excerpt import Excerpt

_DEFAULT_ASK_SECONDS = 300


@define
class _Attempt:
    """One hand-over of a message. `at` is the time that its parts have reached."""

    letter: Letter
    began: float
    at: float
    parts: list[Json] = Factory(list)
    ending: Json | None = None
    in_handler: bool = True
    failures: int = 0
    runs: int = 1
    approval_run: int = 0  # the latest of those runs to ask for an approval
    keyed: dict[str, Json] = Factory(dict)  # the parts that ask or start, by their keys
    is_stopped: bool = False  # with its job, or for an approval: the same rule goes on after it


class RuleWriter:
    """Pauses shorter than `shortest` seconds are left out."""

    def __init__(self, excerpt: Excerpt, shortest: float, notes: list[str]) -> None:
        self.options: dict[str, Json] = {}
        self._excerpt, self._shortest, self._notes = excerpt, shortest, notes
        self._attempts: dict[str, list[_Attempt]] = {}
        self._latest: dict[tuple[str, str], _Attempt] = {}
        self._calls: dict[str, tuple[_Attempt, Json, float]] = {}  # asks and starts, by id
        self._redone: set[tuple[str, str]] = set()  # mail whose handler repeats some sends

    def take(self, record: Record) -> bool:
        """False if the record is no part of a session's work on a message."""
        is_work = record.command.alias != OPERATOR and self._take_command(record)
        for event in record.events:
            if isinstance(event, ev.StepsReviewed) and event.redone:
                self._redone.add((event.alias, event.id))
            elif isinstance(event, ev.Dropped):
                self._stop((event.alias, event.message.id), event.at)
        return is_work

    def _take_command(self, record: Record) -> bool:
        match command := record.command:
            case cmd.Start():
                if any(isinstance(event, ev.Started) for event in record.events):
                    self._start(record, command)
            case cmd.Withdraw(id=id):
                if call := self._calls.get(id.partition(".")[0]):
                    self._withdraw(record, call[1], call[2])
            case cmd.AwaitJob():
                self._await_job(record, command)
            case cmd.AwaitApproval():
                if attempt := self._latest.get((command.alias, command.id)):
                    attempt.is_stopped = True
                    _make_steps(attempt)
            case cmd.OpenBranch():
                return self._open_branch(record, command)
            case cmd.ReportConflict():
                if attempt := self._latest.get((command.alias, command.id)):
                    self._add(attempt, record.at, {"conflict": command.detail})
            case cmd.Finish() | cmd.Fail() | cmd.Postpone():
                if attempt := self._latest.get((command.alias, command.id)):
                    self._end(attempt, record)
            case cmd.Send() | cmd.Charge() | cmd.Relay() | cmd.Check(unpriced=str()):
                return self._act(record, command)
            case _:
                return False
        return True

    def rules_of(self, alias: str) -> list[Json]:
        """Rules that are the same and side by side become one."""
        rules: list[Json] = []
        heard = self._excerpt.heard.get(alias, [])
        streamed = [entry for entry in self._excerpt.streamed() if entry.alias == alias]
        for attempt in self._attempts.get(alias, ()):
            id = attempt.letter.message.id
            text = joined(entry for entry in streamed if entry.message == id)
            if text and attempt is self._latest[alias, id]:
                attempt.parts.insert(0, {"emit": text})
            if attempt.in_handler and attempt.ending is None:
                self._outlast(attempt)
            rule = arguments.filter_for(attempt.letter, heard) | {"times": 1}
            parts = attempt.parts
            rule |= parts[0] if len(parts) == 1 else arguments.given(do=parts)
            rule |= attempt.ending or {}
            if rules and rules[-1] | {"times": 1} == rule:
                rules[-1]["times"] += 1
            else:
                rules.append(rule)
        for rule in rules:
            if sum(all(r.get(k) == rule.get(k) for k in ("from", "match")) for r in rules) == 1:
                del rule["times"]
        return rules

    def _start(self, record: Record, start: cmd.Start) -> None:
        earlier = self._latest.get((start.alias, start.id))
        if earlier and earlier.ending is None:
            earlier.at, earlier.runs = max(earlier.at, record.at), earlier.runs + 1
            if earlier.is_stopped:
                earlier.is_stopped = False
                return
            self._notes.append(
                f"{start.alias} was given {start.id} again after a restart, a pause or a state "
                "conflict. Here it handles it once."
            )
            return
        attempt = self._begin(start.alias, start.id, record.at)
        if earlier and (failures := earlier.failures):
            attempt.failures = failures
            options = self.options.setdefault(start.alias, {})
            options["retries"] = max(options.get("retries", 0), failures)

    def _stop(self, mail: tuple[str, str], at: float) -> None:
        """The handler must be halted here too, and not pause or pay again when its rule resumes."""
        attempt = self._latest.get(mail)
        is_running = attempt and attempt.in_handler and attempt.ending is None
        if not (attempt and is_running and mail in self._excerpt.put_back):
            return
        attempt.is_stopped, last = True, attempt.parts[-1] if attempt.parts else {}
        if not (last.keys() & {"ask", "ask_all"} or last.get("start", {}).get("wait")):
            attempt.parts += [{"after": round(max(at - attempt.at, 0) + 0.001, 3)}, {"check": True}]
        _make_steps(attempt)

    def _open_branch(self, record: Record, opening: cmd.OpenBranch) -> bool:
        """A branch is the outermost job's, so the scenario of a child has none."""
        if not any(getattr(event, "job", None) == self._excerpt.id for event in record.events):
            return True
        for attempt in reversed(self._attempts.get(opening.alias, ())):
            if attempt.letter.message.job in self._excerpt.jobs and attempt.ending is None:
                self._add(attempt, record.at, {"branch": opening.name})
                return True
        return False

    def _await_job(self, record: Record, wait: cmd.AwaitJob) -> None:
        if (found := self._calls.get(wait.job)) is None:
            return
        attempt, call, _ = found
        if (latest := self._latest.get((wait.alias, wait.handling), attempt)) is not attempt:
            # After a retry, a `start` that only finds its child again leaves no record.
            attempt, call = latest, dict(call)
            self._add(attempt, record.at, {"start": call})
            self._calls[wait.job] = attempt, call, record.at
        call["wait"] = True
        self._wait(attempt, attempt.parts[-1], [wait.job])

    def _begin(self, alias: str, id: str, at: float) -> _Attempt:
        attempt = self._latest[alias, id] = _Attempt(self._excerpt.letters[id], at, at)
        self._attempts.setdefault(alias, []).append(attempt)
        if id == self._excerpt.id and (name := self._excerpt.earlier_branch):
            attempt.parts.append({"branch": name})
        return attempt

    def _attempt_for(self, record: Record, id: str | None) -> _Attempt | None:
        """A session that reads its inbox is scripted as if it had a handler."""
        alias = record.command.alias
        if attempt := self._latest.get((alias, id or "")):
            return attempt
        for letter in self._excerpt.heard.get(alias, ()):
            if letter.message.id == id and letter.wakes:
                attempt = self._begin(alias, id, letter.message.at)
                attempt.in_handler = False
                return attempt
        return None

    def _act(self, record: Record, command: cmd.Send | cmd.Charge | cmd.Relay | cmd.Check) -> bool:
        if isinstance(command, cmd.Relay):
            attempt = self._attempt_for(record, command.id)
        else:
            attempt = self._attempt_for(record, getattr(command, "handling", None) or command.cause)
        if attempt is None:
            return False
        if isinstance(command, cmd.Send) and command.approval:
            self._ask_approval(attempt, record, command)
        elif isinstance(command, cmd.Send):
            self._send(attempt, record, command)
        elif isinstance(command, cmd.Charge):
            self._add(attempt, record.at, {"charge": arguments.of_charge(command)})
        elif isinstance(command, cmd.Check):
            self._add(attempt, record.at, {"check": {"model": command.unpriced}})
        else:
            self._add(attempt, record.at, {"relay": True})
        return True

    def _ask_approval(self, attempt: _Attempt, record: Record, send: cmd.Send) -> None:
        """Those that one run asks for are open together. A later run only collects the answers."""
        if send.key in attempt.keyed:
            return
        last = attempt.parts[-1] if attempt.parts else {}
        if "approval" not in last or attempt.approval_run != attempt.runs:
            last, attempt.approval_run = (
                self._add(attempt, record.at, {"approval": []}),
                attempt.runs,
            )
        last["approval"].append(arguments.of_approval(send))
        attempt.keyed[send.key or ""] = last

    def _send(self, attempt: _Attempt, record: Record, send: cmd.Send) -> None:
        kind, call = arguments.kind_of(send), arguments.of_send(send)
        ids = list(dict.fromkeys(e.message.id for e in record.events if _is_own(e, send.alias)))
        if send.is_reply and (question := self._excerpt.letters.get(send.cause or "")):
            heard = self._excerpt.heard.get(send.alias, [])
            call["reply_to"] = arguments.filter_for(question, heard)
        if send.withheld:
            self._notes.append(f"The log lacks a send of {send.alias} that was too large.")
        if ids and (send.alias, send.handling) in self._redone and "/" in (send.key or ""):
            call["key"] = f"redone-{record.n}"  # or it would pass for a repeat of the earlier try's
        ids = ids or _taken_up(record)
        # An ask or a start is made again after a restart or a retry, or when it had to wait.
        if (part := attempt.keyed.get(send.key or "")) is None:
            part = self._add(attempt, record.at, {kind: call})
        if send.key and kind != "send":
            attempt.keyed[send.key] = part
        if ids and kind != "send":
            self._calls[ids[0].partition(".")[0]] = attempt, part[kind], record.at
        if send.ask:
            self._wait(attempt, part, ids)
            if attempt.at - record.at > _DEFAULT_ASK_SECONDS:
                part[kind]["timeout"] = None
        elif send.starts:
            attempt.at = max(attempt.at, record.at)
            if not any(isinstance(e, ev.JobStarted | ev.JobRetried) for e in record.events):
                part["catch"] = True

    def _wait(self, attempt: _Attempt, part: Json, ids: list[str]) -> None:
        ended, letters = self._excerpt.waits_ended, self._excerpt.letters.values()
        attempt.at = max([attempt.at, *(ended[id] for id in ids if id in ended)])
        answered = {each.cause for each in letters if each.answer and not each.message.late}
        if not (ids and answered.issuperset(ids)) and "ask_all" not in part:
            part["catch"] = True

    def _withdraw(self, record: Record, call: Json, asked_at: float) -> None:
        if getattr(record.command, "final", False) and not {"need", "wait"} & call.keys():
            call["timeout"] = max(round(record.at - asked_at, 3), 0.001)

    def _add(self, attempt: _Attempt, at: float, action: Json) -> Json:
        seconds = math.floor((at - attempt.at) * 1000 + 0.01) / 1000
        part = ({"after": seconds} if seconds >= self._shortest else {}) | action
        attempt.at = max(attempt.at, at)
        if part:
            attempt.parts.append(part)
        return part

    def _end(self, attempt: _Attempt, record: Record) -> None:
        command = record.command
        if any(isinstance(e, ev.Postponed) and e.until is None for e in record.events):
            return
        attempt.ending = {}
        if isinstance(command, cmd.Fail) and command.reason is Reason.TIMEOUT:
            seconds = max(round(record.at - attempt.began, 3), 0.001)
            told = re.search(r"more than ([\d.e+-]+) s", command.detail)
            options = self.options.setdefault(command.alias, {})
            options["timeout"] = float(told[1]) if told else seconds
            attempt.parts.append({"after": math.ceil(seconds) + 1})
            return
        self._add(attempt, record.at, {})
        if isinstance(command, cmd.Fail):
            attempt.failures += not command.final
            attempt.ending = {"fail": command.detail.removeprefix("the handler raised ")}
        elif isinstance(command, cmd.Postpone):
            attempt.ending = {"retry_later": command.seconds}
        elif isinstance(command, cmd.Finish):
            attempt.ending = _reply_of(command, record)

    def _outlast(self, attempt: _Attempt) -> None:
        """The handler was still at work when its job or the log ended."""
        seconds = self._excerpt.records[-1].at - attempt.at
        attempt.parts.append({"after": math.ceil(max(seconds, 0)) + 1})
        attempt.ending = {}


def _make_steps(attempt: _Attempt) -> None:
    """So that it does not pause or pay again when its rule resumes."""
    for place, part in enumerate(attempt.parts, 1):
        if part.keys() & {"after", "charge"}:
            part["once"] = f"step-{place}"


def _is_own(event: ev.Event, alias: str) -> TypeGuard[ev.MailEvent]:
    return isinstance(event, ev.Sent | ev.Refused) and event.message.sender == alias


def _taken_up(record: Record) -> list[str]:
    """The ids of the failed asks, or of the failed child, that a retried handler goes on with."""
    jobs = [e.terms.id for e in record.events if isinstance(e, ev.JobRetried)]
    mail = (e for e in record.events if isinstance(e, ev.Retried))
    return jobs[:1] or [event.message.id for event in mail if event.letter.ask]


def _reply_of(finish: cmd.Finish, record: Record) -> Json:
    """What a model's final text answers is the actors' decision, so it is read from the events."""
    if finish.reply is None:
        return {}
    provisional = finish.provisional
    if finish.turn:
        own = [
            event
            for event in record.events
            if isinstance(event, ev.MailEvent) and event.alias == finish.alias
        ]
        replies = [event for event in own if event.letter.returned]
        provisional = any(isinstance(event, ev.Deferred) for event in replies)
        if not (provisional or any(event.letter.cause == finish.id for event in replies)):
            return {}
    more = {} if finish.data is None else {"data": finish.data}
    more |= {"final": False} if provisional else {}
    return {"reply": {"body": finish.reply, **more} if more else finish.reply}
