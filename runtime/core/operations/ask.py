"""The waiting side of `ask`, `ask_all` and a child job's `start`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import AskFailed, Halted
from callboard.actors.events import AskEnded
from callboard.actors.messages import (
    MOST_REPLY_BYTES,
    OPERATOR,
    STOPPED_WAITING,
    Letter,
    Message,
    Reason,
    Status,
    handed_out,
)
from callboard.actors.outcomes import Answers, Outcome
from callboard.actors.view import KeptReply
from callboard.core.engine.effects import Operation
from callboard.core.engine.timers import NEVER, Deadline

from .interruption import halt_if_interrupted
from .live_board import LiveBoard
from .live_session import PendingAsk, SessionHandle, Wait
from .log_reads import read_log
from .rate_queue import RateQueuePlace


class _Question:
    """One recipient's part in an ask, from its outcome on. It is made under the lock."""

    def __init__(
        self, live: LiveBoard, handle: SessionHandle, wait: Wait, outcome: Outcome, key: str | None
    ) -> None:
        self.id, self.key = outcome.id, key
        self._live, self._handle, self._wait = live, handle, wait
        self._refused = refusal_of(outcome)
        self._kept = None if self._refused else live.engine.view.kept_reply(handle.alias, key)
        self._pending = PendingAsk(asked_in=live.engine.view.n)
        seconds = _seconds_to_wait(outcome)
        self._retry_at = None if seconds is None else live.engine.timers.after(seconds)
        if not (self._refused or self._kept or live.engine.view.asker_of(outcome.id)):
            ended = live.ended_at_once.get(outcome.id)
            self._refused = (
                AskFailed(ended.reason, ended.detail)
                if ended
                else AskFailed(Reason.FAILED, f"{outcome.id} was tried again, and failed again")
            )
        if not (self._refused or self._kept):
            self._pending = handle.asks.setdefault(outcome.id, self._pending)
        if wait not in self._pending.waits:  # its send may have been decided anew
            self._pending.waits.append(wait)
        self._result: Letter | AskEnded | None = None

    def is_answered(self) -> bool:
        return bool(self._kept) or isinstance(self._pending.result, Letter)

    def is_over(self) -> bool:
        return bool(self._refused or self._kept or self._pending.result)

    def recipient(self) -> str | None:
        return self._live.engine.view.recipient_of(self.id)

    def stop_waiting(self, *, final: bool) -> None:
        """Under the lock. Whatever comes after this is too late."""
        engine, pending = self._live.engine, self._pending
        pending.waits = [wait for wait in pending.waits if wait is not self._wait]
        self._result = pending.result
        if not (self.is_over() or pending.waits or self._handle.ending or engine.stopped):
            process = "" if self._wait.call else engine.process
            engine.post(cmd.Withdraw(self._handle.alias, self.id, final, process))

    def was_withdrawn(self) -> bool:
        ended = self._refused or self._pending.result  # refused, if its handler is run again
        return isinstance(ended, AskFailed | AskEnded) and ended.reason is Reason.WITHDRAWN

    def retry_at(self) -> Deadline | None:
        """Its recipient, here or on another node, refused it for its rate."""
        ended = self._pending.result
        if self._retry_at is None and isinstance(ended, AskEnded) and ended.retry_after is not None:
            self._retry_at = self._live.engine.timers.after(ended.retry_after, ended.at)
        return self._retry_at

    def result(self) -> Operation[Message | AskFailed | None]:
        """`None` if the time ran out, now or before this handler was run again."""
        if self._kept:
            return (yield from whole_reply(self._live, self._kept))
        if isinstance(reply := self._pending.result, Letter):  # it may have crossed the withdrawal
            return handed_out(reply.message)
        if self._retry_at:
            return None
        ended = self._result
        failed = (
            AskFailed(ended.reason, ended.detail) if isinstance(ended, AskEnded) else self._refused
        )
        return None if failed is None or failed.detail == STOPPED_WAITING else failed


