"""Threads, with each recipient's verdict. Past the size limit, only notable ones are kept."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise, zip_longest

from attrs import Factory, define

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.commands import Retry
from callboard.actors.dispatcher import TypeRegistry
from callboard.actors.messages import CALLBOARD, Reason, Status
from callboard.actors.outcomes import Delivery
from callboard.actors.plain_json import Json
from callboard.actors.usage import UsageRow, by_cost_descending

from .size_limits import (
    UNLIMITED,
    SizeLimits,
    cut_message,
    length_that_fits,
    message_json,
    text_lengths,
)
from .sources import Source, summed
from .thread_steps import ThreadSteps

_notes = TypeRegistry()
_LIMIT_REASONS = (Reason.HOP_LIMIT, Reason.THREAD_LIMIT, Reason.FANOUT, Reason.BUDGET)
_OPENING = 20  # a long thread keeps these first messages, and then its latest
_EXAMPLES = 3  # and also the first few that met each problem
_THREAD_WEIGHT, _MESSAGE_WEIGHT, _VERDICT_WEIGHT = 200, 150, 30
_READ = "read"  # it was queued, and its recipient has had it since
_PROBLEMS = frozenset(("held", "refused", "dead", "dropped"))


@define
class _Gap:
    """Messages in a row that a long thread leaves out."""

    count: int = 0
    sends: int = 0
    statuses: Counter[str] = Factory(Counter)

    def add(self, other: "_Gap") -> None:
        self.count += other.count
        self.sends += other.sends
        self.statuses.update(other.statuses)


@define(eq=False)
class _Thread:
    scope: str
    id: str
    changed: int = 0  # the last step that touched it
    limit: Reason | None = None
    problems: dict[str, list[str]] = Factory(dict)  # the first messages that met each
    messages: dict[str, Json] = Factory(dict)
    weight: int = _THREAD_WEIGHT
    gaps: dict[str, _Gap] = Factory(dict)  # by the id of the message before, or "" at the start
    steps: ThreadSteps = Factory(ThreadSteps)  # their weight is part of the thread's

    @property
    def mail_weight(self) -> int:
        return self.weight - self.steps.weight

    def note_problem(self, problem: str, id: str) -> None:
        examples = self.problems.setdefault(problem, [])
        if len(examples) < _EXAMPLES and id not in examples:
            examples.append(id)

    def remove(self, id: str, before: str) -> Json:
        if gap := self.gaps.pop(id, None):
            self.gaps.setdefault(before, _Gap()).add(gap)
        return self.messages.pop(id)

    def leave_one_out(self) -> Json | None:
        """The earliest message that may go, which is never the last."""
        examples = {id for ids in self.problems.values() for id in ids}
        for before, id in pairwise(islice(self.messages, _OPENING - 1, len(self.messages) - 1)):
            if id not in examples:
                message = self.remove(id, before)
                gap = _Gap(1, _is_send(message), Counter(_statuses_of(message)))
                self.gaps.setdefault(before, _Gap()).add(gap)
                return message
        return None


class Threads:
    def __init__(
        self,
        sources: Sequence[Source],
        limits: SizeLimits,
        of_jobs: Callable[[], list[tuple[str, str]]],
    ) -> None:
        self._of_jobs = of_jobs
        self._sources = sources
        self._limits = limits
        self._kept: dict[tuple[str, str], _Thread] = {}
        self._weight = 0
        self._longest = UNLIMITED  # body, until the page is full
        self._step = 0
        self._retrying = False
        self._is_imported = False
        self._scheduled: dict[tuple[str, str], ev.Deferred] = {}
        self._going_out: tuple[str, str] | None = None  # the id and address of a deferred send
        self._queued: dict[tuple[str, str, str], str] = {}  # threads, by scope, alias and id
        self.dropped_some = False
        self.cut_steps = False

    def note(self, source: Source, record: Record, step: int) -> None:
        self._step, self._going_out = step, None
        self._retrying = isinstance(record.command, Retry)
        self._is_imported = source.history.is_transcript
        for event in record.events:
            if note := _notes.get(type(event)):
                note(self, source.scope, event)
        if self._weight > 2 * self._limits.mail:
            self._make_room()

    def to_json(self, after: int) -> list[Json | str]:
        """One that is unchanged since step `after` is given as its key."""
        if self._weight > self._limits.mail:
            self._make_room()
        return [
            self._json(thread) if thread.changed > after else _key(thread)
            for thread in self._costliest(self._kept.values())
        ]

    def _json(self, thread: _Thread) -> Json:
        usage = summed(self._rows(thread))
        messages = list(thread.messages.values())
        sent = sum(map(_is_send, messages)) + sum(gap.sends for gap in thread.gaps.values())
        gaps = {id: {"count": g.count, "statuses": g.statuses} for id, g in thread.gaps.items()}
        optional = {"gaps": gaps, "starts_late": sent < usage["sends"], "steps": thread.steps.items}
        return (
            usage
            | {
                "key": _key(thread),
                "id": thread.id,
                "scope": thread.scope,
                "limit": thread.limit,
                "messages": messages,
            }
            | {name: value for name, value in optional.items() if value}
        )

    def _rows(self, thread: _Thread) -> list[UsageRow | None]:
        return [s.usage.threads.get(thread.id) for s in self._sources if s.scope == thread.scope]

    def _costliest(self, threads: Iterable[_Thread]) -> list[_Thread]:
        return sorted(threads, key=lambda thread: by_cost_descending(self._rows(thread)))

    def _make_room(self) -> None:
        """Steps give way first, then the longest bodies, and only then whole threads."""
        self._fit_steps()
        if self._weight <= self._limits.mail:
            return
        if self._longest > self._limits.body:
            messages = [(t, m) for t in self._kept.values() for m in t.messages.values()]
            lengths = [length for _, message in messages for length in text_lengths(message)]
            room = self._limits.mail * 9 // 10 - (self._weight - sum(lengths))
            self._longest = max(self._limits.body, length_that_fits(lengths, room))
            for thread, message in messages:
                self._grow(thread, -cut_message(message, self._longest))
        if self._weight > self._limits.mail:
            self._drop_threads()

    def _fit_steps(self) -> None:
        """They may have a third of the page, and whatever the messages leave."""
        mail, threads = self._limits.mail, [t for t in self._kept.values() if t.steps.items]
        weights = [thread.steps.weight for thread in threads]
        room = max(mail // 3, mail * 9 // 10 - (self._weight - sum(weights)))
        if sum(weights) <= room:
            return
        self.cut_steps = True
        for thread in threads:
            thread.steps.cut_arguments(self._limits.step_text)
        most = max(mail // 1000, length_that_fits((t.steps.weight for t in threads), room))
        for thread, before in zip(threads, weights, strict=True):
            thread.steps.fit(most)
            self._grow(thread, thread.steps.weight - before)

    def _drop_threads(self) -> None:
        """Five lists take turns to choose, so that no kind of thread crowds out the others."""
        latest = sorted(self._kept.values(), key=lambda thread: -thread.changed)
        costliest = self._costliest(latest)
        limited = [thread for thread in costliest if thread.limit]
        one_of_each = {problem: thread for thread in latest[::-1] for problem in thread.problems}
        has_problem = [*one_of_each.values(), *(thread for thread in latest if thread.problems)]
        of_jobs = filter(None, map(self._kept.get, self._of_jobs()))
        chosen: set[_Thread] = set()
        room = self._limits.mail * 9 // 10
        for turn in zip_longest(costliest, of_jobs, limited, latest, has_problem):
            for thread in turn:
                if thread and thread not in chosen and (thread.weight <= room or not chosen):
                    chosen.add(thread)
                    room -= thread.weight
        self._kept = {key: thread for key, thread in self._kept.items() if thread in chosen}
        self._weight = sum(thread.weight for thread in chosen)
        self.dropped_some |= len(chosen) < len(latest)

    def _touch(self, scope: str, id: str) -> _Thread:
        thread = self._kept.get((scope, id))
        if thread is None:
            thread = self._kept[scope, id] = _Thread(scope, id)
            self._weight += thread.weight
        thread.changed = self._step
        return thread

    def _grow(self, thread: _Thread, weight: int) -> None:
        thread.weight += weight
        self._weight += weight

    def _message(self, scope: str, event: ev.MailEvent) -> tuple[_Thread, Json]:
        thread = self._touch(scope, event.message.thread)
        messages = thread.messages
        message = messages.get(event.message.id)
        if message is None:
            message = messages[event.message.id] = message_json(event.letter, self._longest)
            message |= {"step": self._step, "verdicts": {}}
            if self._going_out and self._going_out[0] == event.message.id:
                message["earlier"] = [[self._going_out[1], Status.SCHEDULED]]
            self._grow(thread, _weight_of(message))
            while len(messages) > _OPENING + 1 and (
                len(messages) > self._limits.thread_messages
                or (
                    self._longest <= self._limits.body
                    and thread.mail_weight > self._limits.mail // 8
                )
            ):
                if (left_out := thread.leave_one_out()) is None:
                    break
                self._grow(thread, -_weight_of(left_out))
        return thread, message

    def _set_verdict(
        self, thread: _Thread, message: Json, alias: str, *verdict: str | None
    ) -> None:
        """The verdict that it replaces is kept, less its detail, for the status filter."""
        words = [word and word[: self._limits.body] for word in verdict]
        while not words[-1]:
            words.pop()
        earlier = message["verdicts"].get(alias)
        message["verdicts"][alias] = words
        self._grow(thread, _verdict_weight(words) - (_verdict_weight(earlier) if earlier else 0))
        if earlier and earlier[:2] != words[:2]:
            self._keep_earlier(thread, message, [alias, *filter(None, earlier[:2])])
        if problem := problem_of(words):
            thread.note_problem(problem, message["id"])

    def _keep_earlier(self, thread: _Thread, message: Json, verdict: list[str]) -> None:
        if verdict not in message.setdefault("earlier", []):
            message["earlier"].append(verdict)
            self._grow(thread, _VERDICT_WEIGHT)

    def _deliver(self, thread: _Thread, message: Json, delivery: Delivery) -> None:
        # No board decided on imported mail, so its rules' words would be untrue there.
        detail = None if self._is_imported or delivery.status is Status.QUEUED else delivery.detail
        self._set_verdict(thread, message, delivery.alias, delivery.status, delivery.reason, detail)
        if delivery.reason in _LIMIT_REASONS:
            thread.limit = thread.limit or delivery.reason

    @_notes(ev.Sent, ev.Arrived)
    def _sent(self, scope: str, event: ev.MailEvent) -> None:
        self._lift_refusal(*self._message(scope, event))

    def _lift_refusal(self, thread: _Thread, message: Json) -> None:
        """A retry delivers what had been refused, under the same id."""
        if refusal := message.pop("refusal", None):
            self._grow(thread, -_verdict_weight(refusal))
            self._keep_earlier(thread, message, [message["to"], Status.REFUSED, refusal[0]])

    @_notes(ev.Refused)
    def _refused(self, scope: str, event: ev.Refused) -> None:
        thread, message = self._message(scope, event)
        before = _weight_of(message)
        message["refusal"] = [event.reason, event.detail]
        self._grow(thread, _weight_of(message) - before)
        thread.note_problem(event.reason, message["id"])
        if event.reason in _LIMIT_REASONS:
            thread.limit = thread.limit or event.reason

    @_notes(ev.Decided)
    def _decided(self, scope: str, event: ev.Decided) -> None:
        self._deliver(*self._message(scope, event), event.delivery)
        self._note_queued(scope, event)

    @_notes(ev.Released, ev.Retried)
    def _released(self, scope: str, event: ev.Verdict) -> None:
        how = "released" if isinstance(event, ev.Released) else "retried"
        thread, message = self._message(scope, event)
        if event.delivery.reason:
            self._deliver(thread, message, event.delivery)
        else:
            self._lift_refusal(thread, message)
            self._set_verdict(thread, message, event.alias, event.status, how)
        self._note_queued(scope, event)

    def _note_queued(self, scope: str, event: ev.Verdict) -> None:
        if event.status is Status.QUEUED:
            self._queued[scope, event.alias, event.message.id] = event.message.thread

    @_notes(ev.Seen, ev.Acked, ev.Started)
    def _read(self, scope: str, event: ev.Seen | ev.Acked | ev.Started) -> None:
        if not self._queued:
            return
        for id in (event.id, *event.notes) if isinstance(event, ev.Started) else event.ids:
            thread = self._kept.get((scope, self._queued.pop((scope, event.alias, id), "")))
            if thread and (message := thread.messages.get(id)):
                thread.changed = self._step
                self._set_verdict(thread, message, event.alias, _READ)

    @_notes(ev.Dropped)
    def _dropped(self, scope: str, event: ev.Dropped) -> None:
        self._queued.pop((scope, event.alias, event.message.id), None)
        verdict = ("moved",) if event.reason is Reason.MOVED else ("dropped", event.reason)
        self._set_verdict(*self._message(scope, event), event.alias, *verdict)

    @_notes(ev.JobAnswered)
    def _answered(self, scope: str, event: ev.JobAnswered) -> None:
        self._set_verdict(*self._message(scope, event), event.alias, Status.DELIVERED, "answer")

    @_notes(ev.Deferred)
    def _deferred(self, scope: str, event: ev.Deferred) -> None:
        """A provisional reply is shown only if it is sent, since most are replaced."""
        self._scheduled[scope, event.message.id] = event
        if not event.provisional:
            thread, message = self._message(scope, event)
            self._lift_refusal(thread, message)
            self._set_verdict(thread, message, event.message.to, Status.SCHEDULED)

    @_notes(ev.DeferralEnded)
    def _deferral_ended(self, scope: str, event: ev.DeferralEnded) -> None:
        if (deferred := self._scheduled.pop((scope, event.id), None)) is None:
            return
        if not event.reason:
            self._going_out = event.id, deferred.message.to
        if deferred.provisional:
            return
        thread, message = self._message(scope, deferred)
        if event.reason:
            self._set_verdict(thread, message, deferred.message.to, "dropped", event.reason)
        else:  # its send follows, and takes its place in the thread then
            before = next(a for a, b in pairwise(["", *thread.messages]) if b == event.id)
            self._grow(thread, -_weight_of(thread.remove(event.id, before)))

    @_notes(ev.DeadLettered)
    def _dead(self, scope: str, event: ev.DeadLettered) -> None:
        self._queued.pop((scope, event.alias, event.message.id), None)
        self._set_verdict(
            *self._message(scope, event), event.alias, "dead", event.reason, event.detail
        )

    @_notes(ev.Forwarded)
    def _forwarded(self, scope: str, event: ev.Forwarded) -> None:
        if not (event.waybill.recall or event.waybill.report):
            thread, message = self._message(scope, event)
            for alias in event.waybill.recipients:
                # If the other node's clock is behind, its verdict is here already.
                if self._retrying or alias not in message["verdicts"]:
                    self._set_verdict(thread, message, alias, Status.PENDING)

    @_notes(ev.Settled)
    def _settled(self, scope: str, event: ev.Settled) -> None:
        """The recipient's own log, where it is given too, knows more than this."""
        thread = self._kept.get((scope, event.thread))
        if thread and (message := thread.messages.get(event.id)):
            thread.changed = self._step
            for delivery in event.deliveries:
                if message["verdicts"].get(delivery.alias) == [Status.PENDING]:
                    self._deliver(thread, message, delivery)
            for delivery in event.instead:
                if delivery.alias not in message["verdicts"]:
                    self._deliver(thread, message, delivery)

    @_notes(ev.Charged, ev.Noted, ev.Executed)
    def _worked(self, scope: str, event: ev.Charged | ev.Noted | ev.Executed) -> None:
        if event.thread:
            thread = self._touch(scope, event.thread)
            before = thread.steps.weight
            thread.steps.add(event, self._step, self._longest)
            self._grow(thread, thread.steps.weight - before)

    @_notes(ev.ThreadLimited)
    def _limited(self, scope: str, event: ev.ThreadLimited) -> None:
        self._touch(scope, event.thread).limit = event.reason


