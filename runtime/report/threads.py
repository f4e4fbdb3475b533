"""Threads, with each recipient's verdict. Past the size limit, only notable ones are kept."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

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

_notes = TypeRegistry()
_LIMIT_REASONS = (Reason.HOP_LIMIT, Reason.THREAD_LIMIT, Reason.FANOUT, Reason.BUDGET)
_NO_PROBLEM = (Status.DELIVERED, Status.QUEUED, Status.PENDING, Status.SCHEDULED, "moved")
_LEADING = 5  # of each kind, at the top of the list
_OPENING = 20  # a long thread keeps these first messages, and then its latest
_THREAD_WEIGHT, _MESSAGE_WEIGHT, _VERDICT_WEIGHT = 200, 150, 30


@define(eq=False)
class _Thread:
    scope: str
    id: str
    changed: int = 0  # the last step that touched it
    limit: Reason | None = None
    has_problem: bool = False  # some of its mail was refused, held or lost
    messages: dict[str, Json] = Factory(dict)
    weight: int = _THREAD_WEIGHT
    skipped: bool = False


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
        self._scheduled: dict[tuple[str, str], ev.Deferred] = {}
        self.dropped_some = False

    def note(self, source: Source, record: Record, step: int) -> None:
        self._step = step
        self._retrying = isinstance(record.command, Retry)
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
            for thread in self._ranked()
        ]

    def _json(self, thread: _Thread) -> Json:
        usage = summed(self._rows(thread))
        messages = list(thread.messages.values())
        sent = sum(m["from"] != CALLBOARD and "refusal" not in m for m in messages)
        return usage | {
            "key": _key(thread),
            "id": thread.id,
            "scope": thread.scope,
            "limit": thread.limit,
            "partial": thread.skipped or sent < usage["sends"],
            "messages": messages,
        }

    def _rows(self, thread: _Thread) -> list[UsageRow | None]:
        return [s.usage.threads.get(thread.id) for s in self._sources if s.scope == thread.scope]

    def _ranked(self) -> list[_Thread]:
        """Those that hit a limit come first, but a flood of them must not bury the costliest."""
        costliest = sorted(
            self._kept.values(), key=lambda thread: by_cost_descending(self._rows(thread))
        )
        limited = [thread for thread in costliest if thread.limit]
        others = [thread for thread in costliest if not thread.limit]
        return limited[:_LEADING] + others[:_LEADING] + limited[_LEADING:] + others[_LEADING:]

    def _make_room(self) -> None:
        """The longest bodies are cut first. Threads are dropped only if that is not enough."""
        if self._longest > self._limits.body:
            messages = [(t, m) for t in self._kept.values() for m in t.messages.values()]
            lengths = [length for _, message in messages for length in text_lengths(message)]
            room = self._limits.mail * 9 // 10 - (self._weight - sum(lengths))
            self._longest = max(self._limits.body, length_that_fits(lengths, room))
            for thread, message in messages:
                self._grow(thread, -cut_message(message, self._longest))
        if self._weight > self._limits.mail:
            self._drop_threads()

    def _drop_threads(self) -> None:
        """Five lists take turns to choose, so that no kind of thread crowds out the others."""
        latest = sorted(self._kept.values(), key=lambda thread: -thread.changed)
        costliest = sorted(latest, key=lambda thread: by_cost_descending(self._rows(thread)))
        limited = [thread for thread in costliest if thread.limit]
        has_problem = [thread for thread in latest if thread.has_problem]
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
            self._grow(thread, _weight_of(message))
            while len(messages) > _OPENING + 1 and (
                len(messages) > self._limits.thread_messages
                or (self._longest <= self._limits.body and thread.weight > self._limits.mail // 8)
            ):
                self._grow(thread, -_weight_of(messages.pop(list(messages)[_OPENING])))
                thread.skipped = True
        return thread, message

    def _set_verdict(
        self, thread: _Thread, message: Json, alias: str, *verdict: str | None
    ) -> None:
        """A verdict is a status, then perhaps a reason and a detail."""
        words = [word and word[: self._limits.body] for word in verdict]
        while not words[-1]:
            words.pop()
        earlier = message["verdicts"].get(alias)
        message["verdicts"][alias] = words
        self._grow(thread, _verdict_weight(words) - (_verdict_weight(earlier) if earlier else 0))
        if verdict[0] not in _NO_PROBLEM:
            thread.has_problem = True

    def _deliver(self, thread: _Thread, message: Json, delivery: Delivery) -> None:
        detail = delivery.detail if delivery.status is not Status.QUEUED else None
        self._set_verdict(thread, message, delivery.alias, delivery.status, delivery.reason, detail)
        if delivery.reason in _LIMIT_REASONS:
            thread.limit = thread.limit or delivery.reason

    @_notes(ev.Sent, ev.Arrived)
    def _sent(self, scope: str, event: ev.MailEvent) -> None:
        self._message(scope, event)

    @_notes(ev.Refused)
    def _refused(self, scope: str, event: ev.Refused) -> None:
        thread, message = self._message(scope, event)
        before = _weight_of(message)
        message["refusal"] = [event.reason, event.detail]
        self._grow(thread, _weight_of(message) - before)
        thread.has_problem = True
        if event.reason in _LIMIT_REASONS:
            thread.limit = thread.limit or event.reason

    @_notes(ev.Decided)
    def _decided(self, scope: str, event: ev.Decided) -> None:
        self._deliver(*self._message(scope, event), event.delivery)

    @_notes(ev.Released, ev.Retried)
    def _released(self, scope: str, event: ev.Verdict) -> None:
        how = "released" if isinstance(event, ev.Released) else "retried"
        self._set_verdict(*self._message(scope, event), event.alias, event.status, how)

    @_notes(ev.Dropped)
    def _dropped(self, scope: str, event: ev.Dropped) -> None:
        verdict = ("moved",) if event.reason is Reason.MOVED else ("dropped", event.reason)
        self._set_verdict(*self._message(scope, event), event.alias, *verdict)

    @_notes(ev.JobAnswered)
    def _answered(self, scope: str, event: ev.JobAnswered) -> None:
        self._set_verdict(*self._message(scope, event), event.alias, Status.DELIVERED, "answer")

    @_notes(ev.Deferred)
    def _deferred(self, scope: str, event: ev.Deferred) -> None:
        """A provisional reply is shown only if it is sent, since most are replaced."""
        if not event.provisional:
            self._scheduled[scope, event.message.id] = event
            self._set_verdict(*self._message(scope, event), event.message.to, Status.SCHEDULED)

    @_notes(ev.DeferralEnded)
    def _deferral_ended(self, scope: str, event: ev.DeferralEnded) -> None:
        if (deferred := self._scheduled.pop((scope, event.id), None)) is None:
            return
        thread, message = self._message(scope, deferred)
        if event.reason:
            self._set_verdict(thread, message, deferred.message.to, "dropped", event.reason)
        else:  # its send follows, and takes its place in the thread then
            self._grow(thread, -_weight_of(thread.messages.pop(event.id)))

    @_notes(ev.DeadLettered)
    def _dead(self, scope: str, event: ev.DeadLettered) -> None:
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

    @_notes(ev.Charged)
    def _charged(self, scope: str, event: ev.Charged) -> None:
        if event.thread:
            self._touch(scope, event.thread)

    @_notes(ev.ThreadLimited)
    def _limited(self, scope: str, event: ev.ThreadLimited) -> None:
        self._touch(scope, event.thread).limit = event.reason


def _key(thread: _Thread) -> str:
    return f"{thread.scope}:{thread.id}"


def _verdict_weight(words: Sequence[str | None]) -> int:
    return _VERDICT_WEIGHT + len(words[-1] or "")


def _weight_of(message: Json) -> int:
    text = len(message["body"]) + len(message.get("data", ""))
    verdicts = [*message["verdicts"].values(), *filter(None, [message.get("refusal")])]
    return _MESSAGE_WEIGHT + text + sum(map(_verdict_weight, verdicts))
