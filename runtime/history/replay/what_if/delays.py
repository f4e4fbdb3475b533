"""How much later answers would come, where a pool member has more to do than in the record.

The what-if runs each command at its recorded time, so the wait in a queue is worked out beside it.
That is done whenever no handler is running, since only then is the length of each call known.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterator
from heapq import heappop, heappush

from attrs import Factory, define

from callboard.actors import events as ev
from callboard.actors.messages import Letter, Message, Reason
from callboard.actors.usage import trim

from .delivery_diff import WINDOW
from .event_queries import Events, departures

_ASK_TIMEOUT = 300.0  # the default, since a log does not have an ask's own
_LEAST_NOTED = 1.0
_MOST_PASSES = 8  # each carries a delay from a call to the one that waits for it, and its queue
_Key = tuple[str, str]  # an alias, and a message that it handles


@define(eq=False)
class _Call:
    alias: str
    started: float
    ended: float
    caller: "_Call | None"  # the call that sent its message
    is_awaited: bool
    is_needed: bool  # the caller fails without its answer
    answers: list[tuple[Message, float, float | None, Reason]] = Factory(list)  # when given and due
    starts_late: float = 0.0
    ends_late: float = 0.0
    has_failed: bool = False


class Delays:
    def __init__(self, stand_ins: Collection[str]) -> None:
        self.count = 0
        self.longest = 0.0
        self._stand_ins = stand_ins
        self._concurrency: dict[str, int] = {}
        self._free_at: dict[str, list[tuple[float, float]]] = {}  # a heap of ends, and how late
        self._calls: list[_Call] = []
        self._running: dict[_Key, _Call] = {}
        self._latest: dict[_Key, _Call] = {}
        self._letters: OrderedDict[str, Letter] = OrderedDict()
        self._waiters: OrderedDict[str, _Key] = OrderedDict()  # by ask or job
        self._due: OrderedDict[str, tuple[float, Reason]] = OrderedDict()

    def note(self, replayed: Events, now: float) -> None:
        for event in replayed:
            if isinstance(event, ev.Joined):
                self._concurrency[event.alias] = event.concurrency
            elif isinstance(event, ev.Sent):
                self._note_send(event.letter)
            elif isinstance(event, ev.JobStarted | ev.JobRetried) and event.terms.deadline:
                if isinstance(event, ev.JobRetried):
                    self._due.pop(event.terms.id, None)
                self._limit(event.terms.id, event.terms.deadline, Reason.DEADLINE)
            elif isinstance(event, ev.Asked):
                self._note_wait(event)
            elif isinstance(event, ev.Started):
                self._start(event)
            elif isinstance(event, ev.Answered | ev.JobAnswered):
                self._note_answer(event)
            elif isinstance(event, ev.Postponed | ev.Requeued | ev.MailSuspended):
                self._end((event.alias, event.id), now)
            elif isinstance(event, ev.Restarted):
                self._running.clear()
        for key in departures(replayed):
            self._end(key, now)
        for table in (self._letters, self._waiters, self._due):
            trim(table, WINDOW)

    def too_late(self, *, is_last: bool = False) -> Iterator[tuple[Message, str]]:
        """The answers that are now known to come too late, and why."""
        if self._running and not is_last and len(self._calls) < WINDOW:
            return
        calls, self._calls, self._running, self._latest = self._calls, [], {}, {}
        if not (calls and self._stand_ins):
            return
        self._queue_up(calls)
        for call in reversed(calls):
            yield from self._judge(call)

    def _limit(self, id: str, due: float, reason: Reason) -> None:
        self._due[id] = min(self._due.get(id, (due, reason)), (due, reason))

    def _note_send(self, letter: Letter) -> None:
        id = letter.message.id
        if letter.wakes:
            self._letters[id] = letter.emptied()
        if (letter.ask or letter.starts) and (
            due := self._due.get(letter.parent_job or letter.message.job or "")
        ):
            self._limit(id, *due)

    def _note_wait(self, asked: ev.Asked) -> None:
        if asked.handling:
            self._waiters[asked.job or asked.id] = asked.alias, asked.handling
        if not (asked.job or asked.approval):
            self._limit(asked.id, asked.at + _ASK_TIMEOUT, Reason.TIMEOUT)

    def _start(self, event: ev.Started) -> None:
        letter, waiter = self._letters.get(event.id), self._waiters.get(event.id)
        sender = (letter.message.sender, letter.cause or "") if letter else ("", "")
        is_needed = bool(waiter and letter and not letter.part)
        caller = self._latest.get(waiter or sender)
        call = _Call(event.alias, event.at, event.at, caller, bool(waiter), is_needed)
        self._running[event.alias, event.id] = self._latest[event.alias, event.id] = call
        self._calls.append(call)

    def _end(self, key: _Key, now: float) -> None:
        if call := self._running.pop(key, None):
            call.ended = now

    def _note_answer(self, event: ev.Answered | ev.JobAnswered) -> None:
        message, id = event.message, event.message.reply_to or ""
        if call := self._latest.get((message.sender, id)):
            due, reason = self._due.get(id, (None, Reason.TIMEOUT))
            call.answers.append((message, event.at, due, reason))

    def _queue_up(self, calls: list[_Call]) -> None:
        """Each call waits for its message and for a free place, and its caller waits for it."""
        for _ in range(_MOST_PASSES):
            free_at = {call.alias: list(self._free_at.get(call.alias, ())) for call in calls}
            for call in calls:
                self._take_place(call, free_at[call.alias])
            is_settled = True
            for call in reversed(calls):
                if call.caller and call.is_awaited and call.caller.ends_late < call.ends_late:
                    call.caller.ends_late, is_settled = call.ends_late, False
            if is_settled:
                break
        self._free_at |= free_at

    def _take_place(self, call: _Call, places: list[tuple[float, float]]) -> None:
        wait = call.caller.starts_late if call.caller else 0.0
        if len(places) >= self._concurrency.get(call.alias, 1):
            free_at, late = heappop(places)
            queued = free_at - call.started
            # The calls of a session that stands in for nobody fitted together in the record.
            wait = max(wait, queued if call.alias in self._stand_ins else min(queued, late))
        call.starts_late, call.ends_late = wait, max(wait, call.ends_late)
        heappush(places, (call.ended + call.ends_late, call.ends_late))

    def _judge(self, call: _Call) -> Iterator[tuple[Message, str]]:
        delay = call.ends_late
        for message, at, due, reason in call.answers:
            is_late = bool(delay) and due is not None and at <= due <= at + delay
            if is_late or call.has_failed:
                yield message, reason.value if is_late else "ask_failed"
                if call.caller and call.is_needed:
                    call.caller.has_failed = True
            elif delay >= _LEAST_NOTED:
                self.count += 1
                self.longest = max(self.longest, delay)
