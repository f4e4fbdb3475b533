"""One run's live parts: the runtime, its sessions, and what has been said so far."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.errors import NotFound
from callboard.actors.messages import CALLBOARD, OPERATOR, Message
from callboard.actors.outcomes import IN_MAILBOX
from callboard.api.session import AsyncSession, operations_of
from callboard.core.engine.effects import Operation
from callboard.core.operations.board import RuntimeOperations
from callboard.core.operations.session import SessionOperations
from callboard.history.describe import LogLine, lines_of

ActualValues: TypeAlias = dict[str, Any]  # what a step found, for its expectations to look at
Action: TypeAlias = Callable[["RunState"], Operation[ActualValues | None]]


class RunState:
    def __init__(self, board: RuntimeOperations[AsyncSession]) -> None:
        self.board = board
        self.view = board.engine.view
        self.sessions = {OPERATOR: operations_of(board.operator)}
        self.labels: dict[str, str] = {}
        self.heard: defaultdict[str, list[Message]] = defaultdict(list)
        self.entries: list[LogLine] = []
        self.with_real_handler: set[str] = set()
        board.engine.on_record.append(self.observe)

    def observe(self, record: Record) -> None:
        # An `execute` step writes a line of its own, with more in it.
        self.entries.extend(line for line in lines_of(record) if line.kind != "execution")
        for event in record.events:
            if isinstance(event, ev.Verdict) and event.status in IN_MAILBOX:
                self.heard[event.alias].append(event.message)

    def note(self, kind: str, text: str, alias: str = CALLBOARD) -> None:
        """A transcript line for something that leaves no record."""
        at = self.board.engine.timers.clock()
        self.entries.append(
            LogLine(n=None, at=at, kind=kind, alias=alias, aliases=(alias,), text=text)
        )

    def session(self, alias: str) -> SessionOperations:
        if alias not in self.sessions:
            raise NotFound(f"{alias} has no session: its join failed")
        return self.sessions[alias]

    def waiting(self, alias: str) -> list[Message]:
        """Unacknowledged mail, paused mail too. Looking does not count as reading."""
        return [mail.letter.message for mail in self.view.mail(alias)]
