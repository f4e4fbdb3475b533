"""The operator's settings, already validated. `None` lifts a limit.

Logs store these classes by field name, so a field is never renamed and a new one has a default.
"""

from typing import Any

from attrs import evolve, field, frozen

from .card import Inbound
from .oracle.catalog import Catalog

# The limits that a recipient applies, and so that one session may override.
SESSION_LIMITS = (
    "rate_per_minute",
    "duplicate_seconds",
    "mailbox",
    "notes",
    "held",
    "held_seconds",
)


@frozen(kw_only=True)
class Limits:
    fanout: int | None = 8
    hops: int | None = 32
    thread_turns: int | None = 256
    rate_per_minute: int | None = 60
    duplicate_seconds: float | None = 30.0
    mailbox: int | None = 1000
    notes: int | None = 100
    held: int | None = 100
    held_seconds: float | None = None
    body_bytes: int | None = 262_144
    remember: int | None = 100_000
    dead_letters: int | None = 10_000
    pending: int | None = 10_000
    repeats: int | None = 2
    keep_seconds: float | None = None


@frozen(kw_only=True)
class Budget:
    turns: int | None = None
    tokens: int | None = None
    cost: float | None = None
    per_seconds: float | None = None


@frozen(kw_only=True)
class Price:
    """In US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float | None = None  # these two are otherwise as `input`
    cache_write: float | None = None
    cache_write_1h: float | None = None  # otherwise as `cache_write`

    def rates(self) -> tuple[float, ...]:
        """With the defaults filled in, in the order of a model call's `TOKEN_KINDS`."""
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        write_1h = write if self.cache_write_1h is None else self.cache_write_1h
        return self.input, read, write, write_1h, self.output


@frozen(kw_only=True)
class Group:
    topology: str = "mesh"
    lead: str | None = None
    reports_to: dict[str, str] = field(factory=dict)
    order: tuple[str, ...] = ()
    edges: dict[str, tuple[str, ...]] = field(factory=dict)
    fanout: int | None = None
    own_fanout: bool = False  # tells `fanout: null` from no `fanout` key
    members: tuple[str, ...] | None = None
    open: bool = True


@frozen(kw_only=True)
class SessionConfig:
    inbound: Inbound | None = None
    budget: Budget | None = None
    limits: dict[str, Any] = field(factory=dict)  # overrides, among SESSION_LIMITS


@frozen(kw_only=True)
class Workspace:
    """How a job's worktrees are prepared and tested. The commands are a shell's."""

    folder: str  # of the user's checkout; the commands run in each worktree's copy of it
    setup: str | None = None
    copy: tuple[str, ...] = ()
    test: str | None = None


@frozen(kw_only=True)
class Account:
    budget: Budget | None = None


@frozen(kw_only=True)
class Schedule:
    """When to start a job, and the arguments of that `start`."""

    cron: str
    timezone: str = "UTC"
    to: str
    body: str
    data: Any = None
    budget: Budget | None = None
    deadline: float | None = None
    account: str | None = None
    conversation: str | None = None


@frozen(kw_only=True)
class Config:
    limits: Limits = Limits()
    default_topology: str | None = "mesh"
    budget: Budget | None = None
    groups: dict[str, Group] = field(factory=dict)
    sessions: dict[str, SessionConfig] = field(factory=dict)
    catalog: Catalog | None = None
    job_budget: Budget | None = None  # for a job that is started with none, outside any job
    prices: dict[str, Price] = field(factory=dict)  # by model, in lower case
    raised_from: dict[str, Budget | None] = field(factory=dict)  # see `raised_budgets.py`
    workspace: Workspace | None = None
    accounts: dict[str, Account] = field(factory=dict)  # `*` stands for each of the others
    schedules: dict[str, Schedule] = field(factory=dict)

    def budget_of_account(self, name: str) -> Budget | None:
        account = self.accounts.get(name) or self.accounts.get("*")
        return account.budget if account else None

    def group(self, name: str) -> Group | None:
        """A group's settings, or `None` if no such group may exist."""
        if name in self.groups or self.default_topology is None:
            return self.groups.get(name)
        return Group(topology=self.default_topology)

    def fanout_of(self, group: Group) -> int | None:
        return group.fanout if group.own_fanout else self.limits.fanout

    def limits_of(self, alias: str) -> Limits:
        session = self.sessions.get(alias)
        return evolve(self.limits, **session.limits) if session else self.limits