def ask(
    live: LiveBoard, handle: SessionHandle, wait: Wait, send: cmd.Send, timeout: float | None
) -> Operation[Message]:
    engine = live.engine
    place = RateQueuePlace(engine, handle, wait, send)
    not_before = None

    def begin(outcome: Outcome) -> _Question | Deadline:
        if (seconds := _seconds_to_wait(outcome)) is not None:
            place.join()
            return engine.timers.after(seconds)
        place.leave()
        return _Question(live, handle, wait, outcome, send.key)

    def give_up(begun: _Question | Deadline) -> None:
        place.leave()
        if isinstance(begun, _Question):
            begun.stop_waiting(final=False)

    try:
        while True:
            wait.sides = lambda: (handle.alias, send.to)
            if not (yield from place.wait(not_before)):
                raise TimeoutError(f"{send.to} was still over its rate limit after {timeout:g} s")
            yield from wait.until_resumed()
            with engine.lock:
                wait.check()
                if wait.call and engine.view.is_paused(handle.alias):
                    continue
                asking = engine.submit(send, begin, give_up)
            if isinstance(question := (yield from asking), Deadline):
                not_before = question
                continue
            with _waiting(live, handle, wait, [question]):
                has_ended = yield from _until_settled(live, wait, question.is_over)
                not_before = question.retry_at() if has_ended else None
            yield from _after_waiting(live, wait)
            if not_before is None:
                break
    finally:
        place.leave()
    result = yield from question.result()
    if isinstance(result, Message):
        return result
    halt_if_interrupted(wait.call)  # that is why it failed, so no step is to keep the failure
    fate = (
        "was withdrawn unread"
        if question.was_withdrawn()
        else "may still be answered, as ordinary mail"
    )
    error = result or TimeoutError(
        f"no reply from {send.to} in {timeout:g} s: {question.id} {fate}"
    )
    _note_failure(wait, send, send.key, send.to, error)
    raise error


def _until_settled(
    live: LiveBoard, wait: Wait, ready: Callable[[], bool], sooner: Deadline = NEVER
) -> Operation[bool]:
    """`Wait.until`, which goes on waiting if the reply was lost in a change of roles."""
    began = live.engine.now
    if wait.call:
        live.approval_waits.note_waiting(wait)
    while in_time := (yield from wait.until(ready, sooner)):
        if (yield from live.engine.still_holds(ready)) or live.engine.timers.passed(sooner):
            break
    if not in_time:
        _halt_if_account_was_spent(live, wait, began)
    return in_time


def _halt_if_account_was_spent(live: LiveBoard, wait: Wait, since: float) -> None:
    """Its recipient was given no mail, so the handler is to wait for the budget too, and not fail.

    To go on waiting here would keep its place in `concurrency` from the other accounts.
    """
    call, engine = wait.call, live.engine
    if not (call and call.message and call.message.account) or call.waits_in_place:
        return
    with engine.lock:
        _, *recipients = wait.sides()
        may_be_held = call.current and set(recipients) - {None, OPERATOR}
        if may_be_held and engine.view.mail_halted_until(call.message.account) > since:
            call.told_to_halt = True
            raise Halted(Reason.BUDGET, "its ask waited for its account's budget")


def _note_failure(wait: Wait, send: cmd.Send, key: str | None, to: str, error: Exception) -> None:
    if wait.call and to != OPERATOR:
        wait.call.track_fallbacks().note_failure(send, key, to, error)


def start(live: LiveBoard, handle: SessionHandle, wait: Wait, send: cmd.Send) -> Operation[Outcome]:
    """A handler's `start`, which waits for its recipient's rate and for room."""
    engine, place, not_before = live.engine, RateQueuePlace(live.engine, handle, wait, send), None
    try:
        while True:
            yield from place.wait(not_before)
            yield from wait.until_resumed()
            with engine.lock:
                engine.catch_up()  # its job's deadline may have passed
                wait.check()
                if engine.view.is_paused(handle.alias):
                    continue
                sending = live.send_here(send)
            if (seconds := _seconds_to_wait(outcome := (yield from sending))) is None:
                return outcome
            not_before = engine.timers.after(seconds)
    finally:
        place.leave()


