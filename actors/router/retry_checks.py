"""What a retry of a job would put back, and why one is refused."""

from collections.abc import Iterator

from .. import commands as cmd
from .. import events as ev
from ..errors import BadArgument
from ..jobs import JobState, JobTerms
from ..messages import Reason
from ..names import listed
from ..outcomes import Refusal
from .branches import in_use
from .context import RouterContext
from .job_table import RunningJob, StoppedJob, allowance_spent
from .losses import Loss, LossKind
from .state import RouterState


def to_revive(stopped: StoppedJob) -> list[Loss]:
    """The open losses, but for those that a handler will make anew or may have given to another."""
    unhandled = [loss for loss in stopped.losses.values() if loss.kind is LossKind.UNHANDLED]
    run_again = {(loss.recipient, loss.id) for loss in unhandled if not loss.in_outcome}
    run_again |= {(removed.alias, removed.message.id) for removed in stopped.mail}
    return [
        loss
        for loss in stopped.losses.values()
        if loss.is_open and not (loss.told and loss.moved_on and stopped.mail)
        if not (
            loss.in_outcome and loss.letter and (loss.sender, loss.letter.handling) in run_again
        )
    ]


def with_descendants(state: RouterState, stopped: StoppedJob) -> Iterator[StoppedJob]:
    """The job, and the stopped jobs below it that its retry may come to."""
    children: dict[str | None, list[StoppedJob]] = {}
    for each in (*state.jobs.retryable.values(), *state.jobs.with_parent.values()):
        if each.job.terms.parent:
            children.setdefault(each.job.terms.parent, []).append(each)
    found = [stopped]
    while found:
        yield (each := found.pop())
        found += children.get(each.job.terms.id, ())


def _cannot(detail: str) -> Refusal:
    return Refusal(Reason.CANNOT_RETRY, detail)


def not_retryable(state: RouterState, id: str) -> Refusal | None:
    jobs, ended = state.jobs, state.jobs.ended.get(id)
    if ended and ended.forgotten:
        return Refusal(Reason.FORGOTTEN, f"The job {id} was forgotten. Start it anew.")
    if id in jobs.running or (ended and ended.state == JobState.DONE):
        now = "running" if id in jobs.running else "done"
        return _cannot(f"The job {id} is {now}. Only one that failed or was cancelled is retried.")
    if ended and ended.parent and not jobs.is_running(ended.parent):
        return _cannot(
            f"The job {id} is a child of {ended.parent}, which has ended. Retry that one."
        )
    if id not in jobs.retryable or id not in state.usage.jobs:
        return _cannot(
            f"The steps of the job {id} are no longer kept: only those of the latest "
            f"{state.config.limits.dead_letters} stopped jobs are (limits.dead_letters), as far as "
            "there is room, and none that an earlier release stopped. Start it anew."
        )
    return None


def obstacle(
    context: RouterContext, stopped: StoppedJob, also: ev.DeadLettered | None
) -> Refusal | None:
    state, id = context.state, stopped.job.terms.id
    family = [stopped]
    for each in family:
        children = [state.jobs.with_parent.get(child) for child in each.children]
        if None in children or each.job.terms.id not in state.usage.jobs:
            return _cannot(f"A child of the job {id} is no longer remembered. Start it anew.")
        family += filter(None, children)
    wanted = (each for each in with_descendants(state, stopped) if not each.unwanted)
    if any(each.job.terms.home or each.job.unfinished for each in (stopped, *wanted)):
        return _cannot(f"The job {id} spans nodes, and is not retried across them. Start it anew.")
    lost = [loss for each in family for loss in to_revive(each)]
    mail = [(m.alias, m.letter) for each in family for m in each.mail if m.letter.wakes]
    mail += [(e.recipient, e.letter) for e in lost if e.letter and e.kind is LossKind.UNHANDLED]
    mail += [(also.alias, also.letter)] if also else []
    readers = (alias for alias, letter in mail if letter.message.reply_to != letter.message.job)
    if gone := sorted({alias for alias in readers if not context.is_local(alias)}):
        return _cannot(f"The job {id} has mail for {listed(gone)}, who left. Have that alias join.")
    branch = state.jobs.branches.get(id)
    if branch and (refusal := in_use(state.jobs, branch.name)):
        return _cannot(refusal.detail)
    can_revive = any(loss.letter or loss.kind is LossKind.CHILD for loss in lost)
    can_revive |= bool(branch and stopped.job.answer)  # its tests are still to pass
    if not (mail or can_revive or stopped.deferred or stopped.children or stopped.awaits_answer):
        return _cannot(
            f"All the mail of the job {id} was handled, so nothing is left. Start it anew."
        )
    return None


def terms_fixed(job: RunningJob, retry: cmd.Retry) -> Refusal | None:
    """Why a running job cannot be given a new budget or deadline."""
    if retry.keep or retry.redo:
        return _cannot(f"The job {retry.id} is running. Give only a budget or a deadline.")
    if job.terms.home or job.unfinished:
        return _cannot(f"The job {retry.id} is running on several nodes, so its terms stay.")
    return None


def budget_spent(state: RouterState, terms: JobTerms) -> Refusal | None:
    ended, used = state.jobs.ended.get(terms.id), state.usage.job_row(terms.id)
    turns = int(bool(ended and ended.reason == Reason.BUDGET))  # it needed at least one more
    if used and (spent := allowance_spent(terms.budget, used, turns)):
        detail = f"The job {terms.id} has spent its budget ({spent}). Retry it with a larger one."
        return Refusal(Reason.BUDGET, detail)
    return None


def missing_results(state: RouterState, names: list[str], has_log: bool) -> Refusal | None:
    for name in () if has_log else filter(state.steps.__contains__, names):
        for use, result in state.steps[name].results.items():
            if result.in_log:
                return _cannot(
                    f"The result of its step {use} is gone: with no log, only the latest are kept. "
                    "Start it anew."
                )
    return None


def unknown_step(state: RouterState, names: list[str], retry: cmd.Retry) -> BadArgument | None:
    every = [state.steps[name] for name in names if name in state.steps]
    for step in (*retry.keep, *retry.redo):
        is_address = step in retry.redo and any(steps.fallen_at(step) for steps in every)
        if not (is_address or any(steps.uses_of(step) for steps in every)):
            known = listed(dict.fromkeys(use for steps in every for use in steps.results))
            return BadArgument(f"no finished step is named {step!r}. Those that are kept: {known}")
    return None
