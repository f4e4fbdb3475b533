"""The programs that callboard sets up."""

from enum import StrEnum


class Program(StrEnum):
    """Each value is the program's command."""

    CLAUDE = "claude"
    CODEX = "codex"
