"""A model's turn, whoever runs the model: its prompt, its stop, its charges and its final text.

What holds for every model belongs here. An adapter's `FrameworkTurn` adds logged steps and a
history. A run agent's `ProgramTurn` adds the care of a program that keeps its own.
"""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from callboard.actors import commands as cmd
from callboard.actors.messages import Message
from callboard.actors.model_call import ModelCall
from callboard.actors.outcomes import FinalText
from callboard.api.session import Session, operations_of, run_as
from callboard.core.base.logger import logger
from callboard.core.engine.effects import Operation
from callboard.core.operations.agent import query_after_acting
from callboard.core.operations.turn import TurnOperations
from callboard.tools.results import Sizes, ToolResult
from callboard.tools.scoped import call_scoped
from callboard.tools.sight import Sight, look
from callboard.tools.toolset import call_tool

from .final_text import Sends
from .prompts import prompt


class Turn:
    """Make it in the handler's context. What it does belongs to the handler's message and job."""

    def __init__(self, session: Session, message: Message) -> None:
        """Raises `RetryLater` if an earlier turn of the job must end first."""
        self.message = message
        self.session = operations_of(session)
        self.operations = TurnOperations(self.session)
        self.operations.give_way_to_earlier_turn()
        self.sends = Sends()
        self.pins: list[str] = []  # the ids of those that hold as of its prompt
        self.why_stopped: Exception | None = None
        self._public_session = session
        self._unpriced: set[str | None] = set()

    def opening_prompt(
        self,
        mail: Sequence[Message],
        known_pins: Set[str],
        *,
        late_results: Sequence[Sequence[Any]] = (),
        board: Mapping[str, Any] | None = None,
        job: Mapping[str, Any] | None = None,
        rules: str = "",
    ) -> Operation[str]:
        pins = yield from look(self.session, Sight.pins)
        self.pins = [pin.id for pin in pins]
        return prompt(
            self._shown(mail),
            self._reaches(mail),
            late_results=late_results,
            pins=pins,
            known_pins=known_pins,
            board=board,
            job=job,
            rules=rules,
        )

    def steering_prompt(self, mail: Sequence[Message]) -> str:
        return prompt(self._shown(mail), self._reaches(mail), mid_turn=True)

    def _shown(self, mail: Sequence[Message]) -> list[Message]:
        sight = Sight(self.session.engine.view, self.session.alias, self.message.account)
        return query_after_acting(self.session, lambda: [sight.shown(each) for each in mail])

    def _reaches(self, mail: Sequence[Message]) -> dict[str, list[str]]:
        return self.operations.final_text_reaches(mail)

    def stop(self, why: Exception) -> None:
        """The first reason stands, and is what the handler raises."""
        self.why_stopped = self.why_stopped or why

    def raise_if_stopped(self) -> None:
        if self.why_stopped:
            raise self.why_stopped

    def charge_for(
        self, call: ModelCall, *, reported: float | None = None, key: str | None = None
    ) -> cmd.Charge:
        """The charge to this turn's job, even if the call is reported after the turn."""
        from .charging import charge_for  # genai-prices comes with the extras that need it

        alias, config = self.session.alias, self.session.engine.view.config
        charge = charge_for(alias, call, config, reported=reported, cause=self.message.id, key=key)
        if charge.unpriced and call.model not in self._unpriced:
            self._unpriced.add(call.model)
            logger.warning("model_has_no_price", alias=alias, model=call.model)
        return charge

    def run_board_tool(self, name: str, arguments: Mapping[str, Any], sizes: Sizes) -> ToolResult:
        """It blocks, so call it on a thread."""
        return run_as(self._public_session, call_tool(self.session, name, arguments, sizes))

    def run_scoped_tool(self, name: str, arguments: Mapping[str, Any], path: str) -> ToolResult:
        """A tool of the catalog's view at `path`. It blocks too."""
        return run_as(self._public_session, call_scoped(self.session, name, arguments, path))

    def final_text(self, text: str, data: Any = None) -> FinalText:
        return FinalText(text, self.sends.wrote_to, data)
