"""A program's tool calls in the log: one note as each starts, and one with how it ended."""

from collections.abc import Awaitable, Callable
from itertools import count

from callboard.actors.tool_call import ToolCall
from callboard.core.base.hiding import Secrets

from .driver import ToolUse

MOST_LOGGED_CHARACTERS = 2_000  # of a call's summary

Note = Callable[[str, str, ToolCall | None], Awaitable[None]]


class ToolNotes:
    """A call's last note follows the charge for the response that asked for it.

    A program may run a tool while that response is still coming, so the note may have to wait.
    """

    def __init__(self, note: Note, secrets: Callable[[], Secrets]) -> None:
        self._note, self._secrets = note, secrets
        self._open: dict[str, ToolUse] = {}
        self._held: list[tuple[str, ToolCall]] | None = None  # while a response is unpaid
        self._numbers = count(1)

    async def started(self, use: ToolUse) -> str:
        """Returns the id to end it by."""
        id, use = use.id or f"#{next(self._numbers)}", use.without(self._secrets())
        self._open[id] = use
        await self._note("tool_start", _summary(use), None)
        return id

    async def ended(self, id: str, failed: bool | None, result: str | None) -> None:
        if (use := self._open.pop(id, None)) is None:
            return
        arguments = use.summary or None if use.arguments is None else use.arguments
        result = result and self._secrets().hide(result)
        tool = ToolCall.of(use.name, arguments, id=use.id, failed=failed, result=result)
        if self._held is None:
            await self._note("tool", _summary(use), tool)
        else:
            self._held.append((_summary(use), tool))

    def response_began(self) -> None:
        self._held = self._held or []

    async def charged(self) -> None:
        held, self._held = self._held, None
        for summary, tool in held or ():
            await self._note("tool", summary, tool)

    async def end_all(self) -> None:
        """As a turn or the program ends. How an open call ended is not known."""
        await self.charged()
        for id in list(self._open):
            await self.ended(id, None, None)


def _summary(use: ToolUse) -> str:
    return f"{use.name}: {use.summary}"[:MOST_LOGGED_CHARACTERS]
