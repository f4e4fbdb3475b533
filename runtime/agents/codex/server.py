"""A JSON-RPC connection to `codex app-server`.

Codex's own SDK starts the process itself, and reads nothing while an approval is open.
"""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from acp.connection import Connection

from ..driver import ProgramCrashed, Settings
from ..process import Process

Receiver = Callable[[str, Any, bool], Awaitable[Any]]  # method, parameters, is a notification


async def _ignore(method: str, parameters: Any, is_notification: bool) -> None:
    pass


class AppServer:
    home: Path  # its CODEX_HOME, once it is initialized

    def __init__(self, process: Process, receive: Receiver) -> None:
        self._process = process
        self._connection = Connection(receive, process.stdin, process.stdout, listening=False)
        self.reading = asyncio.create_task(self._connection.main_loop())  # ends with its output

    @classmethod
    async def start(cls, settings: Settings, receive: Receiver = _ignore) -> Self:
        command = [*settings.command, "app-server"]
        return cls(
            await Process.start(command, settings.env, settings.cwd, settings.secrets), receive
        )

    async def initialize(self) -> str:
        """Returns its user agent, which has its version."""
        reply = await self.request(
            "initialize",
            clientInfo={"name": "callboard", "version": version("callboard")},
            capabilities={"experimentalApi": True},
        )
        try:
            await self._connection.send_notification("initialized")
        except ConnectionError:
            raise await self.crash() from None
        self.home = Path(reply["codexHome"])
        return str(reply["userAgent"])

    async def request(self, method: str, **parameters: Any) -> Any:
        """Raises `RequestError` if Codex refuses."""
        try:
            return await self._connection.send_request(method, parameters)
        except ConnectionError:
            raise await self.crash() from None

    async def crash(self) -> ProgramCrashed:
        return await self._process.crash()

    async def close(self) -> None:
        await self._process.stop()
        self.reading.cancel()
        await asyncio.gather(self._connection.close(), self.reading, return_exceptions=True)
