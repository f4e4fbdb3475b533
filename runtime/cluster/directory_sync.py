"""The board's directory: claiming aliases, publishing this node's cards and learning the others'.

An alias's key holds its node and card. It is `{}` once the session has left, and has `evicted` once
the operator has taken it away. A node claims its aliases again if their keys are missing or empty,
so a broker that loses its data costs no sessions.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from itertools import count, islice
from typing import Any

import attrs

from callboard.actors import commands as cmd
from callboard.actors.card import Card
from callboard.actors.errors import AliasTaken, BadArgument, ClusterError, NotFound
from callboard.actors.names import session_alias_of
from callboard.actors.outcomes import Peer
from callboard.core.base import validation
from callboard.core.base.logger import logger
from callboard.core.engine.effects import Signal
from callboard.core.operations.node import NodeOperations

from .broker import Broker, Value
from .heartbeat import Heartbeat

_AT_ONCE = 64


class DirectorySync:
    def __init__(self, board: NodeOperations, heartbeat: Heartbeat, node: str) -> None:
        # Callers' threads share these three, so they are only used atomically.
        self.unpublished: dict[str, int] = {}
        self._claiming: Counter[str] = Counter()
        self.published = Signal()
        self.has_work = asyncio.Event()
        self.is_current = False  # what it sees from here on was written during its term
        self._board = board
        self._view = board.view
        self._heartbeat = heartbeat
        self._node = node
        self._serial = count()
        self._values: dict[str, Value] = {}

    def mark(self, alias: str) -> None:
        self.unpublished[alias] = next(self._serial)

    def begin_claim(self, alias: str) -> Peer | None:
        self._claiming[alias] += 1
        return self._view.peer(alias)

    def end_claim(self, alias: str) -> None:
        self._claiming -= Counter([alias])
        self.mark(alias)

    def start_over(self) -> None:
        """For a new connection, since a broker that has lost its data numbers revisions anew."""
        self._values = {alias: Value(0, value.data) for alias, value in self._values.items()}
        self.is_current = False
        if self._board.decides:
            self._board.atomically(self._mark_all)

    def take_over(self) -> None:
        """Act on all that it saw as a standby. Call it atomically."""
        self._mark_all()
        for alias in list(self._values):
            if self._is_listed(alias):
                self._reconcile(alias)

    def is_elsewhere(self, alias: str) -> bool:
        value = self._values.get(alias, Value())
        return bool(value.get("card")) and value.get("node") != self._node

    def _mark_all(self) -> None:
        for peer in self._view.peers():
            if peer.node is None:
                self.mark(peer.alias)

    def see(self, alias: str, value: Value) -> None:
        if value.revision > self._values.get(alias, Value()).revision:
            self._values[alias] = value
            self._board.atomically(self._reconcile, alias)

    def see_liveness(self, node: str) -> None:
        peers = self._board.atomically(self._view.peers)
        theirs = {peer.alias: peer.card for peer in peers if peer.node == node}
        for alias, card in theirs.items():
            if self._is_listed(alias):
                self._board.atomically(self._reconcile, alias)
            elif self._board.decides and not self._heartbeat.is_alive(node):
                self._board.execute(cmd.Learn(alias, node, card))

    def disown(self, alias: str, node: str) -> None:
        """Forget a session that `node` denies having, if its key is lost. Call it atomically."""
        if not self._is_listed(alias) and self._owner(alias, Value()) == node:
            self._board.execute(cmd.Learn(alias))

    async def refresh(self, broker: Broker, alias: str) -> Value:
        value = await broker.get(f"alias.{alias}")
        if (owner := value.get("node")) and not self._heartbeat.is_alive(owner):
            await self._heartbeat.refresh(broker, owner)
        self.see(alias, value)
        return value

    async def claim(self, broker: Broker, alias: str) -> None:
        while True:
            old = await self.refresh(broker, alias)
            if (owner := self._owner(alias, old)) and owner != self._node:
                state = "which is running" if self._heartbeat.is_alive(owner) else "which is down"
                raise AliasTaken(
                    f"{alias} lives on node {owner}, {state}. Join it there, choose another alias, "
                    "or free it: have it leave, or evict it while its node is down."
                )
            # Written even if it is this node's already, so that a release under way fails.
            claim = {"node": self._node, **({} if self._board.decides else {"standby": True})}
            entry = old.data if owner and old.data else claim
            if await self._swap(broker, alias, old, entry):
                return

    async def evict(self, broker: Broker, alias: str) -> None:
        while True:
            old = await self.refresh(broker, alias)
            if not (owner := self._owner(alias, old)):
                raise NotFound(f"no session has the alias {alias!r}")
            if self._heartbeat.is_alive(owner):
                raise ClusterError(
                    f"{alias} lives on node {owner}, which is running: have it leave there. "
                    "Eviction is for a node that is down."
                )
            if await self._swap(broker, alias, old, {"evicted": True}):
                return

    async def keep_published(self, broker: Broker) -> None:
        while True:
            await self.has_work.wait()
            self.has_work.clear()
            await self.publish(broker)

    async def publish(self, broker: Broker) -> None:
        """Go once over the cards that have changed. Any that change meanwhile set `has_work`."""
        aliases = iter(self._board.atomically(self.unpublished.copy))
        while some := list(islice(aliases, _AT_ONCE)):
            batch = self._board.atomically(
                lambda: [(alias, self.unpublished[alias], self._entry(alias)) for alias in some]
            )
            await self._board.committed_async()
            done = await asyncio.gather(*(self._publish(broker, *item) for item in batch))
            self._board.atomically(self._note_published, batch, done)

    def _note_published(self, batch: list[tuple[str, int, Any]], done: list[bool]) -> None:
        for (alias, serial, _), succeeded in zip(batch, done, strict=True):
            if succeeded and self.unpublished[alias] == serial:
                del self.unpublished[alias]
            else:
                self.has_work.set()
        self.published.fire()

    def _is_listed(self, alias: str) -> bool:
        return alias in self._values and self._values[alias].revision > 0

    def _owner(self, alias: str, value: Value) -> str | None:
        """A key that the broker has lost still belongs to the node that had it."""
        member = self._view.peer(alias)
        owner: str | None = member.node if member and not value.revision else value.get("node")
        return owner

    def _entry(self, alias: str) -> dict[str, Any]:
        member = self._view.peer(alias)
        if member is None or member.node:
            return {}
        card = attrs.asdict(member.card)
        card.update(skills=list(card["skills"]), groups=list(card["groups"]))
        return {"node": self._node, "card": card, "online": member.online}

    async def _publish(
        self, broker: Broker, alias: str, serial: int, entry: dict[str, Any]
    ) -> bool:
        rejoining = self._board.atomically(
            lambda: alias in self._claiming or self.unpublished[alias] != serial
        )
        old = self._values.get(alias, Value())
        mine = old.get("node") == self._node
        if not old.revision:
            old, mine = Value(), False
        if entry == old.data or (not entry and (not mine or rejoining)):
            return True
        if old.data and not mine:  # it was evicted meanwhile, and `_reconcile` has seen to that
            return True
        if await self._swap(broker, alias, old, entry):
            return True
        await self.refresh(broker, alias)
        return False

    async def _swap(self, broker: Broker, alias: str, old: Value, entry: dict[str, Any]) -> bool:
        new = await broker.swap(f"alias.{alias}", old, entry)
        if new:
            self.see(alias, new)
        return new is not None

    def _reconcile(self, alias: str) -> None:
        value = self._values[alias]
        owner = value.get("node")
        is_joining = owner == self._node and value.get("standby") and self.is_current
        if is_joining or not self._board.decides:
            return
        with suppress(BadArgument):  # a key that no callboard wrote
            member = self._view.peer(session_alias_of(alias))
            is_local = member is not None and member.node is None
            if owner == self._node or (is_local and not value.data):
                if member and member.node:
                    self._board.execute(cmd.Learn(alias))
                if self._entry(alias) != value.data and alias not in self._claiming:
                    self.mark(alias)
                    self.has_work.set()
                return
            if is_local:
                logger.error("session_evicted", alias=alias, now_on=owner)
            if fields := value.get("card"):
                card = Card(**validation.card_fields(*map(fields.get, attrs.fields_dict(Card))))
                online = bool(value.get("online")) and self._heartbeat.is_alive(owner)
                self._board.execute(cmd.Learn(alias, owner, card, online))
            else:  # gone, or claimed by a session that has yet to join
                self._board.execute(cmd.Learn(alias, evicted=bool(value.get("evicted"))))
