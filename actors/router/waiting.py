"""The tables of work that waits: conversations' jobs, accounts' spending, and suspended mail."""

from bisect import bisect_left, insort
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
_Place = tuple[int, int, str]  # in a line; it ends with the message's id


@define
class SuspendedMail:
    """Mail that waits for an account's budget is also in a line: see `budget_lines.py`."""

    mail: _Suspensions = Factory(dict)
    leaders: dict[str, str] = Factory(dict)  # each line's, as an id by `key_name(alias, account)`
    # The same mail by account, and then by job. Mail outside any job goes by its own id.
    _by_account: dict[str | None, dict[str, _Suspensions]] = field(
        factory=dict, init=False, eq=False
    )
    # The lines, by account and then by alias, each in the order that its mail was sent.
    halted: dict[str, dict[str, list[_Place]]] = field(factory=dict, init=False, eq=False)
    _led_by: dict[str, str] = field(factory=dict, init=False, eq=False)  # accounts, by leader
    # The lines, by account and alias, that the command in hand may have let move.
    touched: dict[tuple[str, str], None] = field(factory=dict, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        for event in self.mail.values():
            self.add(event)
        for line, id in self.leaders.items():
            alias, _, account = line.partition(" ")
            self._led_by[key_name(alias, id)] = account

    def add(self, event: ev.MailSuspended) -> None:
        name, jobs = key_name(event.alias, event.id), self._by_account.setdefault(event.account, {})
        self.mail[name] = jobs.setdefault(event.job or event.id, {})[name] = event
        if event.waits_for is WaitsFor.BUDGET and event.account:
            line = self.halted.setdefault(event.account, {}).setdefault(event.alias, [])
            insort(line, _place_of(event.id))

    def remove(self, alias: str, id: str) -> ev.MailSuspended | None:
        self.note_taken(alias, id)
        if (event := self.mail.pop(name := key_name(alias, id), None)) is None:
            return None
        jobs = self._by_account[event.account]
        del jobs[event.job or event.id][name]
        if not jobs[event.job or event.id]:
            del jobs[event.job or event.id]
        if not jobs:
            del self._by_account[event.account]
        if event.waits_for is WaitsFor.BUDGET and event.account:
            self._leave_line(event.account, alias, id)
        return event

    def _leave_line(self, account: str, alias: str, id: str) -> None:
        lines = self.halted[account]
        del lines[alias][bisect_left(lines[alias], _place_of(id))]
        if not lines[alias]:
            self._drop_leader(account, alias)
            del lines[alias]
        if not lines:
            del self.halted[account]

    def first_in_line(self, account: str, alias: str) -> str | None:
        line = self.halted.get(account, {}).get(alias)
        return line[0][-1] if line else None

    def would_overtake(self, account: str, alias: str, id: str) -> bool:
        first = self.first_in_line(account, alias)
        return first is not None and _place_of(first) < _place_of(id)

    def has_leader(self, account: str, alias: str) -> bool:
        return key_name(alias, account) in self.leaders

    def behind_leaders(self, alias: str) -> dict[str, str | None]:
        """The first in each of a session's lines, by the id of its leader."""
        lines = ((*line.split(" ", 1), id) for line, id in self.leaders.items())
        return {id: self.first_in_line(account, at) for at, account, id in lines if at == alias}

    def move_on(self, account: str, alias: str) -> None:
        self._drop_leader(account, alias)
        self.touched[account, alias] = None

    def set_leader(self, account: str, alias: str, id: str) -> None:
        self._drop_leader(account, alias)
        self.leaders[key_name(alias, account)], self._led_by[key_name(alias, id)] = id, account

    def note_taken(self, alias: str, id: str) -> None:
        """The message is waiting in its mailbox no longer, so it leads no line."""
        if self._led_by and (account := self._led_by.get(key_name(alias, id))):
            self.move_on(account, alias)

    def _drop_leader(self, account: str, alias: str) -> None:
        if id := self.leaders.pop(key_name(alias, account), None):
            del self._led_by[key_name(alias, id)]

    def touch_lines(self, account: str) -> None:
        self.touched |= {(account, alias): None for alias in self.halted.get(account, ())}

    def reason(self, alias: str, id: str) -> WaitsFor | None:
        event = self.mail.get(key_name(alias, id))
        return event.waits_for if event else None

    def of_job(self, account: str | None, job: str) -> list[ev.MailSuspended]:
        return list(self._by_account.get(account, {}).get(job, {}).values())

    def count_jobs(self, account: str | None) -> int:
        return len(self._by_account.get(account, ()))


def _place_of(id: str) -> _Place:
    return record_of(id), len(id), id
