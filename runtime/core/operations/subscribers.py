"""Gives each subscriber every logged event, in order, in the background."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from attrs import Factory, define, evolve

from callboard.actors.board import Record
from callboard.actors.errors import CallboardError
from callboard.actors.events import Event, Executed, MailEvent, Remembered
from callboard.actors.messages import handed_out
from callboard.core.base.logger import logger, where
from callboard.core.engine.effects import (
    CallFailed,
    CallUserCode,
    CommitLog,
    Operation,
    Signal,
    Spawn,
)
from callboard.core.engine.engine import Engine

from .live_session import HandlerCall, handling

MOST_BEHIND = 100_000  # a subscriber that falls more commands behind is dropped
_Entry = tuple[Record, CommitLog | None]  # with where it is to be committed, if it has yet to be


@define(eq=False)
class _Subscription:
    callback: Callable[..., Any]
    is_async: bool
    spawn: Spawn
    backlog: deque[_Entry] = Factory(deque)
    removed: bool = False


class Subscribers:
    def __init__(self, engine: Engine, changed: Signal) -> None:
        self.busy: set[_Subscription] = set()
        self._engine = engine
        self._changed = changed
        self._all: list[_Subscription] = []

    def add(self, callback: Callable[..., Any], is_async: bool, spawn: Spawn) -> Callable[[], None]:
        subscription = _Subscription(callback, is_async, spawn)
        self._all = [*self._all, subscription]
        if self._publish not in self._engine.on_record:
            self._engine.on_record.append(self._publish)
        return lambda: self._remove(subscription)

    def _remove(self, subscription: _Subscription) -> None:
        with self._engine.lock:
            self._all = [other for other in self._all if other is not subscription]
            subscription.removed = True
            subscription.backlog.clear()

    def _on_loop_closed(self, subscription: _Subscription) -> None:
        logger.warning("subscriber_cancelled")
        self._remove(subscription)
        self._next(subscription)

    def _publish(self, record: Record) -> None:
        for subscription in self._all:
            subscription.backlog.append((record, self._engine.journal))
            if len(subscription.backlog) > MOST_BEHIND:
                logger.error("subscriber_dropped", behind=MOST_BEHIND, at_command=record.n)
                self._remove(subscription)
            elif subscription not in self.busy:
                self.busy.add(subscription)
                lost = partial(self._on_loop_closed, subscription)
                # Depth 1 gets it a thread early, since a handler may be waiting on what it does.
                subscription.spawn(self._feed(subscription), lost, lambda: 1)

    def _feed(self, subscription: _Subscription) -> Operation[None]:
        engine = self._engine
        handling.set(HandlerCall(engine))
        while entry := self._next(subscription):
            record, journal = entry
            try:
                if journal and not (yield from engine.committed(record.n, journal)):
                    continue
            except CallboardError:
                subscription.backlog.clear()
                continue
            for event in record.events:
                if subscription.removed or engine.inherited:
                    break
                try:
                    yield CallUserCode(
                        subscription.callback, (_own_copy(event),), subscription.is_async
                    )
                except CallFailed as failed:
                    logger.error("subscriber_failed", **where(failed.error))

    def _next(self, subscription: _Subscription) -> _Entry | None:
        with self._engine.lock:
            if subscription.backlog:
                return subscription.backlog.popleft()
            self.busy.discard(subscription)
            self._changed.fire()
            return None


def _own_copy(event: Event) -> Event:
    if isinstance(event, Executed):
        return evolve(event, values=deepcopy(event.values))
    if isinstance(event, Remembered):
        return evolve(event, result=deepcopy(event.result))
    if isinstance(event, MailEvent) and event.message.data is not None:
        return evolve(event, letter=evolve(event.letter, message=handed_out(event.message)))
    return event
