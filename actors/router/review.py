"""What a command sets going by ending other work. It is looked at once the command is over."""

from typing import TypeVar

from ..protocol import ReviewWork
from . import (
    approvals,
    branches,
    budget_lines,
    conversations,
    deadlocks,
    jobs,
    provisional,
    questions,
)
from .context import RouterContext, Routine, routines
from .deferral import serve_line
from .lifecycle import resume_mail
from .remote import reports

_T = TypeVar("_T")


@routines(ReviewWork)
def _review(context: RouterContext, review: ReviewWork) -> Routine[None]:
    """One thing at a time: the board asks again while `needs_review`."""
    state = context.state
    if state.stale_questions:
        asker, id, question = state.stale_questions.pop(0)
        yield from questions.withdraw(context, asker, id, question.recipient, question.key)
    elif state.send_lines.touched:
        yield from serve_line(context, _first_of(state.send_lines.touched))
    elif state.approved:
        yield from approvals.resume_if_waiting(context, *state.approved.pop(0))
    elif state.work.touched:
        if (scope := _first_of(state.work.touched)) in state.work.scopes:
            yield from _review_scope(context, scope)
    elif state.touched_conversations:
        mail = conversations.next_to_resume(context, _first_of(state.touched_conversations))
        yield from resume_mail(context, [(each.alias, each.id) for each in mail])
    elif state.suspended.touched:
        yield from budget_lines.advance(context, *_first_of(state.suspended.touched))
    else:
        yield from deadlocks.search_from_mail(context, *state.maybe_stuck.pop())


def _first_of(touched: dict[_T, None]) -> _T:
    del touched[first := next(iter(touched))]
    return first


def _review_scope(context: RouterContext, scope: str) -> Routine[None]:
    state = context.state
    if state.deferred and (yield from provisional.settle_next(context, scope)):
        return
    job = state.jobs.running.get(scope)
    is_untested = job is not None and bool(state.jobs.branches) and branches.review(context, job)
    # While tests are due, a provisional answer on another node must go on waiting.
    if scope in state.work.debts and not (is_untested and state.jobs.branches[scope].is_due):
        reports.pay_debts(context, scope)
    if job:
        quiet = not (is_untested or any(state.work.scopes[scope].values()))
        if state.remote.identity:
            reports.report_if_spent(context, job)
        if job.terms.home:
            reports.report_progress(context, job, quiet=quiet)
        elif quiet:
            yield from jobs.end_when_quiet(context, job)
    if scope in state.work.watched:
        yield from conversations.review_job(context, scope)
    if (state.waits_of or state.remote.identity) and scope in state.work.scopes:
        yield from deadlocks.search_from_scope(context, scope)
