"""A model with no price would spend nothing, so a cost budget could never stop it.

Where such a budget is all that bounds a call, the work stops instead: a job fails, and outside a
job the session is paused. A budget of tokens, at any level, lets it go on.

A model that reports no usage spends no tokens either, so both kinds of budget stop it. Its charge
is `unpriced`, and has no tokens.
"""

from .. import events as ev
from ..jobs import JobState
from ..messages import Reason
from ..outcomes import Refusal
from ..protocol import GetBudget
from . import jobs
from .context import RouterContext, Routine
from .stranded import move_pool_mail


def stop_unless_bounded(
    context: RouterContext,
    alias: str,
    job: str | None,
    account: str | None,
    model: str,
    *,
    has_usage: bool = True,
) -> Routine[Refusal | None]:
    """`model` is the name that `prices` would need. The result is why the work was stopped."""
    state = context.state
    if state.jobs.stopped(job) or not context.is_local(alias):
        return None
    lineage = list(state.jobs.lineage(job))
    own = yield alias, GetBudget()
    shared = state.config.budget, state.config.budget_of_account(account) if account else None
    budgets = list(filter(None, (own, *shared, *(j.terms.budget for j in lineage))))
    counts_cost = any(each.cost is not None for each in budgets)
    counts_tokens = any(each.tokens is not None for each in budgets)
    if has_usage and counts_cost and not counts_tokens:
        detail = (
            f"The model {model!r} of {alias} has no known price, so a cost budget cannot stop it. "
            "Add it to `prices` in the config, with zeros if it is free, or set a tokens budget."
        )
    elif not has_usage and (counts_cost or counts_tokens):
        detail = (
            f"The model {model!r} of {alias} reported no usage, so no budget of cost or tokens can "
            "stop it. Have its client ask for a stream's usage, as with `stream_usage` or "
            "`include_usage`, or do not stream. If it is free, give it zeros in `prices`."
        )
    else:
        return None
    detail += " Then retry the job." if lineage else f" Then resume {alias}."
    if lineage:
        budgeted = [(j, j.terms.budget) for j in lineage if j.terms.budget]
        capped = [j for j, b in budgeted if b.cost is not None or b.tokens is not None]
        failing = capped[-1] if capped else lineage[0]
        yield from jobs.end(context, failing, JobState.FAILED, Reason.UNPRICED, detail)
    elif alias not in state.operator_paused:
        context.emit(ev.OperatorPaused, alias, detail)
        yield from move_pool_mail(context, alias)
    return Refusal(Reason.UNPRICED, detail)
