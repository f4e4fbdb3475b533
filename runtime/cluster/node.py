"""The `Network` of a node in a cluster."""

import secrets
import time
import warnings
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from attrs import Factory, define, frozen

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.errors import BadArgument, ClusterError, LogError
from callboard.actors.messages import CALLBOARD, Status
from callboard.actors.names import session_alias_of
from callboard.actors.outcomes import Node, Outcome
from callboard.actors.view import BoardView
from callboard.core.engine.effects import Operation, RunInThread, Signal
from callboard.core.engine.timers import Deadline
from callboard.core.operations.node import NodeOperations

from .broker import BROKER_ERRORS, Broker, describe_error
from .connection import Connection
from .settings import Cluster, ClusterWarning, addresses

_REQUEST_SECONDS = 10.0
_CARD_EVENTS = (ev.Joined, ev.Updated, ev.Closed, ev.Left)


@define(eq=False)
class _Awaited:
    outcome: Outcome
    sent_in: int  # a record's number
    changed: Signal = Factory(Signal)
    callers: int = 0
    record: int = 0  # the last that must be committed before the outcome is shown


@frozen
class NodeSettings:
    """The cluster to join, and this node's name in it."""

    cluster: Cluster
    name: str

    def check_log(self, view: BoardView) -> None:
        """Refuse a log that this node may not have. Call it before anything is written there."""
        if view.is_unused() or self.is_enlisted(view):
            return
        if identity := view.identity:
            raise LogError(
                f"this log is that of node {identity.node} on the board {identity.board}: "
                "open it under those names, or give this node a log of its own"
            )
        raise LogError(
            "this log is that of a board without a cluster, so its aliases and message ids "
            "may be in use on other nodes: give this node a new log"
        )

    def is_enlisted(self, view: BoardView) -> bool:
        known = view.identity
        return known is not None and (known.board, known.node) == (self.cluster.board, self.name)

    def join(self, board: NodeOperations) -> "ClusterNode":
        return ClusterNode(board, self)


