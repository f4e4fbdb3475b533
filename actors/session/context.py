"""What the functions that handle a session's messages work with."""

from typing import Any, ParamSpec, Protocol

import pykka
from attrs import define

from .. import events as ev
from ..dispatcher import Dispatcher, EventType, takes
from ..messages import Letter, Reason, WaitsFor
from ..outcomes import Delivery
from ..protocol import NotifySender
from ..values import builder
from .state import SessionState

_P = ParamSpec("_P")

# Marks a `function(session, message, now)`, which also has a row in `RECEIVERS`, in `actor.py`.
receives = takes


class JobFacts(Protocol):
    """What a session needs to know of the router's jobs, to hand mail over."""

    def is_running(self, job: str | None) -> bool: ...
    def is_spent(self, job: str) -> bool: ...
    def must_wait(self, alias: str, letter: Letter, now: float) -> WaitsFor | None: ...
    def next_affordable(self, account: str, alias: str, now: float) -> str | None: ...


@define
class SessionContext:
    state: SessionState
    dispatcher: Dispatcher
    router: pykka.ActorRef[Any]
    oracle: pykka.ActorRef[Any]
    jobs: JobFacts
    delivered: Delivery  # the usual verdict, made once

    def emit(self, kind: EventType[_P], /, *_: _P.args, **fields: _P.kwargs) -> None:
        self.dispatcher.emit(builder(kind)(self.dispatcher.now, self.state.alias, *_, **fields))

    def suspend(self, letter: Letter, waits_for: WaitsFor) -> None:
        message = letter.message
        self.emit(ev.MailSuspended, message.id, waits_for, message.job, message.account)

    def dead_letter(
        self, letter: Letter, reason: Reason, detail: str, doubted: tuple[str, ...] = ()
    ) -> None:
        self.emit(ev.DeadLettered, letter=letter, reason=reason, detail=detail, doubted=doubted)
        self._notify_sender(letter, reason, detail)

    def drop(self, letter: Letter, reason: Reason, detail: str) -> None:
        self.emit(ev.Dropped, letter=letter, reason=reason)
        self._notify_sender(letter, reason, detail)

    def _notify_sender(self, letter: Letter, reason: Reason, detail: str) -> None:
        last = not self.state.has_mail_from(letter.message.sender)
        self.router.tell(NotifySender(self.state.alias, letter, reason, detail, last))
