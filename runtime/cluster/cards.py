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

from ..host import arguments
from ..host.awaiting import committed
from ..host.engine import Engine
from ..host.logger import logger
from ..host.steps import Signal
from .broker import Broker, Value
from .roll import Roll

_AT_ONCE = 64


class Cards:
    def __init__(self, engine: Engine, roll: Roll, node: str) -> None:
        # These three are used under the engine's lock.
        self.unpublished: dict[str, int] = {}
        self.claiming: Counter[str] = Counter()
        self.published = Signal()
        self.has_work = asyncio.Event()
        self._engine = engine
        self._members = engine.board.state.router.directory.members
        self._roll = roll
        self._node = node
        self._serial = count()
        self._values: dict[str, Value] = {}

    def mark(self, alias: str) -> None:
        self.unpublished[alias] = next(self._serial)

    def start_over(self) -> None:
        """For a new connection, since a broker that has lost its data numbers revisions anew."""
        self._values = {alias: Value(0, value.data) for alias, value in self._values.items()}
        with self._engine.lock:
            for alias, member in self._members.items():
                if member.node is None:
                    self.mark(alias)
        self.has_work.set()

    def see(self, alias: str, value: Value) -> None:
        if value.revision > self._values.get(alias, Value()).revision:
            self._values[alias] = value
            self._reconcile(alias)

    def see_liveness(self, nodes: set[str]) -> None:
        for alias, value in self._values.items():
            if value.revision and value.get("node") in nodes - {self._node}:
                self._reconcile(alias)
            elif (member := self._members.get(alias)) and member.online and member.node in nodes:
                with self._engine.lock:
                    self._engine.execute(cmd.Learn(alias, member.node, member.card))

    async def refresh(self, broker: Broker, alias: str) -> Value:
        value = await broker.get(f"alias.{alias}")
        self.see(alias, value)
        return value

    async def claim(self, broker: Broker, alias: str) -> None:
        while (owner := (old := await self.refresh(broker, alias)).get("node")) != self._node:
            if owner:
                state = "which is running" if self._roll.is_alive(owner) else "which is down"
                raise AliasTaken(
                    f"{alias} lives on node {owner}, {state}. Join it there, choose another alias, "
                    "or free it: have it leave, or evict it while its node is down."
                )
            await self._swap(broker, alias, old, {"node": self._node})

    async def evict(self, broker: Broker, alias: str) -> None:
        while True:
            old = await self.refresh(broker, alias)
            if not (owner := old.get("node")):
                raise NotFound(f"no session has the alias {alias!r}")
            if self._roll.is_alive(owner):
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
            while self.unpublished:
                with self._engine.lock:
                    batch = dict(islice(self.unpublished.items(), _AT_ONCE))
                    wanted = {alias: self._entry(alias) for alias in batch}
                await committed(self._engine)
                done = await asyncio.gather(
                    *(self._publish(broker, *item) for item in wanted.items())
                )
                with self._engine.lock:
                    for (alias, serial), succeeded in zip(batch.items(), done, strict=True):
                        if succeeded and self.unpublished[alias] == serial:
                            del self.unpublished[alias]
                    self.published.fire()

    def _entry(self, alias: str) -> dict[str, Any]:
        member = self._members.get(alias)
        if member is None or member.node:
            return {}
        card = attrs.asdict(member.card)
        card.update(skills=list(card["skills"]), groups=list(card["groups"]))
        return {"node": self._node, "card": card, "online": member.online}

    async def _publish(self, broker: Broker, alias: str, entry: dict[str, Any]) -> bool:
        old = self._values.get(alias, Value())
        mine = old.get("node") == self._node
        if not old.revision:
            old, mine = Value(), False
        if entry == old.data or (not entry and (not mine or alias in self.claiming)):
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
        with self._engine.lock, suppress(BadArgument):  # a key that no callboard wrote
            member = self._members.get(session_alias_of(alias))
            is_local = member is not None and member.node is None
            if owner == self._node or (is_local and not value.data):
                if member and member.node:
                    self._engine.execute(cmd.Learn(alias))
                if self._entry(alias) != value.data and alias not in self.claiming:
                    self.mark(alias)
                    self.has_work.set()
                return
            if is_local:
                logger.error("session_evicted", alias=alias, now_on=owner)
            if fields := value.get("card"):
                card = Card(**arguments.card_fields(*map(fields.get, attrs.fields_dict(Card))))
                online = bool(value.get("online")) and self._roll.is_alive(owner)
                self._engine.execute(cmd.Learn(alias, owner, card, online))
            else:  # gone, or claimed by a session that has yet to join
                self._engine.execute(cmd.Learn(alias))
