"""Where only a what-if's budgets would halt a running handler."""

from callboard.actors import events as ev
from callboard.actors.messages import CALLBOARD, OPERATOR, Letter
from callboard.actors.raised_budgets import budget_in
from callboard.actors.view import BoardView

from .event_queries import Events


class TighterBudgets:
    """A `check()` that passed is not logged. Under a budget that the record had, it passes too."""

    def __init__(self, view: BoardView) -> None:
        self._view = view
        self._recorded = view.config

    def note(self, recorded: Events) -> None:
        for event in recorded:
            if isinstance(event, ev.Configured):
                self._recorded = event.config

    def halts(self, alias: str, letter: Letter, now: float) -> bool:
        if letter.forced or alias == OPERATOR:
            return False
        return any(
            budget_in(self._view.config, owner) != budget_in(self._recorded, owner)
            and self._is_spent(owner, now)
            for owner in (alias, CALLBOARD)
        )

    def _is_spent(self, owner: str, now: float) -> bool:
        """Spent turns halt nobody: they are paid before the handler runs."""
        if (found := self._view.budget(None if owner == CALLBOARD else owner, now)) is None:
            return False
        budget, used = found
        pairs = ((budget.tokens, used.tokens), (budget.cost, used.cost))
        return any(most is not None and (spent or 0) >= most for most, spent in pairs)