def ask_all(
    live: LiveBoard, handle: SessionHandle, wait: Wait, send: cmd.AskAll
) -> Operation[Answers]:
    engine = live.engine
    by_address: dict[str, _Question | None] = {}  # `None` if there were enough answers without it
    names: dict[str, str] = {}
    questions: list[_Question] = []

    def retry_times() -> dict[str, Deadline]:
        return {to: at for to, each in by_address.items() if each and (at := each.retry_at())}

    def has_enough() -> bool:
        if send.need and sum(each.is_answered() for each in questions) >= send.need:
            return True
        return all(each.is_over() for each in questions) and not retry_times()

    def has_news(times: dict[str, Deadline]) -> bool:
        return has_enough() or retry_times() != times

    def begin(command: cmd.AskAll, result: Any) -> Outcome | None:
        is_refused = isinstance(result, Outcome)
        by_address.update(dict.fromkeys(command.only))
        for to, key, outcome in [(a, None, result) for a in command.only] if is_refused else result:
            by_address[to] = question = outcome and _Question(live, handle, wait, outcome, key)
            # A pool's member is known only now.
            names[to] = outcome.deliveries[0].alias if outcome and outcome.deliveries else to
            questions.extend([question] if question else [])
        return result if is_refused else None

    def give_up(_: object) -> None:
        for question in questions:
            question.stop_waiting(final=False)

    def put(command: cmd.AskAll) -> Operation[Outcome | None]:
        """Gives the outcome that refused all of it, if one did."""
        while True:
            yield from wait.until_resumed()
            with engine.lock:
                wait.check()
                if not (wait.call and engine.view.is_paused(handle.alias)):
                    asking = engine.submit(command, partial(begin, command), give_up)
                    break
        refused: Outcome | None = yield from asking
        return refused

    with _waiting(live, handle, wait, questions):
        refused = yield from put(send)
        while True:
            with engine.lock:
                times = retry_times()
            sooner = reduce(Deadline.or_sooner, times.values(), NEVER)
            in_time = yield from _until_settled(live, wait, partial(has_news, times), sooner)
            with engine.lock:
                if has_enough() or not in_time:
                    break
            if due := tuple(to for to, at in times.items() if engine.timers.passed(at)):
                yield from put(evolve(send, only=due, need=None))
    yield from _after_waiting(live, wait)
    if refused and (failure := refusal_of(refused)):
        _note_failure(wait, send, send.key, send.to, failure)
        raise failure
    results: dict[str, object] = {}
    for to, question in by_address.items():
        result = results[names[to]] = (yield from question.result()) if question else None
        if question and not (isinstance(result, Message) or (result is None and in_time)):
            _note_failure(wait, send, question.key, to, result or TimeoutError(STOPPED_WAITING))
    return Answers(
        replies={r.sender: r for r in results.values() if isinstance(r, Message)},
        failed={alias: r for alias, r in results.items() if isinstance(r, AskFailed)},
        missing=tuple(alias for alias, result in results.items() if result is None),
    )


@contextmanager
def _waiting(
    live: LiveBoard, handle: SessionHandle, wait: Wait, questions: list[_Question]
) -> Iterator[None]:
    """At its end, those that are still open are given up: for good, unless it ends by an error."""
    has_ended = False
    try:
        with live.approval_waits.watching(wait, lambda: (each.id for each in questions)):
            with live.engine.lock:
                wait.sides = lambda: (handle.alias, *(each.recipient() for each in questions))
                wait.note_change()
            yield
        has_ended = True
    finally:
        with live.engine.lock:
            for question in questions:
                question.stop_waiting(final=has_ended)


def _after_waiting(live: LiveBoard, wait: Wait) -> Operation[None]:
    yield from live.engine.flush()
    yield from wait.until_resumed()
    if wait.call:
        wait.call.check()


def whole_reply(live: LiveBoard, kept: KeptReply) -> Operation[Message | AskFailed]:
    message = kept.message
    if message is None and live.log:
        message = yield from read_log(live.engine, live.log, lambda log: log.reply(kept))
    detail = (
        f"It was answered with {kept.id}, which is no longer kept: only the latest "
        f"{MOST_REPLY_BYTES // 10**6} MB of replies are, beside those in the log. Use a new key."
    )
    return message or AskFailed(Reason.EXPIRED, detail)


def _seconds_to_wait(outcome: Outcome) -> float | None:
    """How long until a refused ask may be sent again, if waiting is all that it needs."""
    first = outcome.deliveries[0] if outcome.deliveries else None
    return (
        first.retry_after if first and first.reason in (Reason.RATE, Reason.MAILBOX_FULL) else None
    )


def refusal_of(outcome: Outcome) -> AskFailed | None:
    """`None` if any recipient took it."""
    if outcome.refusal:
        return AskFailed(outcome.refusal.reason, outcome.refusal.detail)
    reason = outcome.deliveries[0].reason
    if reason is None or any(d.status is not Status.REFUSED for d in outcome.deliveries):
        return None
    return AskFailed(reason, " ".join(d.detail or "" for d in outcome.deliveries))
