"""Claude Code's stream-json protocol: frames and control requests, in both directions.

claude-agent-sdk speaks it too, but cannot ask for the cost in mid-turn, withdraw queued input,
or tell whether the model took that input.
"""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from ..driver import ProgramCrashed
from ..process import Process

Frame = dict[str, Any]


class RequestRefused(ProgramCrashed):
    """Claude Code answered a control request with an error."""


class Connection:
    """`answer` gives the response to one of Claude Code's control requests."""

    def __init__(self, process: Process, answer: Callable[[Frame], Awaitable[Frame]]) -> None:
        self._process, self._answer = process, answer
        self._numbers = itertools.count(1)
        self._responses: dict[str, asyncio.Future[Frame]] = {}
        self._answering: dict[str, asyncio.Task[None]] = {}
        self._ended: str | None = None

    def send(self, frame: Frame) -> None:
        if not self._process.stdin.is_closing():
            self._process.stdin.write(json.dumps(frame).encode() + b"\n")

    def notify(self, subtype: str, **fields: Any) -> str:
        """Send a control request without waiting for its response."""
        id = str(next(self._numbers))
        request = {"subtype": subtype, **fields}
        self.send({"type": "control_request", "request_id": id, "request": request})
        return id

    async def request(self, subtype: str, **fields: Any) -> Frame:
        if self._ended:
            raise ProgramCrashed(self._ended)
        id = self.notify(subtype, **fields)
        self._responses[id] = asyncio.get_running_loop().create_future()
        try:
            response = await self._responses[id]
        finally:
            del self._responses[id]
        if response["subtype"] == "ended":
            raise ProgramCrashed(self._ended)
        if response["subtype"] == "error":
            raise RequestRefused(f"Claude Code refused {subtype}: {response.get('error')}")
        return response.get("response") or {}

    async def frames(self) -> AsyncIterator[Frame]:
        """All but the control frames, until its output ends."""
        async for line in self._process.stdout:
            try:
                frame = json.loads(line)
            except ValueError:
                continue  # a wrapper script's own output, or a line that a kill cut short
            match frame:
                case {"type": "control_response", "response": response}:
                    waiting = self._responses.get(response["request_id"])
                    if waiting and not waiting.done():
                        waiting.set_result(response)
                case {"type": "control_request", "request_id": id, "request": request}:
                    self._answering[id] = asyncio.create_task(self._respond(id, request))
                case {"type": "control_cancel_request", "request_id": id}:
                    if task := self._answering.pop(id, None):
                        task.cancel()
                case {"type": _}:
                    yield frame

    def end(self, reason: str) -> None:
        """Fail our requests, and stop answering Claude Code's."""
        self._ended = reason
        for waiting in self._responses.values():
            if not waiting.done():
                waiting.set_result({"subtype": "ended"})
        for task in self._answering.values():
            task.cancel()

    async def _respond(self, id: str, request: Frame) -> None:
        try:
            response = {"subtype": "success", "response": await self._answer(request)}
        except Exception as error:  # Claude Code would wait for ever without a response.
            response = {"subtype": "error", "error": str(error)}
        finally:
            self._answering.pop(id, None)
        self.send({"type": "control_response", "response": {"request_id": id, **response}})
