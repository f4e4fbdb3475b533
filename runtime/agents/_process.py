"""An agent program's process, and the end of its error output."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from ._driver import ProgramCrashed, ProgramUnavailable

_MOST_LINE_BYTES = 64 * 1024 * 1024
_KEPT_ERROR_BYTES = 2000
_EXIT_SECONDS = 2


class Process:
    def __init__(self, name: str, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self.stdin, self.stdout = process.stdin, process.stdout
        self._name, self._process = name, process
        self._errors = b""
        self._reading_errors = asyncio.create_task(self._read_errors())

    @classmethod
    async def start(cls, command: Sequence[str], env: Mapping[str, str], cwd: Path) -> Self:
        pipe = asyncio.subprocess.PIPE
        try:
            # In a session of its own, so that a terminal's Ctrl-C reaches only callboard.
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=env,
                cwd=cwd,
                limit=_MOST_LINE_BYTES,
                start_new_session=True,
            )
        except OSError as error:
            raise ProgramUnavailable(f"cannot run {command[0]} in {cwd}: {error}") from None
        return cls(Path(command[0]).name, process)

    async def wait(self) -> int:
        return await self._process.wait()

    async def crash(self) -> ProgramCrashed:
        """Stop it, and give the error to raise, with the end of its error output."""
        await self.stop()
        output = " ".join(self._errors.decode(errors="replace").split())[-350:]
        ended = f"{self._name} ended with status {self._process.returncode}"
        return ProgramCrashed(f"{ended}: {output}" if output else ended)

    async def stop(self) -> None:
        """The end of its input lets it save its conversation first."""
        self.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()
        await asyncio.wait([self._reading_errors], timeout=_EXIT_SECONDS)

    async def _read_errors(self) -> None:
        assert self._process.stderr
        while chunk := await self._process.stderr.read(65536):
            self._errors = (self._errors + chunk)[-_KEPT_ERROR_BYTES:]
