"""The router actor: it runs one routine at a time, resuming it with each session's reply."""

from collections import deque
from typing import Any

import pykka

from .. import commands as cmd
from .. import events as ev
from .. import protocol
from ..dispatcher import DispatchedActor, Dispatcher, dispatch_table
from . import (
    approvals,
    ask_all,
    branches,
    budget_lines,
    forgetting,
    jobs,
    lifecycle,
    membership,
    notices,
    operator,
    provisional,
    relay,
    replies,
    retry,
    review,
    schedules,
    send,
    stranded,
)
from .context import RouterContext, Routine
from .loss_tracking import tracks_losses
from .remote import incoming
from .state import RouterState, applies
from .step_tracking import tracks_steps
from .stop_tracking import tracks_stops
from .thread_tracking import tracks_threads
from .tracking import touch_lines, tracks
from .wait_tracking import tracks_suspended

# Where each message goes. Its routine is the function there that is marked `@routines`.
# `Board.execute` gives a command to its session instead, if that is in `RECEIVERS`.
ROUTINES = dispatch_table(
    {
        cmd.Send: send,
        cmd.CheckRate: send,
        cmd.AskAll: ask_all,
        cmd.Relay: relay,
        cmd.Withdraw: notices,
        cmd.Cancel: jobs,
        cmd.AwaitJob: jobs,
        cmd.AwaitApproval: approvals,
        cmd.RunSchedule: schedules,
        cmd.OpenBranch: branches,
        cmd.ReportConflict: branches,
        cmd.ReportTests: branches,
        cmd.CloseBranch: branches,
        cmd.Remember: retry,
        cmd.FallBack: retry,
        cmd.DiscardJob: retry,
        cmd.RetryJob: retry,
        cmd.Retry: retry,
        cmd.Join: membership,
        cmd.Update: membership,
        cmd.Close: membership,
        cmd.Depart: membership,
        cmd.Leave: membership,
        cmd.Release: operator,
        cmd.Pause: operator,
        cmd.Resume: operator,
        cmd.WithdrawFrom: operator,
        cmd.Forget: forgetting,
        cmd.EndErasure: forgetting,
        cmd.Configure: lifecycle,
        cmd.RaiseBudget: lifecycle,
        cmd.Charge: lifecycle,
        cmd.Bind: lifecycle,
        cmd.Execute: lifecycle,
        cmd.Note: lifecycle,
        cmd.Tick: lifecycle,
        cmd.Check: lifecycle,
        cmd.Restart: lifecycle,
        cmd.OffsetClock: lifecycle,
        cmd.Shutdown: lifecycle,
        cmd.Enlist: incoming,
        cmd.Learn: incoming,
        cmd.Arrive: incoming,
        cmd.Settle: incoming,
        # From the sessions and the board.
        protocol.NotifySender: notices,
        protocol.LeftUnanswered: notices,
        protocol.EndIfSpent: jobs,
        protocol.PassLeader: budget_lines,
        protocol.SetAlarm: jobs,
        protocol.Review: lifecycle,
        protocol.HandlerReturned: replies,
        protocol.TurnLost: provisional,
        protocol.ReviewWork: review,
        protocol.MovePoolMail: stranded,
    }
)

# By class of event, what each table has for it, in the order that `apply` calls them.
_APPLIERS = {
    kind: (
        tracks_threads.get(kind),
        tracks_losses.get(kind),
        tuple(table[kind] for table in (tracks_stops, tracks_steps, applies) if kind in table),
        tracks.get(kind),
        tracks_suspended.get(kind),
    )
    for kind in vars(ev).values()
    if isinstance(kind, type) and issubclass(kind, ev.Event)
}


class RouterActor(DispatchedActor):
    def __init__(self, dispatcher: Dispatcher, state: RouterState) -> None:
        super().__init__(dispatcher)
        self.sessions: dict[str, pykka.ActorRef[Any]] = {}
        self._context = RouterContext(state, dispatcher)
        self._state = state
        self._pools = self._context.pools
        self._routine: Routine[None] | None = None
        self._backlog: deque[object] = deque()

    def apply(self, event: ev.Event) -> None:
        if self._pools.orders:
            self._pools.note(event)
        state = self._state
        track_threads, track_losses, changes, track_work, track_suspended = _APPLIERS[type(event)]
        if type(event) is not ev.Decided or event.delivery.reason:  # mail that is taken is no loss
            if track_threads:
                track_threads(state, event)
            if track_losses and state.work.scopes:
                track_losses(state, event)
        for change in changes:
            change(state, event)
        if track_work and state.work.scopes:
            track_work(state, event)
        if track_suspended and state.suspended.mail:
            track_suspended(state, event)
        if state.send_lines.lines:
            touch_lines(state, event)

    def on_receive(self, message: object) -> None:
        """`message` is new work, or the reply that the running routine waits for."""
        if type(message) in ROUTINES:
            self._backlog.append(message)
            if self._routine:
                return
        while self._routine or self._backlog:
            if self._routine:
                try:
                    to, request = self._routine.send(message)
                except StopIteration:
                    self._routine = None
                else:
                    if isinstance(to, str):
                        self.sessions[to].tell(request)
                    else:
                        for alias in to:
                            self.sessions[alias].tell(request)
                        self.ref.tell(None)  # this comes after they have all had it
                    return
            else:
                work, message = self._backlog.popleft(), None
                self._routine = ROUTINES[type(work)](self._context, work)
