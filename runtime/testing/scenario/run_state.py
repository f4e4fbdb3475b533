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
        self.executing: str | None = None  # the session of the `execute` step that is under way
        board.engine.on_record.append(self.observe)

    def observe(self, record: Record) -> None:
        # An `execute` step writes a line of its own, with more in it.
        told = ("execution", self.executing)
        self.entries.extend(line for line in lines_of(record) if (line.kind, line.alias) != told)
        for event in record.events:
            if isinstance(event, ev.Verdict) and event.status in IN_MAILBOX:
                self.heard[event.alias].append(event.message)
            elif isinstance(event, ev.ScheduleRan) and event.job:
                self.labels[event.name] = event.job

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
        """Unacknowledged mail, paused mail too, and then suspended. Looking is not reading."""
        ids = (each.id for each in self.view.suspended() if each.alias == alias)
        suspended = filter(None, (self.view.find_mail(alias, id) for id in ids))
        return [mail.letter.message for mail in (*self.view.mail(alias), *suspended)]
