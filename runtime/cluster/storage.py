"""The board's stream and bucket, made to fit the brokers and the account that hold them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from nats.js import JetStreamContext, api
from nats.js.errors import APIError, BucketNotFoundError, NotFoundError
from nats.js.kv import KeyValue

from callboard.core.base.logger import logger

from .advice import NEEDS_MAX_BYTES, NOT_CLUSTERED, is_out_of_room, lacks_brokers
from .settings import Cluster

_T = TypeVar("_T")
_KEPT_SECONDS = 24 * 3600  # after that the sender, which still has it, publishes it again
_MOST_BYTES = 28 * 2**20  # no round number, so that a store of a round size has room left
_LEAST_BYTES = 2**20  # holds the largest send
_REPLICAS = 3
_TRIES_FOR_REPLICAS = 8  # brokers that start together may not all have met yet
_RETRY_SECONDS = 0.25


class Storage:
    def __init__(self, js: JetStreamContext, cluster: Cluster, *, clustered: bool) -> None:
        self._js = js
        self._cluster = cluster
        self._name = f"callboard-{cluster.board}"
        self._replicas = cluster.replicas or (_REPLICAS if clustered else 1)
        self._most_bytes = _MOST_BYTES

    async def bucket(self) -> KeyValue:
        try:
            return await self._js.key_value(self._name)
        except BucketNotFoundError:
            pass
        try:
            return await self._replicated(partial(self._add_bucket, None))
        except APIError as error:
            if error.err_code != NEEDS_MAX_BYTES:
                raise
        # The bucket now reserves its space, and must leave some for the stream.
        if (allowed := (await self._js.account_info()).limits.max_storage) > 0:
            share = allowed // (4 * self._replicas)
            self._most_bytes = max(min(share, _MOST_BYTES), _LEAST_BYTES)
        return await self._fitted(self._add_bucket)

    async def stream(self) -> api.StreamInfo:
        try:
            return await self._js.stream_info(self._name)
        except NotFoundError:
            return await self._fitted(self._add_stream)

    async def _add_bucket(self, max_bytes: int | None) -> KeyValue:
        return await self._js.create_key_value(
            bucket=self._name, replicas=self._replicas, max_bytes=max_bytes
        )

    async def _add_stream(self, max_bytes: int) -> api.StreamInfo:
        return await self._js.add_stream(
            name=self._name,
            subjects=[f"callboard.{self._cluster.board}.*"],
            retention=api.RetentionPolicy.WORK_QUEUE,
            max_age=_KEPT_SECONDS,
            max_bytes=max_bytes,
            discard=api.DiscardPolicy.OLD,  # its sender still has it
            num_replicas=self._replicas,
        )

    async def _fitted(self, add: Callable[[int], Awaitable[_T]]) -> _T:
        """A broker does not say how much it can reserve, so ask for less until it agrees."""
        size = self._most_bytes
        while True:
            try:
                return await self._replicated(partial(add, size))
            except APIError as error:
                if not is_out_of_room(error) or size == _LEAST_BYTES:
                    raise
            size = max(size // 4, _LEAST_BYTES)

    async def _replicated(self, add: Callable[[], Awaitable[_T]]) -> _T:
        """A leaf node and a pair of brokers both claim a cluster, but cannot keep three copies."""
        if self._cluster.replicas or self._replicas == 1:
            return await add()
        for _ in range(_TRIES_FOR_REPLICAS):
            try:
                return await add()
            except APIError as error:
                if error.err_code == NOT_CLUSTERED:
                    break
                if not lacks_brokers(error):
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            logger.warning("cluster_not_replicated", why="fewer than 3 brokers can hold the board")
        self._replicas = 1  # two copies would need both brokers up
        return await add()
