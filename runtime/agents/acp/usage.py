"""An ACP agent's tokens, which come with each prompt's reply, and its running total of cost."""

from acp.schema import Cost, Usage

from ..driver import ModelUsage


class UsageMeter:
    """Each prompt is charged either by the agent's cost or by its tokens, and never by both."""

    def __init__(self) -> None:
        self.model: str | None = None
        # Unknown in a resumed conversation, where some agents go on counting and some start again.
        self.total: float | None = None
        self._counting = False
        self._counted = False

    def begin_prompt(self) -> None:
        self._counting, self._counted = self.total is not None, False

    def add_cost(self, cost: Cost) -> ModelUsage | None:
        if cost.currency != "USD":
            return None
        before, self.total = self.total or 0, cost.amount
        if not self._counting or cost.amount in (before, 0):
            return None
        self._counted = True
        added = cost.amount - before if cost.amount > before else cost.amount
        return ModelUsage(model=self.model, cost=added)

    def end_prompt(self, usage: Usage | None) -> ModelUsage | None:
        if usage is None:
            return None
        self._counting = self._counted
        read, write = usage.cached_read_tokens or 0, usage.cached_write_tokens or 0
        input, output = _input_and_output(usage)
        # Agents differ on whether cached and thought tokens are counted apart. The total tells.
        apart = max(0, usage.total_tokens - input - output)
        cached = read + write if apart >= read + write else 0
        return ModelUsage(
            model=self.model,
            input=input + cached,
            output=output + min(apart - cached, usage.thought_tokens or 0),
            cache_read=read,
            cache_write=write,
            cost=0.0 if self._counted else None,
        )


def _input_and_output(usage: Usage) -> tuple[int, int]:
    """Only the total is required. What it leaves is input, unless that is the one reported."""
    input: int | None = usage.input_tokens
    output: int | None = usage.output_tokens
    if input is None:
        output = (usage.thought_tokens or 0) if output is None else output
        return max(0, usage.total_tokens - output), output
    return input, max(0, usage.total_tokens - input) if output is None else output
