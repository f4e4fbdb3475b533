"""`Session` and `AsyncSession`."""

from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar, cast

from callboard.actors.card import Card
from callboard.core.engine.drivers.asyncio_loop import LoopDriver, running_loop
from callboard.core.engine.drivers.threads import drive
from callboard.core.engine.effects import Operation, Owned
from callboard.core.operations.handler_context import HandlerContext
from callboard.core.operations.session import SessionOperations
from callboard.tools.scoped import call_scoped, scoped_tools
from callboard.tools.toolset import AgentTool, bind_tools, call_tool

from .job import awaitable_job, blocking_job
from .methods import awaitable, blocking, context_for

_T = TypeVar("_T")


class _Base(Owned):
    __slots__ = ("_context",)  # all else is shared with the session that `join` gave

    def __init__(
        self,
        operations: SessionOperations,
        context: HandlerContext | None = None,
        joined: "_Base | None" = None,
    ) -> None:
        if joined:
            self.__dict__ = joined.__dict__
        self._operations, self._context = operations, context

    @property
    def alias(self) -> str:
        return self._operations.alias

    @property
    def card(self) -> Card:
        return self._operations.live.cards.get(self.alias)

    @property
    def state(self) -> MutableMapping[str, Any]:
        """JSON values that last. A handler's changes commit when it returns; others only read."""
        return self._read(self._operations.state)

    @property
    def conversation(self) -> MutableMapping[str, Any]:
        """Like `state`, but of this session in the conversation of the message being handled."""
        return self._read(self._operations.conversation)

    def _read(self, get: Callable[[], _T]) -> _T:
        if (context := context_for(self)) is None:
            return get()
        with context.entered():
            return get()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Base) and other.__dict__ is self.__dict__

    def __hash__(self) -> int:
        return hash(self._operations)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.alias}>"


class Session(_Base):
    """One agent's place on the board. Get one from `Runtime.join`."""

    _drive: Callable[..., Any] = staticmethod(drive)

    send = blocking(SessionOperations.send)
    ask = blocking(SessionOperations.ask)
    ask_all = blocking(SessionOperations.ask_all)
    once = blocking(SessionOperations.once)
    check = blocking(SessionOperations.check)
    emit = blocking(SessionOperations.emit)
    start = blocking_job(SessionOperations.start)
    relay = blocking(SessionOperations.relay)
    pins = blocking(SessionOperations.pins)
    inbox = blocking(SessionOperations.inbox)
    ack = blocking(SessionOperations.ack)
    update = blocking(SessionOperations.update)
    charge = blocking(SessionOperations.charge)
    navigate = blocking(SessionOperations.navigate)
    scope = blocking(SessionOperations.scope)
    execute = blocking(SessionOperations.execute)
    close = blocking(SessionOperations.close)
    leave = blocking(SessionOperations.leave)
    _bind_tools = blocking(bind_tools)
    _call_tool = blocking(call_tool)
    _scoped_tools = blocking(scoped_tools)
    _call_scoped = blocking(call_scoped)

    def scoped_tools(self, *, path: str | None = None) -> list[AgentTool]:
        """A tool of its own for each tool of the session's view. Get them anew at each step.

        With `path`, they are that view's, and calling them does not move the session.
        """
        return self._scoped_tools(self._call_scoped, path)

    def toolset(self) -> list[AgentTool]:
        """The tools to give a model that drives this session. From now on the session follows."""
        return self._bind_tools(self._call_tool)


class AsyncSession(_Base):
    """`Session`, with every method awaited. Get one from `AsyncRuntime.join`."""

    send = awaitable(SessionOperations.send)
    ask = awaitable(SessionOperations.ask)
    ask_all = awaitable(SessionOperations.ask_all)
    once = awaitable(SessionOperations.once)
    check = awaitable(SessionOperations.check)
    emit = awaitable(SessionOperations.emit)
    start = awaitable_job(SessionOperations.start)
    relay = awaitable(SessionOperations.relay)
    pins = awaitable(SessionOperations.pins)
    inbox = awaitable(SessionOperations.inbox)
    ack = awaitable(SessionOperations.ack)
    update = awaitable(SessionOperations.update)
    charge = awaitable(SessionOperations.charge)
    navigate = awaitable(SessionOperations.navigate)
    scope = awaitable(SessionOperations.scope)
    execute = awaitable(SessionOperations.execute)
    close = awaitable(SessionOperations.close)
    leave = awaitable(SessionOperations.leave)
    _bind_tools = awaitable(bind_tools)
    _call_tool = awaitable(call_tool)
    _scoped_tools = awaitable(scoped_tools)
    _call_scoped = awaitable(call_scoped)

    async def scoped_tools(self, *, path: str | None = None) -> list[AgentTool]:
        """A tool of its own for each tool of the session's view. Get them anew at each step.

        With `path`, they are that view's, and calling them does not move the session.
        """
        return await self._scoped_tools(self._call_scoped, path)

    async def toolset(self) -> list[AgentTool]:
        """The tools to give a model that drives this session. From now on the session follows."""
        return await self._bind_tools(self._call_tool)


class PlainDefSession(Session):
    """What `AsyncRuntime` gives a plain def, which runs on a thread and so may block.

    A lambda may pass it on to a coroutine. There, on the loop, its methods are awaited.
    """

    def _drive(self, operation: Operation[Any]) -> Any:
        if running_loop():
            return cast(LoopDriver, self._operations.live.driver).drive(operation)
        return drive(operation)


def operations_of(session: Session | AsyncSession) -> SessionOperations:
    """For callboard's own handlers, which need more than the public methods."""
    return session._operations  # noqa: SLF001


def run_as(session: Session, operation: Operation[_T]) -> _T:
    """Run an operation as the session's own methods would, in real or virtual time."""
    result: _T = session._drive(operation)  # noqa: SLF001
    return result
