"""The three kinds of actor, wired together. The live runtime, scenarios and replay all run this."""

from collections.abc import Mapping
from typing import Any, Self

from attrs import evolve

from . import commands as cmd
from . import events as ev
from . import snapshot
from .archive import idle, moves, needs
from .archive.rows import Rows
from .budgets import BudgetMeters
from .dispatcher import Dispatcher
from .erasure import Eraser, blanked
from .errors import NotFound
from .messages import CALLBOARD, MOST_REFUSED_REPLY_BYTES, Reason
from .oracle.actor import OracleActor
from .plain_json import Json
from .protocol import ReviewWork
from .records import Record
from .revisions import LATEST
from .router import forgetting
from .router.actor import RouterActor
from .router.letters import encoded
from .router.recent_sends import key_name
from .router.tracking import close_released_threads
from .session.actor import RECEIVERS, SessionActor
from .session.state import SessionState, applies
from .session.store import Store
from .state import BoardState
from .upgrades import upgrade
from .usage import trim
from .view import BoardView

__all__ = ["Board", "Record"]

_BOARD_WIDE = {
    ev.Archived,
    ev.Recalled,
    ev.Forgotten,
    ev.Configured,
    ev.Joined,
    ev.Left,
    ev.Stopped,
    ev.Restarted,
    ev.OperatorPaused,
    ev.OperatorResumed,
}
_FOR_ONE_SESSION = {kind: apply for kind, apply in applies.items() if kind not in _BOARD_WIDE}
_ENDS_RUN = (ev.Stopped, ev.Restarted)  # but not for a session that other processes have
# Another topology could give these an effect, so a what-if needs them even when they had none.
_ALWAYS_RECORDED = (cmd.Relay,)
_NEEDS_NO_SESSION = (
    cmd.Join,
    cmd.Tick,
    cmd.Retry,
    cmd.Learn,
    cmd.Charge,
    cmd.Execute,
    cmd.Resume,
    cmd.Remember,
)


