"""An ACP agent's tokens, which come with each prompt's reply, and its running total of cost."""

import re

from acp.schema import Cost, Usage
from attrs import evolve

from callboard.actors.model_call import ModelCall
from callboard.models.usage import read_usage

from ..driver import Listener

# These stand for whichever model the agent picks, so they say nothing of a price.
_NO_MODEL = re.compile(r"(auto|default|best|haiku|sonnet|opus|opusplan)(\[\w+\])?", re.I)


class UsageMeter:
    """Each prompt is charged either by the agent's cost or by its tokens, and never by both."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.model: str | None = None
        # Unknown in a resumed conversation, where some agents go on counting and some start again.
        self.total: float | None = None
        self._counting = False
        self._counted = False

    def report_model(self) -> None:
        """A model needs a price, unless the agent has shown that it reports its own cost."""
        needs_price = not self.total and not _NO_MODEL.fullmatch(self.model or "")
        self._listener.model_chosen(None, self.model if needs_price else None)

    def begin_prompt(self) -> None:
        self._counting, self._counted = self.total is not None, False

    async def add_cost(self, cost: Cost) -> None:
        if cost.currency != "USD":
            return
        before, self.total = self.total or 0, cost.amount
        if not self._counting or cost.amount in (before, 0):
            return
        self._counted = True
        added = cost.amount - before if cost.amount > before else cost.amount
        await self._listener.used(ModelCall(model=self.model), cost=added)

    async def end_prompt(self, usage: Usage | None) -> None:
        if usage is None:
            if not self._counted:
                await self._listener.used(ModelCall(model=self.model, uncounted=1))
            return
        self._counting = self._counted
        call = read_usage(usage.model_dump(), model=self.model)
        # Only the total is required. Most of an agent's tokens are input.
        call = evolve(call, input=call.input + call.unsplit, unsplit=0)
        await self._listener.used(call, cost=0.0 if self._counted else None)
