"""Waiting for tools that the host has yet to mount or bind. `toolbox.py` says which, and why."""

import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress

from callboard.actors import commands as cmd
from callboard.actors.errors import Halted, NotFound, RetryLater, SessionClosed
from callboard.actors.messages import Reason
from callboard.actors.names import listed
from callboard.core.base.logger import logger
from callboard.core.engine.effects import Operation

from .calling_session import CallingSession
from .interruption import halt_if_interrupted
from .live_session import HandlerCall, Wait, handling_in

_TOOL_NAME = re.compile(r'"(?:tool_)?name": "([^"]+)"')  # in any framework's JSON of a call
_QUIET_SECONDS = 10  # an ordinary start-up has its tools by then


def until_runnable(session: CallingSession, refs: object, args: object) -> Operation[bool]:
    """Wait for the functions of an `execute`, if they are expected. True if it waited.

    Outside a handler it waits only for a running `mount`: the caller may be who is to call that.
    Raises `NotFound` if work that is under way needs a tool that has been dropped.
    """
    engine, tools, call = session.engine, session.live.tools, _handler_call(session)
    alias = call.handle.alias if call and call.handle else ""
    with engine.lock:
        has_all, mount_is_due = tools.has_all(), _mount_watch(session, call)
        mail = engine.view.find_mail(alias, call.id) if call else None

    def awaited() -> list[str]:
        if mount_is_due():
            return tools.lacking(refs, args)
        return tools.expected(refs, args, mail.message.at) if mail else []

    waited = not has_all and (yield from _wait(session, call, awaited))
    with engine.lock:
        is_under_way = call and (waited or engine.view.is_redelivered(alias, call.id))
        if is_under_way and (dropped := tools.dropped(refs)):
            raise NotFound(
                f"this work needs {listed(dropped)}, which the board had before its restart and "
                "has no more: mount or configure that again, and then retry"
            )
    return waited


def before_repeating(session: CallingSession, response: object) -> Operation[None]:
    """For a model's response that comes from the log, and may call a tool that is gone.

    A framework would tell the model that there is no such tool, and go on.
    """
    names = _TOOL_NAME.findall(json.dumps(response))
    with session.engine.lock:
        dropped = session.live.tools.dropped(names)
    if dropped and (yield from until_runnable(session, dropped, None)):
        raise RetryLater(0)  # the framework has listed its tools already


def until_mounted(session: CallingSession) -> Operation[None]:
    """Before tools are listed: wait for this run's first `mount`, if that is under way."""
    tools, call = session.live.tools, _handler_call(session)
    with session.engine.lock:
        mount_is_due = _mount_watch(session, call)
    yield from _wait(
        session, call, lambda: ["its tools"] if mount_is_due() and not tools.mounted else []
    )


def _handler_call(session: CallingSession) -> HandlerCall | None:
    call = handling_in(session.engine)
    return call if call and call.handle else None


def _mount_watch(session: CallingSession, call: HandlerCall | None) -> Callable[[], bool]:
    """Tells whether a mount is under way. If today's fails, a handler waits on for the next."""
    tools = session.live.tools
    before, holds_on = tools.mounted, bool(call and tools.mounts_under_way)
    return lambda: bool(tools.mounts_under_way or (holds_on and tools.mounted is before))


def _wait(
    session: CallingSession, call: HandlerCall | None, awaited: Callable[[], list[str]]
) -> Operation[bool]:
    engine, tools = session.engine, session.live.tools
    with engine.lock:
        if not (names := awaited()):
            return False

    def is_over() -> bool:
        return not awaited() or bool(call and not call.current)

    def words() -> str:
        wanted = awaited() or names
        return f"waits for {listed(wanted)}: the host must {tools.advice(wanted)}"

    with Wait(engine, (call and call.handle) or session.handle, call, None) as wait:
        try:
            with engine.lock:
                wait.check()
                wait.for_tools, tools.waits[wait] = words(), None
                if call and call.handle:
                    engine.execute(cmd.Note(call.handle.alias, "tools", wait.for_tools, call.id))
                    logger.warning(
                        "waiting_for_tools", alias=call.handle.alias, id=call.id, why=wait.for_tools
                    )
                    session.live.handlers.unpark()
            yield from engine.committed()
            while call and call.handle:
                yield from wait.until(is_over, engine.timers.after(_QUIET_SECONDS))
                with engine.lock:
                    if is_over():
                        break
                    warning = None if tools.mounts_under_way else f"{call.handle.alias} {words()}"
                if warning:
                    with suppress(RuntimeWarning):  # as an error, it would fail the mail
                        warnings.warn(warning, RuntimeWarning, stacklevel=1)
                    break
            yield from wait.until(is_over)
            wait.check()
        except SessionClosed:
            if call and not engine.stopped:
                raise RetryLater(0) from None  # which keeps its mail, and uses up no retry
            raise
        finally:
            with engine.lock:
                tools.waits.pop(wait, None)
    halt_if_interrupted(call)
    if call and not call.current:
        raise Halted(Reason.CANCELLED, "the handler that asked for the tool has returned")
    return True
