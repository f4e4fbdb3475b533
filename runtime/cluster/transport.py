"""Carries sends and verdicts between nodes.

A send is published after it is committed to the log, and again for as long as it has no verdict.
So nothing is lost if the broker loses its data.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from attrs import Factory, define
from nats.aio.msg import Msg

from callboard.actors import commands as cmd
from callboard.actors.events import Enlisted, Forwarded
from callboard.actors.messages import CALLBOARD, OPERATOR, Reason, Status
from callboard.actors.outcomes import Delivery
from callboard.core.base.logger import logger
from callboard.core.log.codec import MALFORMED
from callboard.core.log.tables import DatabaseAway
from callboard.core.operations.node import NodeOperations

from . import wire
from .broker import Broker
from .directory_sync import DirectorySync
from .heartbeat import Heartbeat

_FIRST_RESEND_SECONDS = 2.0
_LAST_RESEND_SECONDS = 16.0
_ARCHIVE_RETRY_SECONDS = 0.5
_SENDS_AT_ONCE = 512
_IN_FLIGHT = 2048  # published sends without a verdict, which a resend would repeat
_IN_FLIGHT_BYTES = 4 * 2**20
_BYTES_WHILE_DOWN = 2**20  # left with the broker, so that a node gets them if the sender has gone
_ENVELOPE_BYTES = 512  # about what a send takes on the wire besides its body and data
_BATCHES_AT_ONCE = 16


@define
class _Progress:
    """How far one node's sends have been published over this connection."""

    published: int = 0
    oldest: int = 0
    resend_delay: float = _FIRST_RESEND_SECONDS
    resend_at: float = 0.0
    in_flight: deque[tuple[int, int]] = Factory(deque)  # each send's number and size
    bytes: int = 0  # the sum of those sizes

    def add(self, seq: int, size: int) -> None:
        self.in_flight.append((seq, size))
        self.bytes += size

    def forget_before(self, seq: int) -> None:
        while self.in_flight and self.in_flight[0][0] < seq:
            self.bytes -= self.in_flight.popleft()[1]

    def rewind(self) -> None:
        self.published = self.bytes = 0
        self.in_flight.clear()


