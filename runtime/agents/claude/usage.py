"""Claude Code's running totals, reported as differences.

Its stream shows neither the cost of a request, nor the output of a subagent or of a compaction.
Its totals have all of them.
"""

import asyncio
import itertools
import uuid

from ..driver import Listener, ModelUsage
from .connection import Frame

_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class UsageReporter:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._reported: dict[str, Frame] = {}  # the totals of each model
        self._unfinished: Frame | None = None  # the response that is being streamed
        self._keys = map(f"{uuid.uuid4().hex}:{{}}".format, itertools.count(1))
        self._lock = asyncio.Lock()

    def start_from(self, totals: dict[str, Frame]) -> None:
        """A resumed conversation may begin with the totals of its earlier runs."""
        self._reported = dict(totals)

    async def report(self, totals: dict[str, Frame]) -> None:
        async with self._lock:
            for model, now in totals.items():
                before = self._reported.get(model, {})
                fresh, output, read, written = (now[n] - before.get(n, 0) for n in _COUNTS)
                if fresh + output + read + written <= 0:
                    continue  # nothing new, or totals that later ones overtook
                self._reported[model] = now
                usage = ModelUsage(
                    model=model,
                    input=fresh + read + written,
                    output=output,
                    cache_read=read,
                    cache_write=written,
                    cost=now["costUSD"] - before.get("costUSD", 0),
                    key=next(self._keys),
                )
                await self._listener.used(usage)

    async def response_began(self, message: Frame) -> None:
        await self.report_unfinished()
        self._unfinished = message

    def response_ended(self) -> None:
        self._unfinished = None

    async def report_unfinished(self) -> None:
        """The totals leave out a response that was cut short, though its input is charged."""
        message, self._unfinished = self._unfinished, None
        if message is None:
            return
        counts = message["usage"]
        read = counts.get("cache_read_input_tokens") or 0
        written = counts.get("cache_creation_input_tokens") or 0
        usage = ModelUsage(
            model=message["model"],
            input=(counts.get("input_tokens") or 0) + read + written,
            output=counts.get("output_tokens") or 0,
            cache_read=read,
            cache_write=written,
            key=next(self._keys),
        )
        async with self._lock:
            await self._listener.used(usage)
