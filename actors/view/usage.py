"""Reading what has been used, and how much of each budget."""

from math import inf

from ..archive.rows import Kind
from ..budgets import BudgetExceeded, BudgetMeters
from ..config import Budget
from ..usage import Counts, Usage, UsageTable
from .base import BaseView


class UsageView(BaseView):
    def usage(self) -> Usage:
        """Its `threads` and `jobs` are those that the state has."""
        return self._router.usage.usage()

    def has_archived_usage(self) -> bool:
        return bool(self._archive_with(Kind.MAIL) or self._archive_with(Kind.JOB))

    def total(self) -> Counts:
        return Counts(**self._router.usage.total.fields())

    def usage_table(self, most: int | None = None) -> UsageTable:
        """A copy, which can go on counting events."""
        return self._router.usage.copy(most)

    def budget(self, alias: str | None, now: float) -> tuple[Budget, Budget] | None:
        """A session's budget, or with no alias the board's, and how much of it is used."""
        budget, spending = self._budget_and_spending(alias)
        return (budget, spending.used(budget, now)) if budget else None

    def account_budget(self, name: str, now: float) -> tuple[Budget, Budget] | None:
        budget = self.config.budget_of_account(name)
        meters = self._router.jobs.accounts.meters(name)
        return (budget, meters.used(budget, now)) if budget else None

    def budget_use_falls_at(self, alias: str | None, now: float) -> float:
        """When less of a rolling budget will be used than now. It is infinite for any other."""
        budget, spending = self._budget_and_spending(alias)
        return spending.falls_at(budget, now) if budget else inf

    def spent_budget(self, alias: str | None, now: float) -> BudgetExceeded | None:
        """A session's budget, or with no alias the board's, if it is spent."""
        budget, spending = self._budget_and_spending(alias)
        return spending.exceeded(budget, now) if budget else None

    def _budget_and_spending(self, alias: str | None) -> tuple[Budget | None, BudgetMeters]:
        if alias is None:
            return self.config.budget, self._router.spending
        session = self._sessions[alias]
        return session.budget, session.spending
