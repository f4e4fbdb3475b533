"""An agent program's process, and the end of its error output."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from callboard.core.base.hiding import OutputTail, Secrets

from .driver import ProgramCrashed, ProgramUnavailable
from .watchdog import Watchdog

_MOST_LINE_BYTES = 64 * 1024 * 1024
_KEPT_ERROR_CHARACTERS = 2000
_EXIT_SECONDS = 2


class _Streams(asyncio.subprocess.SubprocessStreamProtocol):
    """asyncio's own `wait` does not return while a child of the process holds its pipes."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(_MOST_LINE_BYTES, loop)
        self.exited: asyncio.Future[None] = loop.create_future()
        self.closed: asyncio.Future[None] = loop.create_future()

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed.done():  # asyncio may call this twice
            self.closed.set_result(None)


class Process:
    """However the program ends, all that it started is ended too, and then `stdout` ends."""

    def __init__(
        self,
        name: str,
        transport: asyncio.SubprocessTransport,
        streams: _Streams,
        watchdog: Watchdog,
        secrets: Secrets,
    ) -> None:
        assert streams.stdin
        assert streams.stdout
        self.stdin, self.stdout = streams.stdin, streams.stdout
        self.pid = transport.get_pid()
        self._name, self._transport, self._streams = name, transport, streams
        self._errors = OutputTail(secrets, _KEPT_ERROR_CHARACTERS)
        self._overdue: asyncio.Future[None] = asyncio.Future()
        watchdog.watch(self.pid)
        self._reading_errors = asyncio.create_task(self._read_errors())
        self._cleaning_up = asyncio.create_task(self._clean_up(watchdog))

    @classmethod
    async def start(
        cls, command: Sequence[str], env: Mapping[str, str], cwd: Path, secrets: Secrets
    ) -> Self:
        watchdog = Watchdog()
        try:
            # In a session of its own, so that a terminal's Ctrl-C reaches only callboard.
            transport, streams = await asyncio.get_running_loop().subprocess_exec(
                _Streams,
                *command,
                env={**env, watchdog.variable: "1"},
                cwd=cwd,
                start_new_session=True,
            )
        except BaseException as error:
            await watchdog.end_processes()
            if isinstance(error, OSError | ValueError):
                why = getattr(error, "strerror", error)
                raise ProgramUnavailable(f"cannot run {command[0]} in {cwd}: {why}") from None
            raise
        return cls(Path(command[0]).name, transport, streams, watchdog, secrets)

    async def wait(self) -> int:
        await asyncio.shield(self._cleaning_up)
        status = self._transport.get_returncode()
        assert status is not None
        return status

    async def crash(self) -> ProgramCrashed:
        """Stop it, and give the error to raise, with the end of its error output."""
        await self.stop()
        output = " ".join(self._errors.text().split())[-350:]
        ended = f"{self._name} ended with status {self._transport.get_returncode()}"
        return ProgramCrashed(f"{ended}: {output}" if output else ended)

    async def stop(self) -> None:
        """The end of its input lets it save its conversation first."""
        self.stdin.close()
        try:
            await asyncio.wait([self._streams.exited], timeout=_EXIT_SECONDS)
        finally:
            if not self._overdue.done():
                self._overdue.set_result(None)
        await self.wait()

    async def _clean_up(self, watchdog: Watchdog) -> None:
        try:
            ends = [self._streams.exited, self._overdue]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await watchdog.end_processes()
            await asyncio.wait([self._streams.closed], timeout=_EXIT_SECONDS)
            self._transport.close()
        await asyncio.wait([self._streams.exited, self._reading_errors])

    async def _read_errors(self) -> None:
        assert self._streams.stderr
        while chunk := await self._streams.stderr.read(65536):
            self._errors.add(chunk)
