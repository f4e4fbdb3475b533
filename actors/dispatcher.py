"""pykka actors that share one queue, in place of a thread each."""

import heapq
from collections import deque
from collections.abc import Callable
from inspect import isfunction
from types import ModuleType
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import pykka

from .events import Event

_F = TypeVar("_F", bound=Callable[..., Any])
_P = ParamSpec("_P")
EventType: TypeAlias = Callable[Concatenate[float, str, _P], Event]  # `_P` is its own fields


class TypeRegistry(dict[type, Callable[..., Any]]):
    """One module's table of functions by message class. Using it as a decorator adds a row."""

    def __call__(self, *kinds: type) -> Callable[[_F], _F]:
        def register(function: _F) -> _F:
            self.update(dict.fromkeys(kinds, function))
            return function

        return register


def takes(*kinds: type) -> Callable[[_F], _F]:
    """Marks the function that takes these messages, for `dispatch_table`. It registers nothing."""

    def mark(function: _F) -> _F:
        vars(function)["takes"] = kinds
        return function

    return mark


def dispatch_table(homes: dict[type, ModuleType]) -> dict[type, Callable[..., Any]]:
    """For each class of message, the function in its module that is marked as taking it."""
    marked = {
        (kind, module): function
        for module in dict.fromkeys(homes.values())
        for function in vars(module).values()
        if isfunction(function) and function.__module__ == module.__name__
        for kind in vars(function).get("takes", ())
    }
    if odd := marked.keys() ^ homes.items():
        rows = sorted(f"{kind.__name__}: {module.__name__}" for kind, module in odd)
        raise TypeError(f"each needs both a row in the table and a marked function: {rows}")
    return {kind: marked[kind, module] for kind, module in homes.items()}


class Dispatcher:
    """Runs one command to completion, and is the actors' only source of time and ids."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.emit = emit
        self.queue: deque[tuple[DispatchedActor, object]] = deque()
        self.now = 0.0
        self.message_id = ""
        self.result: Any = None
        self.alarms: list[tuple[float, str]] = []
        self._alarm_of: dict[str, float] = {}
        self._notices = 0

    def run(self, first: pykka.ActorRef[Any], message: object, now: float, message_id: str) -> Any:
        self.now, self.message_id, self.result, self._notices = now, message_id, None, 0
        self.deliver(first, message)
        return self.result

    def deliver(self, first: pykka.ActorRef[Any], message: object) -> None:
        """This message, and all that follow from it."""
        first.tell(message)
        queue = self.queue
        while queue:
            actor, message = queue.popleft()
            actor.on_receive(message)

    def notice_id(self) -> str:
        self._notices += 1
        return f"{self.message_id}.{self._notices}"

    def set_alarm(self, at: float, alias: str) -> None:
        """Ask for a `Tick`. Only the earliest is kept: each tick sets the next alarm."""
        if at < self._alarm_of.get(alias, float("inf")):
            self._alarm_of[alias] = at
            heapq.heappush(self.alarms, (at, alias))

    def pop_alarm(self) -> tuple[float, str]:
        at, alias = heapq.heappop(self.alarms)
        if self._alarm_of.get(alias) == at:
            del self._alarm_of[alias]
        return at, alias


class _Inbox:
    __slots__ = ("actor", "queue")
    actor: "DispatchedActor"
    queue: deque[tuple["DispatchedActor", object]]

    def put(self, envelope: Any, /) -> None:
        self.queue.append((self.actor, envelope.message))

    def get(self) -> Any:
        raise TypeError("the dispatcher delivers this actor's messages")

    def empty(self) -> bool:
        return not self.queue


class _Ref(pykka.ActorRef[Any]):
    """These actors never stop, and are never asked, so a message needs no check and no envelope."""

    def __init__(self, actor: "DispatchedActor") -> None:
        super().__init__(actor)
        self._receiver, self._queue = actor, actor.dispatcher.queue

    def tell(self, message: Any) -> None:
        self._queue.append((self._receiver, message))


class DispatchedActor(pykka.Actor):
    """Built without `start()`, so it stays out of pykka's registry and a host's `stop_all()`."""

    actor_inbox: _Inbox

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher
        self._start_actor_loop()
        self.ref = _Ref(self)

    @staticmethod
    def _create_actor_inbox() -> _Inbox:
        return _Inbox()

    @staticmethod
    def _create_future() -> pykka.Future[Any]:
        raise TypeError("`ask` would deadlock the shared dispatcher: use `tell`")

    def _start_actor_loop(self) -> None:
        self.actor_inbox.actor = self
        self.actor_inbox.queue = self.dispatcher.queue
