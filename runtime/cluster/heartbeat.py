"""Holds this node's name, and tracks which other nodes are alive and share its config."""

import asyncio
import secrets
import time
import warnings
from collections.abc import Callable
from typing import Any

from attrs import define

from callboard.actors.errors import ClusterError
from callboard.actors.events import Enlisted
from callboard.core.base.logger import logger
from callboard.core.operations.node import NodeOperations

from .broker import Broker, Value
from .config_check import differences, shared_settings
from .settings import Cluster, ClusterWarning

_BEATS_PER_LEASE = 4


@define
class _Seen:
    """A node's latest heartbeat, timed by this machine, so that clocks need not agree."""

    beat: Value
    until: float


class Heartbeat:
    def __init__(
        self,
        board: NodeOperations,
        cluster: Cluster,
        identity: Enlisted,
        on_change: Callable[[str], None],
    ) -> None:
        """`on_change` hears of each node that has come or gone."""
        self.differences: dict[str, tuple[str, ...]] = {}
        self.config_changed = asyncio.Event()
        self.claim = Value()
        self._board = board
        self._lease = cluster.lease
        self._identity = identity
        self._on_change = on_change
        self._key = f"node.{identity.node}"
        self._run = secrets.token_hex(8)
        self._beats = 0
        self._seen: dict[str, _Seen] = {}
        self._alive: set[str] = set()
        self._configs: dict[str, dict[str, Any]] = {}

    def names(self) -> list[str]:
        return list(self._seen)

    def is_alive(self, node: str) -> bool:
        return node in self._alive

    def start_over(self) -> None:
        for seen in self._seen.values():
            seen.beat = Value(0, seen.beat.data)

    def see_node(self, node: str, value: Value) -> None:
        old = self._seen.get(node) or _Seen(Value(), 0)
        if not value.data or value.revision <= old.beat.revision:
            return
        lease = float(value.get("lease") or 0)  # a node that has signed off has none
        until = old.until if value.data == old.beat.data else time.monotonic() + lease
        self._seen[node] = _Seen(value, until)
        self._update_liveness(node)

    async def refresh(self, broker: Broker, node: str) -> None:
        self.see_node(node, await broker.get(f"node.{node}"))

    def expire_leases(self) -> None:
        for node in list(self._alive):
            self._update_liveness(node)

    def _update_liveness(self, node: str) -> None:
        if (time.monotonic() < self._seen[node].until) != (node in self._alive):
            self._alive ^= {node}
            self._on_change(node)

    def see_config(self, node: str, value: Value) -> None:
        self._configs[node] = value.data or {}

    def compare_configs(self) -> None:
        mine = shared_settings(self._board.view.config)
        for node, theirs in self._configs.items():
            is_peer = node != self._identity.node and self.is_alive(node)
            found = differences(mine, theirs, node) if is_peer else ()
            if found and found != self.differences.get(node):
                logger.error("cluster_configs_differ", node=node, differences=found)
                _warn(
                    f"node {node} has another config, so routing depends on where a send "
                    f"starts: {'; '.join(found)}. Give every node the same groups and limits."
                )
            self.differences[node] = found

    async def claim_name(self, broker: Broker) -> None:
        while True:
            holder = await broker.get(self._key)
            # The log's lock, or its term, shows that an earlier run on this same log is over.
            await self._board.sure_async()
            is_first = self._board.is_shared or not self._beats
            same_log = holder.get("log") == self._identity.log and is_first
            vacant = not holder.data or holder.get("stopped")
            if not (vacant or same_log or holder.get("run") == self._run):
                await self._wait_out_lease(broker, holder)
            if await self._beat(broker, holder):
                return

    async def _wait_out_lease(self, broker: Broker, holder: Value) -> None:
        lease = float(holder.get("lease") or self._lease)
        ends = time.monotonic() + lease
        while time.monotonic() < ends:
            await asyncio.sleep(min(0.2, lease / _BEATS_PER_LEASE))
            latest = await broker.get(self._key)
            if latest.get("stopped"):
                return
            if latest.data != holder.data:
                raise ClusterError(
                    f"the board {self._identity.board} already has a running node named "
                    f"{self._identity.node}: stop that one, or give this one another name"
                )

    async def keep_name(self, broker: Broker) -> None:
        while True:
            await asyncio.sleep(self._lease / _BEATS_PER_LEASE)
            if not await self._beat(broker, self.claim):
                await self.claim_name(broker)

    async def keep_config(self, broker: Broker) -> None:
        while True:
            await self.config_changed.wait()
            await self.publish_config(broker)

    async def publish_config(self, broker: Broker) -> None:
        self.config_changed.clear()
        key, settings = f"config.{self._identity.node}", shared_settings(self._board.view.config)
        while (old := await broker.get(key)).data != settings:
            await broker.swap(key, old, settings)

    async def sign_off(self, broker: Broker) -> None:
        latest = await broker.get(self._key)
        if latest.get("run") == self._run:
            await broker.swap(self._key, latest, {"log": self._identity.log, "stopped": True})

    async def _beat(self, broker: Broker, old: Value) -> bool:
        beat = {"log": self._identity.log, "run": self._run, "lease": self._lease}
        claim = await broker.swap(self._key, old, {**beat, "beat": self._beats})
        if claim:
            self.claim = claim
            self._beats += 1
            self.see_node(self._identity.node, claim)
        return claim is not None


def _warn(text: str) -> None:
    try:
        warnings.warn(text, ClusterWarning, stacklevel=2)
    except ClusterWarning:  # warnings are errors here, but no caller is on this thread to catch one
        logger.error("cluster_warning", text=text)
