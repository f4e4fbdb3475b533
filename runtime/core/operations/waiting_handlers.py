"""Tells when handlers only wait for a person, so that `settle` and `close` need not wait too."""

from collections.abc import Callable

from callboard.actors.messages import OPERATOR
from callboard.core.engine.timers import Deadline

from .handler_loops import HandlerLoop
from .live_board import LiveBoard
from .live_session import caller


def all_wait_for_a_person(live: LiveBoard) -> bool:
    """A person is whoever has no handler. Call it under the lock."""

    def has_no_handler(alias: str) -> bool:
        handle = live.handles.get(alias)
        return handle.handler is None if handle else _is_offline_here(live, alias)

    return _all_wait(live, has_no_handler, None)


def none_can_finish(live: LiveBoard, deadline: Deadline) -> bool:
    """Stricter: another thread or task may be about to answer for a session that is online."""

    def is_away(alias: str) -> bool:
        if alias == OPERATOR:
            return live.handles[OPERATOR].readers <= {caller()}
        return _is_offline_here(live, alias)

    return _all_wait(live, is_away, deadline)


def all_wait_for_tools(live: LiveBoard) -> bool:
    """Or for a handler that does. No tool comes to a board that is closing."""
    return bool(live.tools.waits) and _all_wait(live, lambda alias: False, None)


def all_have_paused(live: LiveBoard) -> bool:
    """In a hand-over: no handler has a step under way, or anything to do until someone answers."""
    loops = (loop for of_one in live.handlers.loops.values() for loop in of_one)
    return all(_is_blocked(loop, None) if loop.call else loop.is_retrying() for loop in loops)


def none_at_work_elsewhere(live: LiveBoard, *, allow_waiting: bool) -> bool:
    """For a standby, which has only the log to tell what the active process's handlers do."""
    view = live.engine.view
    own = (alias for alias, handle in live.handles.items() if handle.handler)
    aliases = view.with_handlers() or own  # between two terms, none is in force
    return not any(view.is_at_work(alias, allow_waiting=allow_waiting) for alias in aliases)


def _is_blocked(loop: HandlerLoop, past: Deadline | None) -> bool:
    call = loop.call
    waits = [wait for wait in call.waits if wait.ready] if call else []
    return (
        call is not None
        and bool(waits)
        and all(wait.is_blocked(past) for wait in waits)
        # An `async` handler may have a model call under way beside its ask.
        and all(any(w.inside_once.startswith(use) for w in waits) for use in call.open_once)
    )


def _is_offline_here(live: LiveBoard, alias: str) -> bool:
    return alias not in live.handles and alias in live.engine.view.aliases(local=True)


def _all_wait(live: LiveBoard, is_person: Callable[[str], bool], past: Deadline | None) -> bool:
    """Asks form no cycle, so if every handler waits for another or a person, all wait for one."""
    view, loops = live.engine.view, live.handlers.loops

    def is_stalled(id: str, recipient: str) -> bool:
        if job := view.job(view.job_awaited_by(id) or ""):
            return all(is_person(a) or view.is_paused(a) or a in loops for a in job.waiting_on)
        if is_person(recipient) or view.is_paused(recipient) or id in view.held_for(recipient):
            return True
        mail = view.find_mail(recipient, id)
        if view.awaits_approval(recipient, id):
            return is_person(OPERATOR)
        return bool(recipient in loops and mail and (mail.in_handler or mail.wakes))

    def only_waits(loop: HandlerLoop) -> bool:
        if not (call := loop.call):
            return False
        asks = view.asks_of(loop.handle.alias, call.id)
        return (
            bool(asks or call.awaited_tools())
            and _is_blocked(loop, past)
            and all(is_stalled(id, recipient) for id, recipient in asks.items())
        )

    return all(only_waits(loop) for of_one in loops.values() for loop in of_one)
