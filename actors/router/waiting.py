"""The tables of work that waits: conversations' jobs, accounts' spending, and suspended mail."""

from bisect import insort
from collections import OrderedDict
from math import inf

from attrs import Factory, define, evolve, field

from .. import events as ev
from ..budgets import BudgetExceeded, BudgetMeters
from ..config import Config
from ..jobs import Standing
from ..messages import WaitsFor, record_of
from ..usage import trim
from .recent_sends import key_name

_MOST_ACCOUNTS = 1_000_000


@define
class ConversationJobs:
    """Its running top-level jobs, but for those that stand aside."""

    active: dict[str, None] = Factory(dict)
    queued: list[str] = Factory(list)  # oldest first

    def move(self, job: str, old: Standing | None, new: Standing | None) -> None:
        if old is Standing.ACTIVE:
            del self.active[job]
        elif old is Standing.QUEUED:
            self.queued.remove(job)
        if new is Standing.ACTIVE:
            self.active[job] = None
        elif new is Standing.QUEUED:
            insort(self.queued, job, key=record_of)


@define
class Accounts:
    spending: OrderedDict[str, BudgetMeters] = Factory(OrderedDict)  # longest unused first
    config: Config = field(factory=Config, init=False, eq=False)

    def count(self, name: str, at: float, turns: int = 0, tokens: int = 0, cost: float = 0) -> None:
        meters, budget = self.spending.get(name), self.config.budget_of_account(name)
        self.spending[name] = meters = meters or BudgetMeters()
        self.spending.move_to_end(name)
        trim(self.spending, _MOST_ACCOUNTS)
        if turns:
            meters.turns.add(at, turns, budget.per_seconds if budget else None)
        else:
            meters.charge(at, tokens, cost, budget)

    def meters(self, name: str) -> BudgetMeters:
        return self.spending.get(name) or BudgetMeters()

    def exceeded(self, name: str, now: float) -> BudgetExceeded | None:
        budget = self.config.budget_of_account(name)
        return self.meters(name).exceeded(budget, now) if budget else None

    def calls_halted_until(self, name: str) -> float:
        return self.meters(name).paused_until(self.config.budget_of_account(name))

    def mail_halted_until(self, name: str) -> float:
        """Mail pays for its turn as it arrives, so that which spends the last is handled."""
        budget = self.config.budget_of_account(name)
        if budget and budget.turns is not None:
            budget = evolve(budget, turns=budget.turns + 1)
        exceeded = self.meters(name).exceeded(budget, -inf) if budget else None
        return exceeded.until if exceeded else -inf


_Suspensions = dict[str, ev.MailSuspended]  # by `key_name(alias, id)`, oldest first


@define
class SuspendedMail:
    mail: _Suspensions = Factory(dict)
    # The same by account, and then by job. Mail outside any job goes by its own id.
    _by_account: dict[str | None, dict[str, _Suspensions]] = field(
        factory=dict, init=False, eq=False
    )
    # And those that wait for a budget, by account.
    halted: dict[str, _Suspensions] = field(factory=dict, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        for event in self.mail.values():
            self.add(event)

    def add(self, event: ev.MailSuspended) -> None:
        name, jobs = key_name(event.alias, event.id), self._by_account.setdefault(event.account, {})
        self.mail[name] = jobs.setdefault(event.job or event.id, {})[name] = event
        if event.waits_for is WaitsFor.BUDGET and event.account:
            self.halted.setdefault(event.account, {})[name] = event

    def remove(self, alias: str, id: str) -> None:
        if (event := self.mail.pop(name := key_name(alias, id), None)) is None:
            return
        jobs = self._by_account[event.account]
        _remove_from(jobs, event.job or event.id, name)
        if not jobs:
            del self._by_account[event.account]
        if event.waits_for is WaitsFor.BUDGET and event.account:
            _remove_from(self.halted, event.account, name)

    def reason(self, alias: str, id: str) -> WaitsFor | None:
        event = self.mail.get(key_name(alias, id))
        return event.waits_for if event else None

    def of_job(self, account: str | None, job: str) -> list[ev.MailSuspended]:
        return list(self._by_account.get(account, {}).get(job, {}).values())

    def count_jobs(self, account: str | None) -> int:
        return len(self._by_account.get(account, ()))


def _remove_from(index: dict[str, _Suspensions], part: str, name: str) -> None:
    del index[part][name]
    if not index[part]:
        del index[part]
