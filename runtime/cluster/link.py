"""Keeps a node connected: its own thread and loop, and a fresh start after any trouble."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from callboard.actors.events import Enlisted

from ..host.engine import Engine
from ..host.logger import logger
from .broker import TROUBLE, Broker, Unreachable, connected, told, value_of
from .cards import Cards
from .post import Post
from .roll import Roll
from .settings import Cluster, addresses

_T = TypeVar("_T")
_RETRY_SECONDS = 0.25
_CHECK_SECONDS = 0.1
_FIRST_CONTACT_SECONDS = 20.0  # long enough for brokers to elect a leader
_SIGN_OFF_SECONDS = 1.0


class Link:
    def __init__(
        self,
        engine: Engine,
        cluster: Cluster,
        identity: Enlisted,
        is_awaited: Callable[[str], bool],
    ) -> None:
        self.roll = Roll(engine, cluster, identity)
        self.cards = Cards(engine, self.roll, identity.node)
        self.post = Post(engine, identity, self.roll, self.cards, is_awaited)
        self.broker: Broker | None = None
        # `None` once it is on the board, or else why it is not yet.
        self.first_contact: Future[str | None] = Future()
        self._engine = engine
        self._cluster = cluster
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._stay_connected())
        self._thread = threading.Thread(target=self._run, name="callboard-cluster", daemon=True)
        self._alive: set[str] = set()
        self._stale = True  # the directory has changed since it was last gone over

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._soon(self._task.cancel)

    def join(self) -> None:
        self._thread.join(_SIGN_OFF_SECONDS + 1)

    def rouse(self, event: asyncio.Event) -> None:
        if not event.is_set():
            self._soon(event.set)

    def submit(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def config_changed(self) -> None:
        self._stale = True
        self.rouse(self.roll.config_changed)

    def _soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(callback)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().set_exception_handler(lambda loop, context: None)
            try:
                runner.get_loop().run_until_complete(self._task)
            except asyncio.CancelledError:
                pass
            except Exception as error:
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                self._engine.stop(error)
                if not self.first_contact.done():
                    self.first_contact.set_exception(error)

    async def _stay_connected(self) -> None:
        patience = time.monotonic() + _FIRST_CONTACT_SECONDS
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_checking())
            while True:
                try:
                    await self._serve()
                except* TROUBLE as troubles:
                    self._note_trouble(troubles.exceptions[0], patience)
                await asyncio.sleep(_RETRY_SECONDS)

    def _note_trouble(self, error: Exception, patience: float) -> None:
        why = told(self._cluster, error)
        if self.broker:
            logger.warning("broker_lost", why=why)
        with self._engine.lock:
            self.broker = None
            self.cards.published.fire()
        if self.first_contact.done():
            return
        if isinstance(error, Unreachable):
            self.first_contact.set_result(why)
        elif time.monotonic() > patience:
            self.first_contact.set_result(
                f"JetStream does not answer at {addresses(self._cluster)} ({why}): start "
                "nats-server with -js, and a majority of its cluster"
            )

    async def _serve(self) -> None:
        async with connected(self._cluster) as broker:
            try:
                await broker.provide()
                await self.roll.claim_name(broker)
                await self.roll.publish_config(broker)
                async with asyncio.TaskGroup() as tasks:
                    await self._work(broker, tasks)
            except asyncio.CancelledError:
                with suppress(*TROUBLE):
                    async with asyncio.timeout(_SIGN_OFF_SECONDS):
                        await self.post.send_last_receipts(broker)
                        await self.roll.sign_off(broker)
                raise

    async def _work(self, broker: Broker, tasks: asyncio.TaskGroup) -> None:
        tasks.create_task(_raise_when_lost(broker))
        tasks.create_task(self.roll.keep_name(broker))
        self.cards.start_over()
        caught_up = asyncio.Event()
        tasks.create_task(self._keep_watching(broker, caught_up))
        await caught_up.wait()  # evictions first, so that no mail is admitted for an alias lost
        self._check()
        for keep in (
            self.roll.keep_config,
            self.cards.keep_published,
            self.post.keep_sending,
            self.post.keep_receiving,
        ):
            tasks.create_task(keep(broker))
        self.broker = broker
        logger.info("broker_connected", servers=addresses(self._cluster))
        if not self.first_contact.done():
            self.first_contact.set_result(None)

    async def _keep_watching(self, broker: Broker, caught_up: asyncio.Event) -> None:
        see = {"alias": self.cards.see, "node": self.roll.see_node, "config": self.roll.see_config}
        async for entry in await broker.bucket.watchall():
            if entry is None:
                caught_up.set()
                continue
            kind, _, name = entry.key.partition(".")
            if kind in see:
                see[kind](name, value_of(entry))
                self._stale = (
                    self._stale
                    or kind == "config"
                    or (kind == "alias" and not value_of(entry).get("card"))
                )

    async def _keep_checking(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            self._check()

    def _check(self) -> None:
        """Act on leases that have begun or run out, since the broker says nothing of those."""
        alive = set(filter(self.roll.is_alive, self.roll.names()))
        changed, self._alive = alive ^ self._alive, alive
        if changed:
            self.cards.see_liveness(changed)
        if changed or self._stale:
            self._stale = False
            self.roll.compare_configs()
            self.post.give_up_on_the_evicted()


async def _raise_when_lost(broker: Broker) -> None:
    await broker.lost.wait()
    raise ConnectionError("the connection was closed")
