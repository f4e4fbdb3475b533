"""The session actor: it gives verdicts, hands mail over, and reports mail that got nowhere."""

from typing import Any

import pykka

from .. import commands as cmd
from .. import events as ev
from .. import protocol
from ..config import Config
from ..dispatcher import DispatchedActor, Dispatcher, dispatch_table
from ..messages import Status
from ..outcomes import Delivery
from . import expiry, handling, navigation, pausing, requests, verdicts
from .context import JobFacts, SessionContext
from .state import SessionState, applies

# Where each message goes: to the function there that is marked `@receives`.
RECEIVERS = dispatch_table(
    {
        cmd.Read: handling,
        cmd.Ack: handling,
        cmd.Start: handling,
        cmd.Finish: handling,
        cmd.Postpone: handling,
        cmd.Remember: handling,
        cmd.ChangeState: handling,
        cmd.Fail: handling,
        cmd.Reject: expiry,
        cmd.Navigate: navigation,
        cmd.Look: navigation,
        cmd.BeginRequest: requests,
        cmd.DropRequest: requests,
        # From the router.
        protocol.AckAnswered: handling,
        protocol.WithdrawUnread: expiry,
        protocol.DeadLetterAll: expiry,
        protocol.DropMail: expiry,
        protocol.WithdrawSent: expiry,
        protocol.Offer: verdicts,
        protocol.WouldAccept: verdicts,
        protocol.CountLoad: verdicts,
        protocol.IsInHandler: verdicts,
        protocol.Lookup: verdicts,
        protocol.ListWaiting: verdicts,
        protocol.ListForgotten: verdicts,
        protocol.ListMovable: verdicts,
        protocol.CheckDeadlines: pausing,
        protocol.GetBudget: pausing,
        protocol.CheckHalt: pausing,
    }
)


class SessionActor(DispatchedActor):
    def __init__(
        self,
        dispatcher: Dispatcher,
        state: SessionState,
        router: pykka.ActorRef[Any],
        oracle: pykka.ActorRef[Any],
        jobs: JobFacts,
    ) -> None:
        super().__init__(dispatcher)
        self._state = state
        delivered = Delivery(state.alias, Status.DELIVERED)
        self._context = SessionContext(state, dispatcher, router, oracle, jobs, delivered)

    def on_receive(self, message: object) -> None:
        RECEIVERS[type(message)](self._context, message, self.dispatcher.now)

    def apply(self, event: ev.Event) -> None:
        if (kind := type(event)) in applies:
            applies[kind](self._state, event)

    def adopt(self, config: Config) -> None:
        self._state.adopt(config)

    def follow_operator(self, paused: bool) -> None:
        self._state.mailbox.operator_paused = paused
