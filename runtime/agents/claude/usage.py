"""Claude Code's running totals, reported as differences.

Its stream shows neither the cost of a request, nor the output of a subagent or of a compaction.
Its totals have all of them.
"""

import asyncio
import itertools
import uuid

from attrs import evolve

from callboard.actors.model_call import ModelCall
from callboard.models.program_calls import claude_call
from callboard.models.program_files import Fields
from callboard.models.usage import read_usage, remainder

from ..driver import Listener
from .connection import Frame


class UsageReporter:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._reported: dict[str, Frame] = {}  # the totals of each model
        self._unfinished: ModelCall | None = None  # the response that is being streamed
        self._tiers: dict[str | None, str | None] = {}  # by model, as the totals have none
        self._keys = map(f"{uuid.uuid4().hex}:{{}}".format, itertools.count(1))
        self._lock = asyncio.Lock()

    def start_from(self, totals: dict[str, Frame]) -> None:
        """A resumed conversation may begin with the totals of its earlier runs."""
        self._reported = dict(totals)

    async def report(self, totals: dict[str, Frame]) -> None:
        async with self._lock:
            for model, now in totals.items():
                before = self._reported.get(model, {})
                total = read_usage(now, model=model, tier=self._tiers.get(model))
                earlier = read_usage(before)
                if total.tokens <= earlier.tokens:
                    continue  # nothing new, or totals that later ones overtook
                self._reported[model] = now
                # For a model that it does not know, it reports the price of its default model.
                is_guess = now.get("costBasis") == "unknown"
                cost = None if is_guess else now["costUSD"] - before.get("costUSD", 0)
                call = remainder(total, earlier)
                await self._listener.used(call, cost=cost, key=next(self._keys))

    async def response_began(self, message: Frame) -> None:
        await self.report_unfinished()
        self._unfinished = call = claude_call(Fields(message))
        self._tiers[call.model] = call.tier
        if id := message.get("id"):
            await self._listener.response_began(id, call)

    def response_ended(self) -> None:
        self._unfinished = None

    async def report_broken_off(self) -> None:
        """Claude Code ends an interrupted response itself, and its totals get only the input."""
        if call := self._unfinished:
            unknown = ModelCall(model=call.model, uncounted=1)
            await self._listener.used(unknown, key=next(self._keys))

    async def report_unfinished(self) -> None:
        """The totals leave out a response that never ended. Only its input is known."""
        call, self._unfinished = self._unfinished, None
        if call:
            async with self._lock:
                await self._listener.used(evolve(call, uncounted=1), key=next(self._keys))
