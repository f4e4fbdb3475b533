"""The router actor: it runs one routine at a time, resuming it with each session's reply."""

from collections import deque
from typing import Any

import pykka

from ..dispatcher import DispatchedActor, Dispatcher
from ..events import Event
from . import ask_all, lifecycle, membership, operator, relay, replies, retry, review, send  # noqa: F401 (they fill the table of routines)
from .context import RouterContext, Routine, routines
from .loss_tracking import tracks_losses
from .remote import incoming  # noqa: F401 (they fill the table of routines)
from .state import RouterState, applies
from .step_tracking import tracks_steps
from .stop_tracking import tracks_stops
from .thread_tracking import tracks_threads
from .tracking import touch_lines, tracks

_TABLES = (tracks_stops, tracks_steps, applies)
_APPLIERS = {kind: [t[kind] for t in _TABLES if kind in t] for table in _TABLES for kind in table}


class RouterActor(DispatchedActor):
    def __init__(self, dispatcher: Dispatcher, state: RouterState) -> None:
        super().__init__(dispatcher)
        self.sessions: dict[str, pykka.ActorRef[Any]] = {}
        self._context = RouterContext(state, dispatcher)
        self._state = state
        self._pools = self._context.pools
        self._routine: Routine[None] | None = None
        self._backlog: deque[object] = deque()

    def apply(self, event: Event) -> None:
        if self._pools.orders:
            self._pools.note(event)
        state, kind = self._state, type(event)
        if track := tracks_threads.get(kind):
            track(state, event)
        if state.work.scopes and (track := tracks_losses.get(kind)):
            track(state, event)
        for apply in _APPLIERS.get(kind, ()):
            apply(state, event)
        if state.work.scopes and (track := tracks.get(kind)):
            track(state, event)
        if state.send_lines.lines:
            touch_lines(state, event)

    def on_receive(self, message: object) -> None:
        """`message` is new work, or the reply that the running routine waits for."""
        if type(message) in routines:
            self._backlog.append(message)
            if self._routine:
                return
        while self._routine or self._backlog:
            if self._routine:
                try:
                    alias, request = self._routine.send(message)
                except StopIteration:
                    self._routine = None
                else:
                    self.sessions[alias].tell(request)
                    return
            else:
                work, message = self._backlog.popleft(), None
                self._routine = routines[type(work)](self._context, work)
