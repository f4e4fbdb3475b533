"""The waiting side of `ask`."""

from collections.abc import Callable

from callboard.actors import commands as cmd
from callboard.actors.errors import AskFailed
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
    current = handling_in(engine)
    in_own_handler = current is not None and current.handle is handle
    while True:
        with engine.lock:
            send = write(in_own_handler or handle.handler is None)
            outcome: Outcome = engine.execute(send)
            if any(delivery.status is not Status.REFUSED for delivery in outcome.deliveries):
                pending = _pending(hub, handle, outcome, send.key)
                shift = hub.scheduler.shifts.get(handle.alias) if in_own_handler else None
                if shift:
                    hub.scheduler.count_ask(shift, +1)
                break
            sent_at = engine.now
        yield from engine.committed()
        retry = engine.timers.after(_rate_wait(outcome), sent_at)
        first = Deadline(min(retry.real, deadline.real), min(retry.on_clock, deadline.on_clock))
        yield from engine.until(lambda: handle.ending, Signal(), first)
        if engine.timers.passed(deadline):
            raise TimeoutError(f"{send.to} was still over its rate limit after {timeout:g} s")

    try:
        yield from engine.committed()
        yield from engine.until(lambda: pending.result or handle.ending, pending.ended, deadline)
    finally:
        with engine.lock:
            result = pending.result
            if shift:
                hub.scheduler.count_ask(shift, -1)
            pending.waiters -= 1
            if not (result or pending.waiters or handle.ending or engine.stopped):
                engine.execute(cmd.Withdraw(handle.alias, outcome.id))
    yield from engine.committed()
    if isinstance(result, Letter):
        return handed_out(result.message)
    if result:
        raise result
    handle.check()
    withdrawn = isinstance(pending.result, AskFailed) and pending.result.reason is Reason.WITHDRAWN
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