def _key(thread: _Thread) -> str:
    return f"{thread.scope}:{thread.id}"


def _is_send(message: Json) -> bool:
    return message["from"] != CALLBOARD and "refusal" not in message


def _verdict_weight(words: Sequence[str | None]) -> int:
    return _VERDICT_WEIGHT + len(words[-1] or "")


def _weight_of(message: Json) -> int:
    text = len(message["body"]) + len(message.get("data", ""))
    verdicts = [*message["verdicts"].values(), *filter(None, [message.get("refusal")])]
    earlier = _VERDICT_WEIGHT * len(message.get("earlier", ()))
    return _MESSAGE_WEIGHT + text + earlier + sum(map(_verdict_weight, verdicts))


def problem_of(verdict: Sequence[str | None]) -> str | None:
    """The reason, or else the status, if the mail was refused, held or lost.

    A verdict, as the page has it, is a status, then perhaps a reason and a detail.
    """
    if verdict[0] not in _PROBLEMS:
        return None
    return verdict[1] if len(verdict) > 1 and verdict[1] else verdict[0]


def _statuses_of(message: Json) -> list[str]:
    """Every status and reason that it has had, which is what `callboard log --status` finds."""
    found = [word for verdict in message["verdicts"].values() for word in verdict[:2]]
    for _, *verdict in message.get("earlier", ()):
        found += verdict
    if refusal := message.get("refusal"):
        found += "refused", refusal[0]
    return list(dict.fromkeys(filter(None, found)))  # a set's order would differ from run to run
