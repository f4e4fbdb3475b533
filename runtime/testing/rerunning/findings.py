"""Collects the differences, notes and sends of a rerun."""

from callboard.actors.messages import Message
from callboard.api.virtual_board import HandlerError

from .call import RerunCall
from .recording import Action
from .result import Difference, described


class Findings:
    def __init__(self) -> None:
        self.differences: list[Difference] = []
        self.notes: dict[str, None] = {}
        self.sends: dict[str, Message] = {}
        self.calls = 0
        self._differing: set[str] = set()  # jobs, and threads of no job

    def note(self, text: str) -> None:
        self.notes[text] = None

    def add(self, run: RerunCall, recorded: Action | None, actual: Action | None) -> None:
        (alias, id), message = run.mail, run.message
        self._differing.add(message.job or message.thread)
        error = run.error if actual and actual.kind == "fail" else None
        self.differences.append(
            Difference(
                alias=alias,
                id=id,
                job=message.job,
                recorded=described(recorded, actual),
                actual=described(actual, recorded),
                traceback=str(HandlerError(alias, id, error)).partition("\n")[2] if error else None,
            )
        )
        run.signal.fire()

    def has_left_the_record(self, run: RerunCall) -> bool:
        return (run.message.job or run.message.thread) in self._differing
