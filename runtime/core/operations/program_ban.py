"""Keeps agent programs from starting in a rerun, where they would edit files and spend money.

A program's handler may be wrapped in any function, so a rerun cannot tell one by looking. The
handler itself looks for a ban each time that it is called.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from callboard.actors.errors import BadArgument


class ProgramBan:
    """It remembers a refusal, since the code that got it may catch it and go on."""

    def __init__(self, who: str, way_out: str) -> None:
        self._who, self._way_out = who, way_out
        self._refused: str | None = None

    def refuse(self, program: str) -> None:
        self._refused = program
        self.raise_if_refused()

    def raise_if_refused(self) -> None:
        if self._refused:
            raise BadArgument(
                f"{self._who} would run {self._refused}, but a rerun starts no program, since it "
                f"could edit files and spend money: {self._way_out}"
            ) from None

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """For this block. A refusal is raised at its end, in place of any error that it led to."""
        token = current_ban.set(self)
        try:
            yield
        finally:
            current_ban.reset(token)
            self.raise_if_refused()


current_ban: ContextVar[ProgramBan | None] = ContextVar("callboard_program_ban", default=None)
