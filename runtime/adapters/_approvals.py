"""Puts the tool calls that a framework holds back for approval to the operator.

No state of the framework's is stored. While a call has no answer, the turn ends. It is run again
from its steps, the framework holds the same call back, and this time the answer is there.
"""

from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING

from attrs import evolve

from callboard.actors.errors import BadArgument
from callboard.core.operations.approvals import ToolRequest, ask_approvals
from callboard.models.loops import in_task
from callboard.models.turn import Turn

from ._steps import Steps
from ._tool_notes import ToolOutcome, note_call

if TYPE_CHECKING:
    from ._meter import Meter


def step_of(id: str) -> str:
    """The name of a tool call's step."""
    return f"tool {id[-64:]}"


def delegates_approval(tool: str) -> BadArgument:
    """A delegate's calls are no steps, so after the wait it would ask for another call."""
    return BadArgument(
        f"an agent inside the tool {tool} needs an approval, and cannot wait for one: ask for "
        f"approval of {tool} itself, or join that agent to the board"
    )


class Approvals:
    """Those of the calls in one response, whose step is `use`. Some models repeat their ids."""

    def __init__(self, turn: Turn, steps: Steps, meter: "Meter", use: str) -> None:
        self._turn, self._steps, self._meter, self._use = turn, steps, meter, use
        self._refusals: dict[str, str | None] = {}  # by id, of those that have an answer

    async def ask(self, requests: Sequence[ToolRequest]) -> list[str | None]:
        """For each, `None` if it may run, or else why not. Raises `Halted` while any is open."""
        new = [each for each in requests if each.id not in self._refusals]
        for each in new:
            await self._steps.mark(self._name(each.id, "asked"))
        asked = [evolve(each, id=self._name(each.id, self._try(each.id))) for each in new]
        refusals = await in_task(self._meter.stopping(ask_approvals(self._turn.session, asked)))
        self._refusals |= zip((each.id for each in new), refusals, strict=True)
        for each, refusal in zip(new, refusals, strict=True):
            if refusal:
                await self._note_refusal(each, refusal)
        return [self._refusals[each.id] for each in requests]

    async def _note_refusal(self, request: ToolRequest, refusal: str) -> None:
        async def noted() -> None:
            note_call(self._turn, request, ToolOutcome(refusal, failed=True))

        await self._steps.run(self._name(request.id, "refused"), noted)

    async def refusal_of(self, request: ToolRequest) -> str | None:
        """For a call that is about to run. An answer holds even if the framework no longer asks."""
        was_asked = f"{self._name(request.id, 'asked')}#1" in self._steps.finished
        return (await self.ask([request]))[0] if was_asked else None

    def was_given(self, id: str) -> bool:
        return self._refusals.get(id, "") is None

    async def note_failure(self, id: str) -> None:
        """One yes allows one run, so a retry of the turn asks again."""
        if self.was_given(id):
            await self._steps.mark(self._name(id, f"failed {self._failures(id)}"))

    def _try(self, id: str) -> str:
        """The framework's own second try may have succeeded, and then the last yes stands."""
        failures = self._failures(id)
        return str(failures - (failures and self._steps.has_result(step_of(id))))

    def _failures(self, id: str) -> int:
        finished = self._steps.finished
        return next(n for n in count() if f"{self._name(id, f'failed {n}')}#1" not in finished)

    def _name(self, id: str, what: str) -> str:
        return f"{self._use}/{step_of(id)} {what}"
