"""Handlers that run an agent program: Claude Code, Codex, or any that speaks ACP.

    board.join("api", on_message=ClaudeCode(allow=["Edit"]))

Making one needs the `agents` extra.
"""

from .driver import ProgramCrashed, ProgramUnavailable, TurnFailed
from .handlers import Acp, ClaudeCode, Codex

__all__ = ["Acp", "ClaudeCode", "Codex", "ProgramCrashed", "ProgramUnavailable", "TurnFailed"]
