"""The steps of a framework's turn, which a later run of it finds by their names and order."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from callboard.actors.errors import Halted, RetryLater
from callboard.core.operations.live_session import inside_once
from callboard.models.loops import in_task
from callboard.models.turn import Turn

if TYPE_CHECKING:
    from ._meter import Meter, Step


class Steps:
    def __init__(self, turn: Turn, meter: "Meter") -> None:
        self.finished = turn.operations.finished_steps()  # in earlier runs
        self._turn, self._meter = turn, meter
        self._counts: Counter[str] = Counter()
        self._last_finished: Counter[str] = Counter()
        for name, _, count in (use.rpartition("#") for use in self.finished):
            if count.isdecimal():
                self._last_finished[name] = max(self._last_finished[name], int(count))
        self._tools_running = 0
        self._no_tool_runs = asyncio.Event()

    def has_result(self, name: str) -> bool:
        """Whether the next step of this name finished in an earlier run."""
        name = inside_once.get() + name
        return self._last_finished[name] > self._counts[name]

    def next_use(self, name: str) -> str:
        """What the next step of this name is logged as.

        It passes over a try that failed in an earlier run, if the framework then tried again.
        """
        whole = inside_once.get() + name
        while (use := f"{whole}#{self._counts[whole] + 1}") not in self.finished:
            if not self.has_result(name):
                break
            self._counts[whole] += 1
            self._turn.operations.pass_over_step(name)
        return use

    async def run(
        self, name: str, call: Callable[[], Awaitable[Any]], step: "Step | None" = None
    ) -> Any:
        step = step or self._meter.step()

        async def whole() -> Any:
            with step.entered():
                result = await call()
            # A framework may turn a delegate's stop into text, which is no result to log.
            if step.why_stopped:
                raise self._turn.why_stopped or step.why_stopped
            return result

        self.next_use(name)
        self._counts[inside_once.get() + name] += 1
        once = self._turn.session.once_in_order(name, lambda: whole())
        return await in_task(self._meter.stopping(once))

    async def mark(self, name: str) -> None:
        """A step that does nothing, for a later run to find among those `finished`."""
        await self.run(name, lambda: asyncio.sleep(0))

    @asynccontextmanager
    async def beside_other_tools(self) -> AsyncIterator[None]:
        """A tool that has to wait holds that back until the others have finished.

        The framework would cancel them otherwise, and they would be run again with the turn.
        """
        self._tools_running += 1
        self._no_tool_runs.clear()
        must_wait = False
        try:
            yield
        except (Halted, RetryLater):
            must_wait = True
            raise
        finally:
            self._tools_running -= 1
            if not self._tools_running:
                self._no_tool_runs.set()
            if must_wait:
                await self._no_tool_runs.wait()
