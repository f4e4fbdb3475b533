"""Where only a what-if's budgets and prices would halt a running handler."""

from callboard.actors import events as ev
from callboard.actors.messages import CALLBOARD, OPERATOR, Letter
from callboard.actors.raised_budgets import budget_in
from callboard.actors.view import BoardView

from .event_queries import Events


class TighterBudgets:
    """A `check()` that passed is not logged. Under a budget that the record had, it passes too."""

    def __init__(self, view: BoardView) -> None:
        self._view = view
        self.recorded = view.config
        self._unpriced = set(filter(view.pause_detail, view.aliases()))  # paused so in the record

    def note(self, recorded: Events) -> None:
        for event in recorded:
            if isinstance(event, ev.Configured):
                self.recorded = event.config
            elif isinstance(event, ev.OperatorPaused) and event.detail:
                self._unpriced.add(event.alias)
            elif isinstance(event, ev.OperatorResumed):
                self._unpriced.discard(event.alias)

    def halts(self, alias: str, letter: Letter, now: float) -> bool:
        if self._view.pause_detail(alias) and alias not in self._unpriced:
            return True
        if letter.skips_controls or alias == OPERATOR:
            return False
        config = self._view.config
        is_repriced = config.prices != self.recorded.prices
        return any(
            (is_repriced or budget_in(config, owner) != budget_in(self.recorded, owner))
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
