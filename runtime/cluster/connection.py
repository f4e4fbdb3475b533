"""Keeps a node connected: it runs on its own thread and loop, and reconnects after any error."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from callboard.actors.errors import RuntimeStopped
from callboard.actors.events import Enlisted
from callboard.core.base.logger import logger
from callboard.core.operations.node import NodeOperations, SteppedDown

from .broker import BROKER_ERRORS, Broker, Unreachable, connected, describe_error, value_of
from .directory_sync import DirectorySync
from .heartbeat import Heartbeat
from .settings import Cluster, addresses
from .transport import Transport

_T = TypeVar("_T")
_RETRY_SECONDS = 0.25
_CHECK_SECONDS = 0.1
_FIRST_CONTACT_SECONDS = 20.0  # long enough for brokers to elect a leader
_SIGN_OFF_SECONDS = 1.0
_LEAST_SILENCE_SECONDS = 2.0
_CANCEL_AGAIN_SECONDS = 0.05


class Connection:
    def __init__(
        self,
        board: NodeOperations,
        cluster: Cluster,
        identity: Enlisted,
        is_awaited: Callable[[str], bool],
    ) -> None:
        self.heartbeat = Heartbeat(board, cluster, identity, self._node_came_or_went)
        self.cards = DirectorySync(board, self.heartbeat, identity.node)
        self.transport = Transport(board, identity, self.heartbeat, self.cards, is_awaited)
        self.broker: Broker | None = None
        # `None` once it is on the board, or else why it is not yet.
        self.first_contact: Future[str | None] = Future()
        self.role_changed = asyncio.Event()  # where processes share the node's log
        self.step_downs = 0
        self.is_stepping_down = False  # it has no broker only because it connects anew
        self._board = board
        self._cluster = cluster
        self._loop = asyncio.new_event_loop()
        self._node = identity.node
        self._stopping = asyncio.Event()
        self._waking: set[asyncio.Event] = set()
        self._thread = threading.Thread(target=self._run, name="callboard-cluster", daemon=True)
        self._quiet_checks = 0  # consecutive checks in which the directory watch was silent
        self._stale = True  # the directory has changed since `_check` last ran

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._soon(self._stopping.set)

    def join(self) -> None:
        self._thread.join(_SIGN_OFF_SECONDS + 1)

    def wake(self, event: asyncio.Event) -> None:
        """Once for many calls, since each call into the loop is a system call."""
        if not event.is_set() and event not in self._waking:
            self._waking.add(event)
            self._soon(partial(self._set, event))

    def submit(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def config_changed(self) -> None:
        self._stale = True
        self.wake(self.heartbeat.config_changed)

    def _set(self, event: asyncio.Event) -> None:
        self._waking.discard(event)
        event.set()

    def _soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(callback)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().set_exception_handler(lambda loop, context: None)
            try:
                runner.run(_race(self._stay_connected(), self._keep_checking()))
                self._board.check()
            except BaseException as error:
                if not self._board.stopped:
                    self._board.stop(error)
                if not self.first_contact.done():
                    self.first_contact.set_exception(error)

    async def _stay_connected(self) -> None:
        deadline = time.monotonic() + _FIRST_CONTACT_SECONDS
        while not self._board.stopped:
            try:
                await self._serve()
            except SteppedDown:
                continue
            except BROKER_ERRORS as error:
                self._note_trouble(error, deadline)
            await _race(asyncio.sleep(_RETRY_SECONDS), self._stopping.wait())

    def _note_trouble(self, error: Exception, deadline: float) -> None:
        why = describe_error(self._cluster, error)
        if self.broker:
            logger.warning("broker_lost", why=why)
        self.is_stepping_down = False
        self._board.atomically(self._drop_broker)
        if self.first_contact.done():
            return
        if isinstance(error, Unreachable):
            self.first_contact.set_result(why)
        elif time.monotonic() > deadline:
            self.first_contact.set_result(
                f"JetStream does not answer at {addresses(self._cluster)} ({why}): start "
                "nats-server with -js, and a majority of its cluster"
            )

    def _drop_broker(self) -> None:
        self.broker = None
        self.cards.published.fire()

    async def _serve(self) -> None:
        async with connected(self._cluster) as broker:
            try:
                await _race(self._enter(broker), _raise_when_lost(broker), self._stopping.wait())
            except SteppedDown:
                self.step_downs += 1
                self.is_stepping_down = True
                self._board.atomically(self._drop_broker)
                raise
            finally:
                if self._board.stopped:
                    with suppress(*BROKER_ERRORS):
                        await _race(self._sign_off(broker), asyncio.sleep(_SIGN_OFF_SECONDS))

    async def _sign_off(self, broker: Broker) -> None:
        with suppress(RuntimeStopped, SteppedDown):  # after a fault, they may not be in the log
            await self.transport.send_last_receipts(broker)
        await self.heartbeat.sign_off(broker)

    async def _enter(self, broker: Broker) -> None:
        self._follow_role()
        self.heartbeat.start_over()
        self.cards.start_over()
        await broker.ensure_storage()
        if is_active := self._board.decides:
            await self._claim(broker)
        latest = self.heartbeat.claim if is_active else await broker.get(f"node.{self._node}")
        caught_up = asyncio.Event()
        await _race(
            self._keep_watching(broker, latest.revision, caught_up),
            self._raise_when_quiet(),
            self._act(broker, caught_up) if is_active else self._stand_by(broker, caught_up),
        )

    def _follow_role(self) -> None:
        if not self._board.decides:  # its verdicts may have been lost with its term
            self.transport.forget_receipts()
        self._board.follow_role()

    async def _claim(self, broker: Broker) -> None:
        await self.heartbeat.claim_name(broker)
        await self.heartbeat.publish_config(broker)

    async def _stand_by(self, broker: Broker, caught_up: asyncio.Event) -> None:
        """A standby only watches the directory, and claims aliases for its own callers."""
        await _race(caught_up.wait(), self._until(lambda: self._board.is_active))
        if caught_up.is_set():
            self._announce(broker)
        await _race(self.cards.keep_published(broker), self._until(lambda: self._board.is_active))
        self._follow_role()
        await self._claim(broker)
        self._board.atomically(self.cards.take_over)
        await self._act(broker, caught_up)

    async def _act(self, broker: Broker, caught_up: asyncio.Event) -> None:
        await _race(
            self.heartbeat.keep_name(broker),
            self._work(broker, caught_up),
            self._until(lambda: not self._board.decides),
        )
        raise SteppedDown

    async def _until(self, has_role: Callable[[], bool]) -> None:
        while not has_role():
            await self.role_changed.wait()
            self.role_changed.clear()

    def _announce(self, broker: Broker) -> None:
        self.broker, self._stale, self.is_stepping_down = broker, True, False
        self._board.atomically(self.cards.published.fire)
        self._check()
        logger.info("broker_connected", servers=addresses(self._cluster))
        if not self.first_contact.done():
            self.first_contact.set_result(None)

    async def _work(self, broker: Broker, caught_up: asyncio.Event) -> None:
        await caught_up.wait()  # evictions first, so that no mail is admitted for an alias lost
        self.cards.is_current = True
        await self.cards.publish(broker)  # before any mail, so that a reply finds its sender
        arrived = await broker.subscribe(self._node)
        await self.transport.try_publishing(broker)
        self._announce(broker)
        await _race(
            self.heartbeat.keep_config(broker),
            self.cards.keep_published(broker),
            self.transport.keep_sending(broker),
            self.transport.keep_receiving(broker, arrived),
            broker.keep_subscribed(self._node),
        )

    async def _keep_watching(self, broker: Broker, latest: int, caught_up: asyncio.Event) -> None:
        see = {
            "alias": self.cards.see,
            "node": self.heartbeat.see_node,
            "config": self.heartbeat.see_config,
        }
        looked_up: set[str | None] = {None}
        async for entry in await broker.watch():
            if entry is None:
                continue
            self._quiet_checks = 0
            (kind, _, name), value = entry.key.partition("."), value_of(entry)
            # Heartbeats come last, so without this each card would be learned as offline first.
            if not caught_up.is_set() and (owner := value.get("node")) not in looked_up:
                looked_up.add(owner)
                await self.heartbeat.refresh(broker, owner)
            if kind in see:
                see[kind](name, value)
            if kind == "config" or (kind == "alias" and not value.get("card")):
                self._stale = True
            if value.revision >= latest:
                caught_up.set()

    async def _raise_when_quiet(self) -> None:
        """This node's own heartbeats come back through the watch, so silence means it is broken.

        Checks are counted, not timed, so that a process that was held up does not blame the broker.
        """
        most = max(self._cluster.lease / 2, _LEAST_SILENCE_SECONDS) / _CHECK_SECONDS
        self._quiet_checks = 0
        while self._quiet_checks < most:
            await asyncio.sleep(_CHECK_SECONDS)
            self._quiet_checks += 1
        raise TimeoutError("the directory has gone quiet")

    def _node_came_or_went(self, node: str) -> None:
        self._stale = True
        self.cards.see_liveness(node)
        self.transport.has_work.set()

    async def _keep_checking(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            with suppress(RuntimeStopped, SteppedDown):  # the node has yet to sign off
                self._check()

    def _check(self) -> None:
        """Act on leases that have run out, since the broker says nothing of those."""
        self.heartbeat.expire_leases()
        if self._stale and self.broker:  # a node that is cut off cannot tell who is down
            self._stale = False
            self.heartbeat.compare_configs()
            self._board.atomically(self.transport.give_up_on_the_evicted)


async def _raise_when_lost(broker: Broker) -> None:
    await broker.lost.wait()
    raise ConnectionError("the connection was closed")


async def _race(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run jobs until the first ends. Raises what that one raised, once the others have stopped.

    A `TaskGroup` cancels only once. nats-py and Python 3.11's `wait_for` can each swallow that,
    and the group would then wait for ever on a job that carries on.
    """
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        cancelled = False
        while running := [task for task in tasks if task.cancel()]:
            try:
                await asyncio.wait(running, timeout=_CANCEL_AGAIN_SECONDS)
            except asyncio.CancelledError:
                cancelled = True
        if cancelled:
            raise asyncio.CancelledError
    for task in done:
        task.result()
