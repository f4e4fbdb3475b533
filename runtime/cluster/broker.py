"""One connection to NATS, with the board's stream and bucket.

The client's own reconnection is off. Whatever goes wrong, the node drops the connection and starts
again from its log, so there is one way to recover and every start exercises it.
"""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import nats.errors
from attrs import frozen
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import (
    APIError,
    KeyNotFoundError,
    KeyWrongLastSequenceError,
    NotFoundError,
    ServiceUnavailableError,
)
from nats.js.kv import KeyValue

from callboard.actors.errors import ClusterError

from . import advice
from .settings import Cluster, addresses, without_secret
from .storage import Storage

BROKER_ERRORS = (nats.errors.Error, OSError, TimeoutError)
_REQUEST_SECONDS = 2.0
_NEEDED_PAYLOAD = 1024 * 1024
_UNACKNOWLEDGED = 256
_WATCH_SECONDS = 30  # how long the broker keeps the watch of a connection that is gone


@frozen
class Value:
    """What a key holds. Revision 0 is a key that was never set."""

    revision: int = 0
    data: dict[str, Any] | None = None

    def get(self, name: str) -> Any:
        return self.data.get(name) if self.data else None


def value_of(entry: KeyValue.Entry) -> Value:
    try:
        data = json.loads(entry.value or b"null")
    except ValueError:
        data = None
    return Value(entry.revision or 0, data if isinstance(data, dict) else None)


class Broker:
    def __init__(self, cluster: Cluster, client: Client, lost: asyncio.Event) -> None:
        self.lost = lost
        self._cluster = cluster
        self._client = client
        self._js = client.jetstream(timeout=_REQUEST_SECONDS)
        self._name = f"callboard-{cluster.board}"
        self.bucket: KeyValue
        self.stream: api.StreamInfo  # as it was when this connection was made

    async def ensure_storage(self) -> None:
        """Make the stream and the bucket, if this is the board's first node."""
        if self._client.max_payload < _NEEDED_PAYLOAD:
            raise ClusterError("the broker's max_payload is under 1 MB: set it to 1MB or more")
        server = self._client._server_info  # noqa: SLF001 (nats-py has no public way)
        storage = Storage(self._js, self._cluster, clustered=bool(server.get("cluster")))
        try:
            self.bucket = await storage.bucket()
        except ServiceUnavailableError as error:
            if error.err_code is None and not server.get("jetstream"):  # nobody answered
                raise Unreachable(advice.for_no_jetstream(self._cluster)) from None
            raise
        self.stream = await storage.stream()

    async def get(self, key: str) -> Value:
        try:
            return value_of(await self.bucket.get(key))
        except KeyNotFoundError as error:
            return Value(error.entry.revision if error.entry else 0)

    async def swap(self, key: str, old: Value, data: dict[str, Any]) -> Value | None:
        """Compare and set. `None` if the key no longer holds `old`."""
        try:
            revision = await self.bucket.update(key, json.dumps(data).encode(), last=old.revision)
        except KeyWrongLastSequenceError:
            return None
        return Value(revision, data)

    async def publish(self, node: str, payload: bytes) -> None:
        await self._js.publish(self._subject(node), payload)

    async def watch(self) -> KeyValue.KeyWatcher:
        """Every key, oldest write first, and then each change."""
        return await self.bucket.watchall(include_history=True, inactive_threshold=_WATCH_SECONDS)

    async def subscribe(self, node: str) -> "asyncio.Queue[Msg]":
        with suppress(NotFoundError):
            old = await self._js.consumer_info(self._name, node)
            # A dead connection holds its consumer for minutes, which delays its unacked mail.
            if old.push_bound or old.num_ack_pending:
                await self._js.delete_consumer(self._name, node)
        arrived: asyncio.Queue[Msg] = asyncio.Queue()
        await self._js.subscribe(
            self._subject(node),
            cb=arrived.put,
            durable=node,
            stream=self._name,
            manual_ack=True,
            config=api.ConsumerConfig(ack_wait=5, max_ack_pending=_UNACKNOWLEDGED),
            pending_bytes_limit=2 * _UNACKNOWLEDGED * _NEEDED_PAYLOAD,
        )
        return arrived

    async def keep_subscribed(self, node: str) -> None:
        """Raise if the stream or consumer is deleted. NATS does not tell its subscribers."""
        while True:
            await asyncio.sleep(self._cluster.lease)
            await self._js.consumer_info(self._name, node)

    def _subject(self, node: str) -> str:
        return f"callboard.{self._cluster.board}.{node}"


class Unreachable(OSError):
    """No server took the connection, or one refused what the board needs. Says what to do."""


@asynccontextmanager
async def connected(cluster: Cluster) -> AsyncIterator[Broker]:
    client, lost = Client(), asyncio.Event()
    errors: list[Exception] = []
    violations: list[str] = []

    async def note_error(error: Exception) -> None:
        errors[:] = [error]
        if "permissions violation" in str(error):  # the request itself would only time out
            violations.append(str(error).removeprefix("nats: "))
            lost.set()

    async def note_loss() -> None:
        lost.set()

    options: dict[str, Any] = {
        "name": f"callboard-{cluster.board}",
        "connect_timeout": _REQUEST_SECONDS,
        **cluster.options,
        "allow_reconnect": False,
        "max_reconnect_attempts": 1,
        "reconnect_time_wait": 0,
    }
    if "tls" not in options and any(url.startswith("tls:") for url in cluster.servers):
        # Without a context, nats-py would talk in the clear to a server that offers no TLS.
        options["tls"] = ssl.create_default_context()
    try:
        try:
            await client.connect(
                list(cluster.servers), error_cb=note_error, closed_cb=note_loss, **options
            )
        except TypeError as error:
            raise ClusterError(f"nats.connect does not take these options: {error}") from None
        except ImportError as error:
            raise ClusterError(f"these NATS options need a package: {error}") from None
        except (*BROKER_ERRORS, ValueError) as error:
            why = describe_error(cluster, errors[0] if errors else error)
            if "authoriz" in why.lower() or "authentic" in why.lower():
                raise Unreachable(f"{addresses(cluster)} refused the credentials") from None
            if "secure connection not available" in why:
                why = "it does not offer TLS"
            raise Unreachable(f"cannot connect to {addresses(cluster)}: {why}") from None
        try:
            yield Broker(cluster, client, lost)
        except BROKER_ERRORS as error:
            if violations:
                raise Unreachable(advice.for_permissions(cluster, violations[0])) from None
            if isinstance(error, APIError) and (text := advice.for_api_error(cluster, error)):
                raise Unreachable(text) from None
            raise
    finally:
        with suppress(Exception):
            await asyncio.wait_for(client.close(), 0.5)


def describe_error(cluster: Cluster, error: BaseException) -> str:
    text = str(error) or type(error).__name__
    for url in cluster.servers:
        text = text.replace(url, without_secret(url))
    return text