class ClusterNode:
    def __init__(self, board: NodeOperations, settings: NodeSettings) -> None:
        self._board = board
        self._cluster = cluster = settings.cluster
        self._view = board.view
        self._awaited: dict[str, _Awaited] = {}
        self._settling, self._learning = Signal(), Signal()
        self.name = settings.name
        self._is_new = self._view.is_unused()  # `check_log` refused any other log not yet enlisted
        if not settings.is_enlisted(self._view):
            board.submit(cmd.Enlist(CALLBOARD, cluster.board, self.name, secrets.token_hex(8)))
        assert self._view.identity
        self._connection = Connection(
            board, cluster, self._view.identity, self._awaited.__contains__
        )
        board.listen(self._react, self._connection.stop)

    def connect(self) -> None:
        """Returns once the node is on the board, or is known to it and will try again."""
        self._connection.start()
        if trouble := self._connection.first_contact.result():
            if self._is_new:
                raise ClusterError(f"{trouble}. A new node needs the broker to claim its name.")
            text = f"{trouble}. Mail for other nodes is pending until the broker is back."
            warnings.warn(text, ClusterWarning, stacklevel=4)

    def _react(self, record: Record) -> None:
        connection = self._connection
        for event in record.events:
            if type(event) is ev.Forwarded:
                connection.wake(connection.transport.has_work)
            elif type(event) is ev.Settled:
                self._settling.fire()
                if awaited := self._awaited.get(event.id):
                    awaited.outcome = event.applied_to(awaited.outcome)
                    # A delivery is in the other node's log, which gives it again after a crash.
                    if len(record.events) > 1 or any(d.reason for d in event.deliveries):
                        awaited.record = record.n
                    awaited.changed.fire()
            elif type(event) is ev.Learned:
                self._learning.fire()
            elif type(event) in _CARD_EVENTS and self._board.is_active:
                connection.cards.mark(event.alias)
                connection.wake(connection.cards.has_work)
            elif type(event) is ev.Configured:
                connection.config_changed()

    def note_role(self, kept: int | None = None) -> None:
        self._connection.wake(self._connection.role_changed)
        for id, awaited in list(self._awaited.items()) if kept is not None else ():
            awaited.record = min(awaited.record, kept or 0)
            if awaited.sent_in > (kept or 0):  # it is decided anew, under another id
                del self._awaited[id]

    # Sends

    def wait_for_verdicts(self, outcome: Outcome) -> Operation[Outcome]:
        awaited = self._awaited.setdefault(outcome.id, _Awaited(outcome, self._view.n))
        awaited.callers += 1
        awaited.record = self._view.n
        return self._wait_for(awaited)

    def _wait_for(self, awaited: _Awaited) -> Operation[Outcome]:
        def is_final() -> bool:
            pending = [d.alias for d in awaited.outcome.deliveries if d.status is Status.PENDING]
            return not any(map(self._may_answer, pending))

        try:
            yield from self._board.until(is_final, awaited.changed, self._verdict_deadline())
        finally:
            outcome = self._board.atomically(self._stop_waiting, awaited)
        yield from self._board.committed(awaited.record)
        return outcome

    def stop_waiting(self, outcome: Outcome) -> None:
        if awaited := self._awaited.get(outcome.id):
            self._stop_waiting(awaited)

    def _stop_waiting(self, awaited: _Awaited) -> Outcome:
        awaited.callers -= 1
        if not awaited.callers and self._awaited.get(awaited.outcome.id) is awaited:
            del self._awaited[awaited.outcome.id]
        return awaited.outcome

    def _may_answer(self, alias: str) -> bool:
        if alias not in self._view.aliases():
            return self._is_connected()
        return self._is_reachable(self._view.node_of(alias) or self.name)

    def _is_reachable(self, node: str) -> bool:
        return self._is_connected() and self._connection.heartbeat.is_alive(node)

    def _is_connected(self) -> bool:
        return self._connection.broker is not None or self._connection.is_stepping_down

    def look_up(self, to: str) -> Operation[None]:
        if to not in self._view.aliases() and not to.startswith("#"):
            with suppress(BadArgument, ClusterError):
                alias = session_alias_of(to)
                cards = self._connection.cards
                yield from self._request(lambda broker: cards.refresh(broker, alias))
                yield from self._until_learned(
                    lambda: alias in self._view.aliases() or not cards.is_elsewhere(alias)
                )

    def _until_learned(self, ready: Callable[[], bool]) -> Operation[None]:
        """A standby's board has a change to the directory once the active process has seen it."""
        if not self._board.decides:
            deadline = Deadline(real=time.monotonic() + _REQUEST_SECONDS)
            yield from self._board.until(ready, self._learning, deadline)

    # Aliases

    def with_alias_claimed(self, alias: str, join: Operation[Any]) -> Operation[Any]:
        cards = self._connection.cards
        member = self._board.atomically(cards.begin_claim, alias)
        try:
            if member is None or member.node:
                yield from self._request(lambda broker: cards.claim(broker, alias))
            session = yield from join
        finally:
            self._board.atomically(cards.end_claim, alias)
            self._connection.wake(cards.has_work)
        yield from self.wait_for_card_published(alias)
        return session

    def wait_for_card_published(self, alias: str) -> Operation[None]:
        cards = self._connection.cards
        if not self._board.decides:
            self._board.atomically(cards.mark, alias)
            self._connection.wake(cards.has_work)
        yield from self._board.until(
            lambda: alias not in cards.unpublished or not self._is_connected(),
            cards.published,
            Deadline(real=time.monotonic() + _REQUEST_SECONDS),
        )

    def evict(self, alias: str) -> Operation[None]:
        yield from self._request(lambda broker: self._connection.cards.evict(broker, alias))
        yield from self._until_learned(lambda: alias not in self._view.aliases())
        yield from self._board.committed()

    # The board

    def nodes(self) -> list[Node]:
        heartbeat, pending = self._connection.heartbeat, self._view.pending_counts()
        sessions = Counter(m.node or self.name for m in self._view.peers())
        return [
            Node(
                name=name,
                online=self._is_connected() if name == self.name else heartbeat.is_alive(name),
                sessions=sessions[name],
                pending=pending.get(name, 0),
                differences=heartbeat.differences.get(name, ()),
            )
            for name in sorted({self.name, *heartbeat.names(), *sessions, *pending})
        ]

    def drain(self, deadline: Deadline) -> Operation[None]:
        def drained() -> bool:
            pending = self._view.pending_counts() if self._board.decides else {}
            return not any(count and self._is_reachable(node) for node, count in pending.items())

        first = Deadline(min(deadline.real, self._verdict_deadline().real), deadline.on_clock)
        yield from self._board.until(drained, self._settling, first)

    def wait_closed(self) -> Operation[None]:
        yield RunInThread(self._connection.join)

    def _verdict_deadline(self) -> Deadline:
        return Deadline(real=time.monotonic() + self._cluster.wait)

    def _request(self, work: Callable[[Broker], Coroutine[Any, Any, object]]) -> Operation[None]:
        """It is made again if this process steps down meanwhile, which ends its connection."""
        connection = self._connection
        while True:
            step_downs, deadline = connection.step_downs, time.monotonic() + _REQUEST_SECONDS
            if connection.is_stepping_down:
                yield from self._board.until(
                    lambda: not connection.is_stepping_down,
                    connection.cards.published,
                    Deadline(real=deadline),
                )
            try:
                return (yield from self._try(work))
            except ClusterError:
                if connection.step_downs == step_downs:
                    raise

    def _try(self, work: Callable[[Broker], Coroutine[Any, Any, object]]) -> Operation[None]:
        board, done = self._board, Signal()
        advice = "Try again once it is back; sessions that this node already has still work."

        def submit() -> Future[object]:
            board.check()
            if (broker := self._connection.broker) is None:
                raise ClusterError(f"the broker at {addresses(self._cluster)} is away. {advice}")
            return self._connection.submit(work(broker))

        future = board.atomically(submit)
        future.add_done_callback(lambda _: board.atomically(done.fire))
        try:
            deadline = Deadline(real=time.monotonic() + _REQUEST_SECONDS)
            yield from board.until(future.done, done, deadline)
            future.result(0)
        except BROKER_ERRORS as error:
            why = describe_error(self._cluster, error)
            raise ClusterError(f"the broker did not answer ({why}). {advice}") from None
        finally:
            future.cancel()
