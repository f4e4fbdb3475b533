"""The router actor: it runs one job at a time, resuming it with each session's reply."""

from collections import deque
from typing import Any

import pykka

from ..dispatch import DispatchedActor, Dispatcher
from . import crossing, membership, sending, upkeep  # noqa: F401 (they fill the table of jobs)
from .desk import Desk, Job, jobs
from .state import RouterState


class RouterActor(DispatchedActor):
    def __init__(self, dispatcher: Dispatcher, state: RouterState) -> None:
        super().__init__(dispatcher)
        self.sessions: dict[str, pykka.ActorRef[Any]] = {}
        self._desk = Desk(state, dispatcher)
        self._job: Job[None] | None = None
        self._backlog: deque[object] = deque()

    def on_receive(self, message: object) -> None:
        if type(message) in jobs:
            self._backlog.append(message)
            if self._job:
                return
        elif self._resume(message):
            return
        while self._backlog:
            work = self._backlog.popleft()
            self._job = jobs[type(work)](self._desk, work)
            if self._resume(None):
                return

    def _resume(self, reply: object) -> bool:
        """True if the job now waits for a session."""
        if self._job is None:
            return False
        try:
            alias, message = self._job.send(reply)
        except StopIteration:
            self._job = None
            return False
        self.sessions[alias].tell(message)
        return True
