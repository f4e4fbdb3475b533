"""The process of the client that runs a hook."""

import os
import re
import subprocess
import sys
from pathlib import PurePath

import psutil

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish"}
_CLAUDE = re.compile(r"(^|/)claude(\.exe)?$|/claude-code[^/]*/|/claude/versions/")


class ClientProcess:
    """The nearest ancestor of this process that is not a shell's `-c`."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self.arguments: list[str] = []
        for parent in self._process.parents():
            self._process, self.arguments = parent, _arguments_of(parent)
            if not _is_shell_command(self.arguments):
                break
        self.pid: int = self._process.pid
        self.started: float = self._process.create_time()

    def is_running(self) -> bool:
        try:
            return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def would_be_held_up(self, event: str | None) -> bool:
        """Whether a waiting hook would block it, as happens outside its terminal interface."""
        words = self.arguments
        if not any(_CLAUDE.search(word) for word in words[:2]):
            return _program_of(words).startswith("codex") and not {"exec", "e"}.isdisjoint(words)
        if any(re.fullmatch(r"--print|-c?pc?", word) for word in words):
            return True
        if any(word.startswith("--input-format") for word in words):
            return event == "SessionStart"  # an editor or an SDK drives it, for many turns
        return not _writes_to_terminal(self.pid)  # then it behaves as with -p


def _writes_to_terminal(pid: int) -> bool:
    if sys.platform == "linux":
        target = os.readlink(f"/proc/{pid}/fd/1")
    else:
        command = ["/usr/sbin/lsof", "-a", "-p", str(pid), "-d", "1", "-Fn"]
        target = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return bool(re.search(r"/dev/(pts/|tty|console)", target))


def _arguments_of(process: psutil.Process) -> list[str]:
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def _program_of(arguments: list[str]) -> str:
    return PurePath(arguments[0]).name if arguments else ""


def _is_shell_command(arguments: list[str]) -> bool:
    flags = arguments[1] if len(arguments) > 1 else ""
    return _program_of(arguments) in _SHELLS and flags in ("-c", "-lc")
