"""The waiting side of `ask` and `ask_all`."""

from functools import partial
from pathlib import Path

from callboard.actors import commands as cmd
from callboard.actors.errors import AskFailed
from callboard.actors.events import AskEnded
from callboard.actors.messages import (
    MOST_REPLY_BYTES,
    STOPPED_WAITING,
    Letter,
    Message,
    Reason,
    Status,
    handed_out,
)
from callboard.actors.outcomes import Answers, Outcome
from callboard.actors.view import KeptReply
from callboard.engine.effects import Operation, RunInThread
from callboard.engine.timers import Deadline
from callboard.log.store import Reader

from .live_board import LiveBoard
from .live_session import PendingAsk, SessionHandle
from .rate_queue import RateQueuePlace
from .wait import Wait


class _Question:
    """One recipient's part in an ask, from its outcome on. It is made under the lock."""

    def __init__(
        self, live: LiveBoard, handle: SessionHandle, wait: Wait, outcome: Outcome, key: str | None
    ) -> None:
        self.id = outcome.id
        self._live, self._handle, self._wait = live, handle, wait
        self._refused = refusal_of(outcome)
        self._kept = None if self._refused else live.engine.view.kept_reply(handle.alias, key)
        self._pending = PendingAsk()
        if not (self._refused or self._kept):
            self._pending = handle.asks.setdefault(outcome.id, self._pending)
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
        pending.waits.remove(self._wait)
        self._result = pending.result
        if not (self.is_over() or pending.waits or self._handle.ending or engine.stopped):
            engine.execute(cmd.Withdraw(self._handle.alias, self.id, final))

    def was_withdrawn(self) -> bool:
        ended = self._refused or self._pending.result  # refused, if its handler is run again
        return isinstance(ended, AskFailed | AskEnded) and ended.reason is Reason.WITHDRAWN

    def retry_at(self) -> Deadline | None:
        """Another node refused it for its rate."""
        if isinstance(ended := self._result, AskEnded) and ended.retry_after is not None:
            return self._live.engine.timers.after(ended.retry_after, ended.at)
        return None

    def result(self) -> Operation[Message | AskFailed | None]:
        """`None` if the time ran out, now or before this handler was run again."""
        if self._kept:
            return (yield from whole_reply(self._live, self._kept))
        if isinstance(self._result, Letter):
            return handed_out(self._result.message)
        failed = (
            AskFailed(self._result.reason, self._result.detail) if self._result else self._refused
        )
        return None if failed is None or failed.detail == STOPPED_WAITING else failed


def ask(
    live: LiveBoard, handle: SessionHandle, wait: Wait, send: cmd.Send, timeout: float | None
) -> Operation[Message]:
    engine = live.engine
    place = RateQueuePlace(engine, handle, wait, send)
    not_before = None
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
                outcome: Outcome = engine.execute(send)
                if (seconds := _rate_wait(outcome)) is not None:
                    place.join()
                    not_before = engine.timers.after(seconds)
                    continue
                place.leave()
                question = _Question(live, handle, wait, outcome, send.key)
            yield from _wait_for(live, handle, wait, [question], need=1)
            if (not_before := question.retry_at()) is None:
                break
    finally:
        place.leave()
    result = yield from question.result()
    if isinstance(result, Message):
        return result
    fate = (
        "was withdrawn unread"
        if question.was_withdrawn()
        else "may still be answered, as ordinary mail"
    )
    raise result or TimeoutError(f"no reply from {send.to} in {timeout:g} s: {question.id} {fate}")


def ask_all(
    live: LiveBoard, handle: SessionHandle, wait: Wait, send: cmd.AskAll
) -> Operation[Answers]:
    engine, outcomes = live.engine, None
    wait.sides = lambda: (handle.alias,)
    while outcomes is None:
        yield from wait.until_resumed()
        with engine.lock:
            wait.check()
            if wait.call and engine.view.is_paused(handle.alias):
                continue
            outcomes = engine.execute(send)
            parts = [] if isinstance(outcomes, Outcome) else outcomes
            questions = {
                # A pool's member is known only now.
                (outcome.deliveries[0].alias if outcome.deliveries else alias): _Question(
                    live, handle, wait, outcome, key
                )
                for alias, key, outcome in parts
                if outcome
            }
    yield from _wait_for(live, handle, wait, list(questions.values()), send.need)
    if isinstance(outcomes, Outcome) and (refused := refusal_of(outcomes)):
        raise refused
    results: dict[str, object] = {alias: None for alias, _, outcome in parts if outcome is None}
    for alias, question in questions.items():
        results[alias] = yield from question.result()
    return Answers(
        replies={r.sender: r for r in results.values() if isinstance(r, Message)},
        failed={alias: r for alias, r in results.items() if isinstance(r, AskFailed)},
        missing=tuple(alias for alias, result in results.items() if result is None),
    )


def _wait_for(
    live: LiveBoard, handle: SessionHandle, wait: Wait, questions: list[_Question], need: int | None
) -> Operation[None]:
    def has_enough() -> bool:
        answered = sum(question.is_answered() for question in questions)
        return bool(need and answered >= need) or all(q.is_over() for q in questions)

    engine, has_ended = live.engine, False
    try:
        with engine.lock:
            wait.sides = lambda: (handle.alias, *(question.recipient() for question in questions))
            wait.note_change()
        yield from engine.committed()
        yield from wait.until(has_enough)
        has_ended = True
    finally:
        with engine.lock:
            for question in questions:
                question.stop_waiting(final=has_ended)
    yield from engine.committed()
    yield from wait.until_resumed()
    if wait.call:
        wait.call.check()


def whole_reply(live: LiveBoard, kept: KeptReply) -> Operation[Message | AskFailed]:
    message = kept.message or (yield RunInThread(partial(_logged_reply, live.log, kept)))
    detail = (
        f"It was answered with {kept.id}, which is no longer kept: only the latest "
        f"{MOST_REPLY_BYTES // 10**6} MB of replies are, beside those in the log. Use a new key."
    )
    return message or AskFailed(Reason.EXPIRED, detail)


def _logged_reply(log: Path | None, kept: KeptReply) -> Message | None:
    if log is None:
        return None
    with Reader(log) as reader:
        return reader.reply(kept)


def _rate_wait(outcome: Outcome) -> float | None:
    """How long until a refused ask may be sent again. Any refusal but `rate` is final."""
    first = outcome.deliveries[0] if outcome.deliveries else None
    return first.retry_after if first and first.reason is Reason.RATE else None


def refusal_of(outcome: Outcome) -> AskFailed | None:
    """`None` if any recipient took it."""
    if outcome.refusal:
        return AskFailed(outcome.refusal.reason, outcome.refusal.detail)
    reason = outcome.deliveries[0].reason
    if reason is None or any(d.status is not Status.REFUSED for d in outcome.deliveries):
        return None
    return AskFailed(reason, " ".join(d.detail or "" for d in outcome.deliveries))
