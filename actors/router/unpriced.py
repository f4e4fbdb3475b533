"""A model with no price would spend nothing, so a cost budget could never stop it.

Where such a budget is all that bounds a call, the work stops instead: a job fails, and outside a
job the session is paused. A budget of tokens, at any level, lets it go on.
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
    context: RouterContext, alias: str, job: str | None, model: str
) -> Routine[Refusal | None]:
    """`model` is the name that `prices` would need. The result is why the work was stopped."""
    state = context.state
    if state.jobs.stopped(job) or not context.is_local(alias):
        return None
    lineage = list(state.jobs.lineage(job))
    own = yield alias, GetBudget()
    budgets = list(filter(None, (own, state.config.budget, *(j.terms.budget for j in lineage))))
    if all(each.cost is None for each in budgets) or any(b.tokens is not None for b in budgets):
        return None
    detail = (
        f"The model {model!r} of {alias} has no known price, so a cost budget cannot stop it. Add "
        "it to `prices` in the config, with zeros if it is free, or set a tokens budget. Then "
        + ("retry the job." if lineage else f"resume {alias}.")
    )
    if lineage:
        capped = [j for j in lineage if j.terms.budget and j.terms.budget.cost is not None]
        failing = capped[-1] if capped else lineage[0]
        yield from jobs.end(context, failing, JobState.FAILED, Reason.UNPRICED, detail)
    elif alias not in state.operator_paused:
        context.emit(ev.OperatorPaused, alias, detail)
        yield from move_pool_mail(context, alias)
    return Refusal(Reason.UNPRICED, detail)
