"""The waiting side of `ask`."""

from collections.abc import Callable

from callboard.actors import commands as cmd
from callboard.actors.errors import AskFailed
from callboard.actors.events import AskEnded
from callboard.actors.messages import Letter, Message, Reason, Status
from callboard.actors.outcomes import Outcome
from callboard.actors.router.memory import key_name

from .handle import Handle, PendingAsk, handed_out, handling_in
from .hub import Hub
from .steps import Signal, Steps
from .timers import Deadline


def ask(
    hub: Hub, handle: Handle, write: Callable[[bool], cmd.Send], timeout: float | None
) -> Steps[Message]:
    """`write(blocks)` makes the command, under the lock."""
    engine = hub.engine
    deadline = engine.timers.after(timeout)
    while True:
        result = yield from _attempt(hub, handle, write, deadline, timeout)
        if isinstance(result, Message):
            return result
        first = Deadline(min(result.real, deadline.real), min(result.on_clock, deadline.on_clock))
        yield from engine.until(lambda: handle.ending, Signal(), first)
        if engine.timers.passed(deadline):
            raise TimeoutError(f"the recipient was still over its rate limit after {timeout:g} s")


def _attempt(
    hub: Hub,
    handle: Handle,
    write: Callable[[bool], cmd.Send],
    deadline: Deadline,
    timeout: float | None,
) -> Steps[Message | Deadline]:
    """The reply, or after a `rate` refusal the time to try again."""
    engine = hub.engine
    with engine.lock:
        shift = hub.scheduler.shift_of(handling_in(engine), handle)
        send = write(shift is not None or handle.handler is None)
        outcome: Outcome = engine.execute(send)
        sent_at = engine.now
        if taken := any(d.status is not Status.REFUSED for d in outcome.deliveries):
            pending = _pending(hub, handle, outcome, send.key)
            if shift:
                hub.scheduler.note_ask(shift, outcome.id)
    if not taken:
        yield from engine.committed()
        return engine.timers.after(_rate_wait(outcome), sent_at)

    try:
        yield from engine.committed()
        yield from engine.until(lambda: pending.result or handle.ending, pending.ended, deadline)
    finally:
        with engine.lock:
            result = pending.result
            if shift:
                shift.asks.remove(outcome.id)
            pending.waiters -= 1
            if not (result or pending.waiters or handle.ending or engine.stopped):
                engine.execute(cmd.Withdraw(handle.alias, outcome.id))
    yield from engine.committed()
    if isinstance(result, Letter):
        return handed_out(result.message)
    if result and result.retry_after is not None:
        return engine.timers.after(result.retry_after, result.at)
    if result:
        raise AskFailed(result.reason, result.detail)
    handle.check()
    withdrawn = isinstance(pending.result, AskEnded) and pending.result.reason is Reason.WITHDRAWN
    fate = "was withdrawn unread" if withdrawn else "may still be answered, as ordinary mail"
    raise TimeoutError(f"no reply from {send.to} in {timeout:g} s: {outcome.id} {fate}")


def _pending(hub: Hub, handle: Handle, outcome: Outcome, key: str | None) -> PendingAsk:
    used = hub.engine.board.state.router.keys.get(key_name(handle.alias, key)) if key else None
    if used and used.reply:
        return PendingAsk(result=used.reply)
    pending = handle.asks.setdefault(outcome.id, PendingAsk())
    pending.waiters += 1
    return pending


def _rate_wait(outcome: Outcome) -> float:
    """How long until a refused ask may be sent again. Any refusal but `rate` is final."""
    if outcome.refusal:
        raise AskFailed(outcome.refusal.reason, outcome.refusal.detail)
    first = outcome.deliveries[0]
    if first.reason is Reason.RATE and first.retry_after is not None:
        return first.retry_after
    assert first.reason
    raise AskFailed(first.reason, " ".join(d.detail or "" for d in outcome.deliveries))
