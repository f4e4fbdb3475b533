"""Stands a handler's ask's timeout still while the work that it asked for waits for an approval.

An approval may take days. The ask would otherwise fail its handler, and the job with it, so that
the operator's yes came to nothing. A caller outside a handler keeps its timeout: the work goes on
without it, and the reply comes as mail.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from callboard.actors.messages import OPERATOR, Message
from callboard.actors.view import BoardView
from callboard.core.base.permission import PermissionRequest
from callboard.core.engine.engine import Engine

from .live_session import Wait


class ApprovalWaits:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._asks: dict[Wait, Callable[[], Iterable[str]]] = {}
        self._indirect: dict[Wait, None] = {}  # less those known to wait only for the operator

    @contextmanager
    def watching(self, wait: Wait, asks: Callable[[], Iterable[str]]) -> Iterator[None]:
        """`asks` gives the ids of those that `wait` is for."""
        with self._engine.lock:
            if wait.call:
                self._asks[wait], self._indirect[wait] = asks, None
        try:
            yield
        finally:
            with self._engine.lock:
                self._asks.pop(wait, None)
                self._indirect.pop(wait, None)
                wait.for_approval = False

    def note_change(self) -> None:
        """Call it under the lock when a wait for the operator has begun or ended."""
        if self._indirect:
            self._update(list(self._indirect))

    def note_waiting(self, wait: Wait) -> None:
        """Its approval may have been asked for already, as before a restart."""
        with self._engine.lock:
            if wait in self._asks:
                self._indirect[wait] = None  # it may have asked others since
                if self._engine.view.count_readable(OPERATOR):
                    self._update([wait])

    def _update(self, waits: Iterable[Wait]) -> None:
        view, by_job = self._engine.view, dict[str, bool]()
        for wait in waits:
            asks = [
                id for id in self._asks[wait]() if view.recipient_of(id) not in (None, OPERATOR)
            ]
            if not asks and OPERATOR in map(view.recipient_of, self._asks[wait]()):
                del self._indirect[wait]
            if asks and wait.call and (job := wait.call.job):
                # Any of the job's counts, since a recipient may have passed the work on.
                if job not in by_job:
                    by_job[job] = any(map(_is_approval, view.open_questions(job)))
                is_held = by_job[job]
            else:
                is_held = _lead_to_approval(view, asks)
            if is_held != wait.for_approval:
                wait.for_approval = is_held
                wait.note_change()


def _lead_to_approval(view: BoardView, asks: list[str]) -> bool:
    left, seen = list(asks), set(asks)
    while left:
        id = left.pop()
        if view.awaits_approval(recipient := view.recipient_of(id) or "", id):
            return True
        if recipient != OPERATOR:
            further = view.asks_of(recipient, id).keys() - seen
            seen |= further
            left += further
        elif (mail := view.find_mail(OPERATOR, id)) and _is_approval(mail.message):
            return True  # its asker waits in the call, as a run agent does
    return False


def _is_approval(question: Message) -> bool:
    return PermissionRequest.from_data(question.data) is not None
