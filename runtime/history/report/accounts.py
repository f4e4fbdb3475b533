"""Each account's spending beside its budget, and choosing jobs by account and conversation."""

from collections.abc import Sequence
from heapq import nsmallest

from attrs import frozen

from callboard.actors.messages import WaitsFor
from callboard.actors.plain_json import Json
from callboard.actors.usage import by_cost_descending

from .size_limits import SizeLimits
from .sources import Source, summed
from .team import budget_parts

FRESH_SECONDS = 60  # how often a live page looks at an account's rolling budget, if nothing happens


@frozen
class JobFilter:
    """An empty name stands for any."""

    account: str = ""
    conversation: str = ""

    def takes(self, account: str | None, conversation: str | None) -> bool:
        return self.account in ("", account) and self.conversation in ("", conversation)


EVERY_JOB = JobFilter()


def accounts(
    sources: Sequence[Source], limits: SizeLimits, now: float | None, only: JobFilter
) -> Json:
    """The chosen one, then those whose jobs wait for their budget, then the costliest."""
    names = {name for source in sources for name in source.usage.accounts}
    suspended = (mail for source in sources for mail in source.view.suspended())
    halted = {mail.account for mail in suspended if mail.waits_for is WaitsFor.BUDGET}

    def rank(name: str) -> tuple[object, ...]:
        cost = by_cost_descending(source.usage.accounts.get(name) for source in sources)
        return name != only.account, name not in halted, cost, name

    return {
        "count": len(names),
        "items": [_account(sources, name, now) for name in nsmallest(limits.accounts, names, rank)],
    }


def has_rolling_use(shown: Json) -> bool:
    parts = (part for account in shown["items"] for part in account["budget"])
    return any(part["per_seconds"] and part["used"] for part in parts)


def _account(sources: Sequence[Source], name: str, now: float | None) -> Json:
    """Each log has a budget of its own, so several have none to show against their sum."""
    view = sources[0].view
    budget = view.account_budget(name, view.at if now is None else now)
    usage = summed(source.usage.accounts.get(name) for source in sources)
    return usage | {"name": name, "budget": budget_parts(budget) if len(sources) == 1 else []}