class Transport:
    def __init__(
        self,
        board: NodeOperations,
        identity: Enlisted,
        heartbeat: Heartbeat,
        cards: DirectorySync,
        is_awaited: Callable[[str], bool],
    ) -> None:
        self.has_work = asyncio.Event()
        self._board = board
        self._view = board.view
        self._identity = identity
        self._heartbeat = heartbeat
        self._cards = cards
        self._is_awaited = is_awaited
        self._receipts: dict[str, list[wire.Receipt]] = {}

    def forget_receipts(self) -> None:
        """Their sends come again, and are decided by what the log has."""
        self._receipts.clear()

    # Outward

    async def try_publishing(self, broker: Broker) -> None:
        """So that a user who may not publish mail is told at the start."""
        node = self._identity.node
        await broker.publish(node, wire.empty_payload(node, self._identity.log))

    async def keep_sending(self, broker: Broker) -> None:
        progress: dict[str, _Progress] = defaultdict(_Progress)
        while True:
            self.has_work.clear()
            await self._send(broker, progress)
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_RESEND_SECONDS / 4):
                    await self.has_work.wait()

    async def _send(self, broker: Broker, progress: dict[str, _Progress]) -> None:
        receipts = {node: list(some) for node, some in self._receipts.items() if some}
        due = self._board.atomically(
            lambda: [
                (node, self._oldest(node), sends)
                for node in dict.fromkeys([*self._view.pending_counts(), *receipts])
                if (sends := list(self._due(broker, node, progress[node]))) or node in receipts
            ]
        )
        await self._board.committed_async()
        for node, floor, sends in due:
            pieces = [wire.receipt_piece(receipt) for receipt in receipts.get(node, ())]
            pieces += [wire.send_piece(sent, after) for sent, after in sends]
            for payload in wire.payloads(self._identity.node, self._identity.log, floor, pieces):
                await broker.publish(node, payload)
            if node in receipts:  # only now, so that they outlast a broken connection
                del self._receipts[node][: len(receipts[node])]

    async def send_last_receipts(self, broker: Broker) -> None:
        await self._board.committed_async()
        for node, receipts in self._receipts.items():
            pieces = map(wire.receipt_piece, receipts)
            for payload in wire.payloads(self._identity.node, self._identity.log, 0, pieces):
                await broker.publish(node, payload)

    def _due(
        self, broker: Broker, node: str, progress: _Progress
    ) -> Iterator[tuple[Forwarded, int]]:
        """The next sends to publish, each with the number of the pending one before it."""
        now, oldest = time.monotonic(), self._oldest(node)
        is_alive, newest = self._heartbeat.is_alive(node), self._view.last_forwarded(node)
        progress.forget_before(oldest)
        if oldest != progress.oldest or oldest > newest:
            progress.oldest, progress.resend_delay = oldest, _FIRST_RESEND_SECONDS
            progress.resend_at = now + progress.resend_delay
        elif now >= progress.resend_at and is_alive:
            progress.rewind()
            progress.resend_delay = min(2 * progress.resend_delay, _LAST_RESEND_SECONDS)
            progress.resend_at = now + progress.resend_delay

        first = max(oldest, progress.published + 1)
        last = min(newest, first + _SENDS_AT_ONCE - 1, oldest + _IN_FLIGHT)
        find = self._view.find_pending
        after = next((n for n in range(first - 1, oldest - 1, -1) if find(node, n)), 0)
        most_bytes = _most_bytes(broker, is_alive)
        for seq in range(first, last + 1):
            if sent := find(node, seq):
                size = sent.letter.size + _ENVELOPE_BYTES
                # A running node gets one send at a time, however little room there is.
                if progress.bytes + size > most_bytes and (progress.bytes or not is_alive):
                    return
                progress.add(seq, size)
                yield sent, after
                after = seq
            progress.published = seq
        if first <= last < newest:
            self.has_work.set()

    def _oldest(self, node: str) -> int:
        first = next(self._view.pending(node), None)
        return first.waybill.seq if first else self._view.last_forwarded(node) + 1

    def give_up_on_the_evicted(self) -> None:
        """A send can get no verdict once its node is down and its recipients have left it."""
        for node in self._view.pending_counts() if self._board.decides else ():
            for sent in [] if self._heartbeat.is_alive(node) else list(self._view.pending(node)):
                aliases = sent.waybill.recipients
                if not any(a == OPERATOR or self._view.node_of(a) == node for a in aliases):
                    verdicts = tuple(_gone(alias, node) for alias in aliases)
                    self._settle(node, sent.waybill.seq, verdicts)

    # Inward

    async def keep_receiving(self, broker: Broker, arrived: "asyncio.Queue[Msg]") -> None:
        while True:
            messages = [await arrived.get()]
            while not arrived.empty() and len(messages) < _BATCHES_AT_ONCE:
                messages.append(arrived.get_nowait())
            for message in messages:
                try:
                    batch = wire.read(message.data)
                except MALFORMED as error:
                    logger.error("cluster_message_unreadable", error=type(error).__name__)
                    continue
                await self._learn_senders(broker, batch)
                await self._take_when_possible(batch)
            self.has_work.set()
            await self._board.committed_async()
            for message in messages:
                await message.ack()

    async def _learn_senders(self, broker: Broker, batch: wire.Batch) -> None:
        """Mail can outrun its sender's card, and then the reply would find nobody."""
        for alias in {arrival.letter.message.sender for arrival in batch.arrivals}:
            if alias not in self._view.aliases() and alias not in (CALLBOARD, OPERATOR):
                await self._cards.refresh(broker, alias)

    async def _take_when_possible(self, batch: wire.Batch) -> None:
        """Mail may refer to what is in the archive. Taking a batch twice does no harm."""
        while True:
            with suppress(DatabaseAway):
                return self._board.atomically(self._take, batch)
            await asyncio.sleep(_ARCHIVE_RETRY_SECONDS)

    def _take(self, batch: wire.Batch) -> None:
        receipts = self._receipts.setdefault(batch.node, [])
        for receipt in batch.receipts:
            if receipt.log == self._identity.log:
                self._settle(batch.node, receipt.seq, receipt.verdicts)
        for arrival in batch.arrivals:
            verdicts = self._board.execute(arrival)
            if verdicts is not None:  # else an earlier one is missing, and both will come again
                receipts.append(wire.Receipt(arrival.log, arrival.waybill.seq, verdicts))

    def _settle(self, node: str, seq: int, verdicts: tuple[Delivery, ...]) -> None:
        if sent := self._view.find_pending(node, seq):
            late = not self._is_awaited(sent.message.id)
            self._board.execute(
                cmd.Settle(CALLBOARD, node=node, seq=seq, verdicts=verdicts, late=late)
            )
            for verdict in verdicts:
                if verdict.reason is Reason.UNKNOWN_RECIPIENT:
                    self._cards.disown(verdict.alias, node)
                elif verdict.reason is Reason.OUT_OF_STEP:
                    logger.error("cluster_log_out_of_step", node=node)


def _most_bytes(broker: Broker, is_alive: bool) -> int:
    """How much may be in flight to one node."""
    limit = broker.stream.config.max_bytes or -1
    most = min(limit // 4, _IN_FLIGHT_BYTES) if limit > 0 else _IN_FLIGHT_BYTES
    if is_alive:
        return most
    # Each connection publishes the same sends again, so what earlier ones left there counts.
    return min(most, _BYTES_WHILE_DOWN) - broker.stream.state.bytes


def _gone(alias: str, node: str) -> Delivery:
    detail = (
        f"{alias} is no longer on node {node}, which went down before it answered, so it may or "
        "may not have had the message. Send it to another session."
    )
    return Delivery(alias, Status.REFUSED, Reason.LEFT, detail)
