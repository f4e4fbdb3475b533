"""Runs a job's `test` command in a sandbox, on the worktree's code and no other."""

import asyncio
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from callboard.core.base.hiding import OutputTail, Secrets

from ..confinement import Confinement
from ..driver import ProgramUnavailable
from ..process import Process
from . import bubblewrap
from .hard_links import copy_shared_files
from .reach import Reach

_KEPT_CHARACTERS = 6000
_STARTS = 3  # a sandbox fails to start if a file that it was to cover has just gone

# The first byte of the output shows that the sandbox started, whatever the status is.
_SHELL = ("/bin/sh", "-c", 'printf +; exec /bin/sh -c "$1" </dev/null 2>&1', "sh")

# How tools say that they never came to the tests. Each must start a line.
_NOT_INSTALLED = re.compile(
    r"^(\S*python[\d.]*: No module named \S+|error: Failed to spawn: .*|Command not found: .*"
    r"|npm (error|ERR!) Missing script: .*|error: no such command: .*"
    r"|error: rustup could not choose .*|make.*: \*\*\* .* Error 127)$",
    re.MULTILINE,
)
_NOT_DOWNLOADED = re.compile(
    r"^(go: |\S+\.go:\d+:\d+: ).*(GOPROXY=off|toolchain not available|/go\b.*: read-only file)"
    r"|^ *(attempting to make an HTTP request, but --offline|As a reminder, you're using offline)"
    r"|^note: offline mode \(via|^npm (error|ERR!) code ENOTCACHED"
    r"|^ *hint: Packages were unavailable because the network was disabled",
    re.MULTILINE,
)


@frozen
class Outcome:
    status: int | None  # None if it did not start, or ran out of time
    output: str  # its end, without secrets
    cannot_run: str | None = None  # why this says nothing about the code, with the fix

    @property
    def passed(self) -> bool:
        return self.status == 0


class _NotStarted(Exception):
    pass


def why_no_sandbox() -> str | None:
    """Why no sandbox can run on this machine, and how to get one. Blocks for a moment."""
    if sys.platform == "linux":
        return bubblewrap.why_unavailable()
    return f"callboard has no sandbox for {sys.platform}: run it on Linux, or in a Linux container"


async def run_in_sandbox(
    command: str,
    *,
    folder: Path,
    confinement: Confinement,
    checkout: Path,
    git_dir: Path,
    env: Mapping[str, str],
    secrets: Secrets,
    timeout: float | None = None,
) -> Outcome:
    """Run a shell command in `folder`, which is in `confinement.worktree`.

    `checkout` is the top of the user's checkout, and `git_dir` the git folder that its worktrees
    share. All that the command starts is ended with it, or with callboard, or on cancelling.
    """
    if why := await asyncio.to_thread(why_no_sandbox):
        return Outcome(None, "", why)
    assert confinement.worktree
    try:
        await asyncio.to_thread(copy_shared_files, confinement.worktree)
    except OSError as error:
        return Outcome(None, "", f"the sandbox did not start: {error}")
    for _ in range(_STARTS):
        reach = await asyncio.to_thread(Reach.of, folder, confinement, checkout, git_dir, env)
        wrapper, inner_env = await asyncio.to_thread(bubblewrap.prepare, reach)
        try:
            return await _run(wrapper, command, folder, inner_env, secrets, timeout)
        except _NotStarted as error:
            why = f"the sandbox did not start: {error}"
    return Outcome(None, "", why)


async def run_outside_sandbox(
    command: str,
    *,
    folder: Path,
    env: Mapping[str, str],
    secrets: Secrets,
    timeout: float | None = None,
) -> Outcome:
    """The same with nothing confined, for a command that the user wrote or approved.

    Afterwards `folder` shares no file with a cache, since an agent may write there next.
    """
    try:
        outcome = await _run((), command, folder, env, secrets, timeout)
        await asyncio.to_thread(copy_shared_files, folder)
    except (_NotStarted, OSError) as error:
        return Outcome(None, "", str(error))
    return outcome


async def _run(
    wrapper: Sequence[str],
    command: str,
    folder: Path,
    env: Mapping[str, str],
    secrets: Secrets,
    timeout: float | None,
) -> Outcome:
    try:
        process = await Process.start([*wrapper, *_SHELL, command], env, folder, secrets)
    except ProgramUnavailable as error:
        raise _NotStarted(error) from None
    tail = OutputTail(secrets, _KEPT_CHARACTERS)
    try:
        async with asyncio.timeout(timeout):
            if not await process.stdout.read(1):
                raise _NotStarted(await process.crash())
            while chunk := await process.stdout.read(65536):
                tail.add(chunk)
            status = await process.wait()
    except (TimeoutError, asyncio.CancelledError) as error:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.stop()
        if isinstance(error, asyncio.CancelledError):
            raise
        return Outcome(None, f"{tail.text()}\n(stopped after {timeout:g} seconds)".lstrip())
    output = tail.text()
    return Outcome(status, output, _why_it_cannot_run(status, output) if status else None)


def _why_it_cannot_run(status: int, output: str) -> str | None:
    # Only the last lines, since a failing test may quote anything.
    end = "\n".join(output.splitlines()[-8:])
    if status == 126:
        return "its program is not executable: commit it with `chmod +x`, or name its interpreter"
    if status == 127 or _NOT_INSTALLED.search(end):
        return (
            "something that it runs is not installed. A worktree has only the committed files, "
            "and not your checkout's .venv or node_modules: install it in `workspace.setup`, "
            "or correct the command"
        )
    if _NOT_DOWNLOADED.search(end):
        return "it needs a download, and tests have no network: fetch that in `workspace.setup`"
    return None