class Board:
    """Commands go in through `execute`, and `view` is the only way to read."""

    def __init__(self, state: BoardState | None = None) -> None:
        state = state or BoardState()
        self.view = BoardView(state)
        self.has_archive = False  # if not, it keeps what a log's records say was archived
        self._set_up(state)

    def become(self, other: Self) -> None:
        """Take over its state, with no alarms set. Whoever holds `view` then reads that."""
        state = other._state
        self.view.read_from(state)
        self._set_up(state)

    def _set_up(self, state: BoardState) -> None:
        self._state = state
        self._dispatcher = Dispatcher(self._emit)
        self.alarms = self._dispatcher.alarms  # a heap of times, each with its alias
        self._events: list[ev.Event] = []
        self._router = RouterActor(self._dispatcher, state.router)
        self._oracle = OracleActor(self._dispatcher)
        self._actors: dict[str, SessionActor] = {}
        state.router.adopt(state.router.config)
        for session in state.sessions.values():
            self._spawn(session)
        self._apply_settings()

    @classmethod
    def from_snapshot(cls, encoded: Json) -> Self:
        return cls(snapshot.decode(encoded))

    def snapshot(self) -> Json:
        return snapshot.encode(self._state)

    def snapshot_weight(self) -> int:
        return snapshot.weight(self._state)

    def reopened(self) -> Self:
        """The same board as a new process would have it, with no alarms set."""
        return type(self)(self._state)

    def execute(
        self, command: cmd.Command, at: float, n: int | None = None
    ) -> tuple[Any, Record | None]:
        """Run a command to completion: its result, and its record unless it changed nothing.

        Misuse comes back as a `CallboardError` result, so any exception from here is a fault.
        """
        state, kind = self._state, type(command)
        state.router.record = n = state.n + 1 if n is None else n
        actor: SessionActor | RouterActor | None = self._actors.get(command.alias)
        if actor is None and command.alias != CALLBOARD and kind not in _NEEDS_NO_SESSION:
            return self._not_here(command.alias), None
        if actor is None or kind not in RECEIVERS:
            actor = self._router
        if is_erased := state.router.has_forgotten and (
            forgetting.is_for_forgotten(state.router, command)
        ):
            command = blanked(command)
        if kind is cmd.Archive or kind is cmd.Recall:
            result = self._move_rows(command, at)
        else:
            id = f"m{n}{state.router.remote.id_suffix}"
            result = self._dispatcher.run(actor.ref, command, at, id)
        while state.router.needs_review():
            self._dispatcher.deliver(self._router.ref, ReviewWork())
        close_released_threads(state.router)
        if not self._events and kind not in _ALWAYS_RECORDED:
            return result, None
        events = tuple(self._events)
        self._events.clear()
        if isinstance(command, cmd.Send):
            command = _strip_oversized_body(command, events[0])
        elif isinstance(command, cmd.Finish) and command.reply is not None:
            command = self._without_oversized_reply(command, command.reply)
        state.n, state.at = n, at
        return result, Record(n, at, command, events, is_erased)

    def _move_rows(self, command: cmd.Command, at: float) -> Rows | None:
        """These are the board's own, since they reach into the router and every session."""
        if isinstance(command, cmd.Recall):
            rows = command.jobs, command.threads, command.conversations, command.charges
            self._emit(ev.Recalled(at, CALLBOARD, *rows))
        elif isinstance(command, cmd.Archive) and (
            event := idle.choose(self._state, command.keep, at)
        ):
            self._events.append(event)
            return self._take_out(event)
        return None

    def _take_out(self, event: ev.Archived) -> Rows | None:
        return moves.take_out(self._state, event) if self.has_archive else None

    def needs(self, command: cmd.Command) -> list[needs.Need]:
        """What to look for in the archive, before this command is executed."""
        return needs.needs(self._state.router, command)

    def is_recalled(self, thread: str) -> bool:
        return thread in self._state.router.archive.recalled

    def supply(self, conversation: str, stores: Mapping[str, Store]) -> None:
        """After a `Recall`, the texts of its conversation, by alias."""
        moves.supply(self._state, conversation, stores)

    def erase(self, eraser: Eraser) -> None:
        """For a snapshot from before a `Forget`: no event records it."""
        eraser.state(self._state)

    def _without_oversized_reply(self, finish: cmd.Finish, reply: str) -> cmd.Finish:
        most, size = self.view.config.limits.body_bytes, sum(map(len, encoded(reply, finish.data)))
        if most is None or size <= max(most, MOST_REFUSED_REPLY_BYTES):
            return finish
        return evolve(finish, reply="", data=None, withheld=finish.withheld or size)

    def _not_here(self, alias: str) -> NotFound:
        if member := self._state.router.directory.members.get(alias):
            return NotFound(f"{alias} lives on node {member.node}: do this there")
        return NotFound(f"no session has the alias {alias!r}: check it, or have it join")

    def due(self, now: float) -> tuple[cmd.Tick, float] | None:
        """The next alarm that has gone off, with its time. Run these before any other command."""
        alarms = self._dispatcher.alarms
        if not alarms or alarms[0][0] > now:
            return None
        at, alias = self._dispatcher.pop_alarm()
        return cmd.Tick(alias), max(at, self._state.at)

    def can_decide(self, command: cmd.Command) -> bool:
        """False for the next command of a log, if an earlier revision of the rules decided it."""
        moves_to = command.revision if isinstance(command, cmd.Configure | cmd.Restart) else 0
        return max(self._state.router.revision, moves_to) >= LATEST

    def restore(self, record: Record) -> None:
        """Recover by applying what was decided, without deciding again."""
        self._state.router.record = record.n
        for event in record.events:
            self._emit(event)
        self._events.clear()
        close_released_threads(self._state.router)
        self._state.router.skip_review()
        self._state.n, self._state.at = record.n, record.at

    def set_alarms(self, *, sessions: bool) -> None:
        """`restore` sets none. This sets the router's, and those of sessions with timed mail."""
        for due, _ in self._state.router.timers[:1]:
            self._dispatcher.set_alarm(due, CALLBOARD)
        for alias, session in self._state.sessions.items() if sessions else ():
            mailbox = session.mailbox
            timed = (e.due or e.letter.expires_at or e.letter.waits_for_budget for e in mailbox)
            if session.held or mailbox.paused or any(timed):
                self._dispatcher.set_alarm(self._state.at, alias)

    def forget_losses(self) -> None:
        """For a reader's own copy of a board, as is `forget_steps`: no event records it."""
        self._state.router.work.losses.clear()

    def forget_steps(self, alias: str, id: str) -> None:
        self._state.router.steps.pop(key_name(alias, id), None)

    def _emit(self, event: ev.Event) -> None:
        self._events.append(event)
        self._router.apply(event)
        if (apply := _FOR_ONE_SESSION.get(type(event))) is None:
            if type(event) in _BOARD_WIDE:
                self._apply_to_board(event)
        elif session := self._state.sessions.get(event.alias):
            apply(session, event)
        elif isinstance(event, ev.Charged) and (spent := self._state.departed.get(event.alias)):
            settings = self.view.config.sessions.get(event.alias)
            spent.charge(event.at, event.tokens, event.cost, settings.budget if settings else None)

    def _apply_to_board(self, event: ev.Event) -> None:
        state, alias, config = self._state, event.alias, self.view.config
        if isinstance(event, ev.Joined):
            if alias not in state.sessions:
                spending = state.departed.pop(alias, None) or BudgetMeters()
                state.sessions[alias] = SessionState(
                    alias, spending=spending, since=state.router.record
                )
                self._spawn(state.sessions[alias])
            self._actors[alias].apply(event)
            self._actors[alias].adopt(config)
            self._actors[alias].follow_operator(state.router.is_paused(alias))
        elif isinstance(event, ev.Left):
            state.departed[alias] = state.sessions.pop(alias).spending
            trim(state.departed, config.limits.remember)
            del self._actors[alias], self._router.sessions[alias]
        elif isinstance(event, ev.Archived):
            self._take_out(event)
        elif isinstance(event, ev.Recalled):
            moves.put_back(state, event)
        elif isinstance(event, ev.Forgotten):
            Eraser(event.subject).forget(state)
        else:
            if isinstance(event, ev.Configured | ev.Restarted):
                upgrade(state, event.revision)
            self._apply_settings()
            members, ends_run = state.router.directory.members, type(event) in _ENDS_RUN
            for alias, actor in self._actors.items():
                if not (ends_run and alias in members and members[alias].processes):
                    actor.apply(event)

    def _spawn(self, session: SessionState) -> None:
        actor = SessionActor(
            self._dispatcher,
            session,
            self._router.ref,
            self._oracle.ref,
            self._state.router.jobs,
        )
        self._actors[session.alias] = actor
        self._router.sessions[session.alias] = actor.ref

    def _apply_settings(self) -> None:
        self._oracle.catalog = self.view.catalog
        for alias, actor in self._actors.items():
            actor.adopt(self.view.config)
            actor.follow_operator(self._state.router.is_paused(alias))


def _strip_oversized_body(send: cmd.Send, first: ev.Event) -> cmd.Send:
    """Content refused for its size stays out of the log too."""
    if isinstance(first, ev.Refused) and first.reason is Reason.TOO_LARGE:
        return evolve(send, body="", data=None, withheld=first.letter.size)
    return send
