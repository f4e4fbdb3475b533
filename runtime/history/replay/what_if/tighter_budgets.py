"""Where only a what-if's budgets would halt a running handler."""

from callboard.actors import events as ev
from callboard.actors.config import Budget, Config
from callboard.actors.messages import OPERATOR, Letter
from callboard.actors.view import BoardView

from .event_queries import Events


class TighterBudgets:
    """A `check()` that passed is not logged. Under a budget that the record had, it passes too."""

    def __init__(self, view: BoardView, config: Config) -> None:
        self._view = view
        self._config = config
        self._recorded = view.config

    def note(self, recorded: Events) -> None:
        for event in recorded:
            if isinstance(event, ev.Configured):
                self._recorded = event.config

    def halts(self, alias: str, letter: Letter, now: float) -> bool:
        if letter.forced or alias == OPERATOR:
            return False
        return any(
            _budget(self._config, owner) != _budget(self._recorded, owner)
            and self._is_spent(owner, now)
            for owner in (alias, None)
        )

    def _is_spent(self, owner: str | None, now: float) -> bool:
        """Spent turns halt nobody: they are paid before the handler runs."""
        if (found := self._view.budget(owner, now)) is None:
            return False
        budget, used = found
        pairs = ((budget.tokens, used.tokens), (budget.cost, used.cost))
        return any(most is not None and (spent or 0) >= most for most, spent in pairs)


def _budget(config: Config, alias: str | None) -> Budget | None:
    owner = config if alias is None else config.sessions.get(alias)
    return owner.budget if owner else None
