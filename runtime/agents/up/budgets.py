"""Which of the board's and the agents' budgets are spent, and whether they stall a job."""

from collections.abc import Collection, Mapping
from math import ceil, inf

from attrs import frozen

from callboard.actors.config import Budget
from callboard.actors.outcomes import Activity
from callboard.actors.usage import Counts, JobStatus
from callboard.actors.view import BoardView

Owners = tuple[str | None, ...]  # aliases, and `None` for the board


@frozen
class Spent:
    owner: str | None
    allowance: str
    until: float

    @property
    def name(self) -> str:
        """As a refusal names it."""
        return "the board's budget" if self.owner is None else f"sessions.{self.owner}.budget"

    @property
    def frees(self) -> bool:
        return self.until < inf

    def describe(self, now: float) -> str:
        waiting = f": waiting {ceil(self.until - now)} s for it to free" if self.frees else ""
        return f"{self.name} ({self.allowance}) is spent{waiting}"


def last_to_free(view: BoardView, owners: Owners, now: float) -> Spent | None:
    return max(spent_budgets(view, owners, now), key=lambda spent: spent.until, default=None)


def spent_budgets(view: BoardView, owners: Owners, now: float) -> list[Spent]:
    known = (owner for owner in owners if owner is None or view.session(owner))
    found = ((owner, view.spent_budget(owner, now)) for owner in known)
    return [Spent(owner, over.allowance, over.until) for owner, over in found if over]


def named_in(view: BoardView, refusal: str, now: float) -> Owners:
    """The owners of the spent budgets that a refusal's detail names. A job's is not one."""
    spent = spent_budgets(view, (None, *view.aliases(local=True)), now)
    return tuple(each.owner for each in spent if f"{each.name} (" in refusal)


def stall_of(
    view: BoardView,
    job: JobStatus,
    refused: Mapping[str, Owners],
    skipped_jobs: Collection[str],
    now: float,
) -> Spent | None:
    """If budgets are all that the job waits for, the one that frees first.

    `refused` has, by message, the budgets for which its handler's ask was refused.
    """
    stalls: list[Spent] = []
    for alias in job.waiting_on:
        peer = view.peer(alias)
        if peer is None or view.is_paused(alias):
            return None
        own = last_to_free(view, (None, alias), now)
        found = [own]
        for mail in view.mail(alias):
            if mail.message.job in skipped_jobs:
                continue
            if spent := last_to_free(view, refused.get(mail.message.id, ()), now):
                found.append(spent)
            elif peer.activity is not Activity.WAITING and (
                mail.in_handler or (mail.readable and mail.letter.wakes)
            ):
                return None
        if not any(found):
            return None
        stalls += filter(None, found[1:] or found)
    return min(stalls, key=lambda spent: spent.until, default=None)


def spent_part(budget: Budget | None, used: Counts | Budget) -> str | None:
    """The first of `cost`, `tokens` and `turns` that has nothing left."""
    limits = ((part, getattr(budget, part, None)) for part in ("cost", "tokens", "turns"))
    return next((p for p, most in limits if most is not None and getattr(used, p) >= most), None)
