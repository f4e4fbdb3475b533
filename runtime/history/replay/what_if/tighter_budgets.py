"""Where only a what-if's budgets and prices would halt a running handler."""

from callboard.actors import events as ev
from callboard.actors.config import Budget
from callboard.actors.messages import CALLBOARD, OPERATOR, Letter
from callboard.actors.raised_budgets import ACCOUNT, budget_in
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
        return self.halts_account(letter, now) or any(
            self._differs(owner) and _is_spent(self._view.budget(name, now))
            for owner, name in ((alias, alias), (CALLBOARD, None))
        )

    def halts_account(self, letter: Letter, now: float) -> bool:
        account = letter.message.account
        if not (account and self._differs(ACCOUNT + account)) or letter.skips_controls:
            return False
        return _is_spent(self._view.account_budget(account, now))

    def _differs(self, owner: str) -> bool:
        config, recorded = self._view.config, self.recorded
        is_repriced = config.prices != recorded.prices
        return is_repriced or budget_in(config, owner) != budget_in(recorded, owner)


def _is_spent(budget_and_use: tuple[Budget, Budget] | None) -> bool:
    """Spent turns halt nobody: they are paid before the handler runs."""
    if budget_and_use is None:
        return False
    budget, used = budget_and_use
    pairs = ((budget.tokens, used.tokens), (budget.cost, used.cost))
    return any(most is not None and (spent or 0) >= most for most, spent in pairs)
