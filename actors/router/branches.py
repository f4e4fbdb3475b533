"""A job that delivers a git branch is done only when that branch has passed its tests.

Git and the tests are the runtime's. Here is only when they are due, and what follows. When such a
job is quiet and has an answer, tests are due, and a provisional answer is held back. If they pass,
the answer goes out and the job is done. If they fail, whoever answered gets a notice, and the job
goes on. A handler that starts on the job may change the branch, so it voids any earlier round.
"""

from .. import commands as cmd
from .. import events as ev
from ..errors import no_such_job
from ..jobs import JobState, TestResult
from ..messages import Letter, Reason
from ..outcomes import Refusal
from ..protocol import Lookup
from . import jobs, notices
from .context import RouterContext, Routine, routines
from .job_table import JobBranch, JobTable, RunningJob
from .state import RouterState, applies
from .tracking import provisional_in
from .work import Hold

MOST_TEST_FAILURES = 3


@routines(cmd.OpenBranch)
def _open(context: RouterContext, opening: cmd.OpenBranch) -> None:
    table = context.state.jobs
    if (job := table.outermost(opening.job)) is None:
        context.dispatcher.result = no_such_job(opening.job)
        return
    if job not in table.branches:
        context.emit(ev.BranchOpened, opening.alias, job=job, name=opening.name)
    context.dispatcher.result = table.branches[job].name


def in_use(table: JobTable, name: str) -> Refusal | None:
    """Two jobs on one branch would share their worktrees."""
    for job in table.running:
        if job in table.branches and table.branches[job].name == name:
            detail = f"The job {job} is working on the branch {name}. Wait for it, or cancel it."
            return Refusal(Reason.CONFLICT, detail)
    return None


@routines(cmd.ReportConflict)
def _report_conflict(context: RouterContext, report: cmd.ReportConflict) -> Routine[None]:
    if handled := (yield report.alias, Lookup(report.id, or_last_read=False)).letter:
        yield from notices.send_back(context, report.alias, handled, Reason.CONFLICT, report.detail)


def review(context: RouterContext, job: RunningJob) -> bool:
    """Make tests due if nothing else is left. True if the job may not count as quiet yet."""
    state, id = context.state, job.terms.id
    if not state.jobs.awaits_tests(id):
        return False
    answer, branch = _answer_of(context, job), state.jobs.branches[id]
    if not (answer or job.terms.home):
        return False  # it fails for having no answer
    others = (item for _, item in state.work.items(id, least=Hold.WAITING))
    if not branch.is_due and all(answer and item == answer.message.id for item in others):
        context.emit(ev.TestsDue, branch.opener, job=id, round=branch.round + 1)
    return True


def _answer_of(context: RouterContext, job: RunningJob) -> Letter | None:
    held = (r for r in provisional_in(context.state, job.terms.id) if jobs.is_answer(context, r))
    return job.answer or next(held, None)


@routines(cmd.ReportTests)
def _report_tests(context: RouterContext, report: cmd.ReportTests) -> Routine[None]:
    table = context.state.jobs
    job, branch = table.running.get(report.job), table.branches.get(report.job)
    if not (job and branch and branch.is_due and branch.round == report.round):
        return
    run = report.commit, report.result, report.detail, report.seconds, report.reason
    context.emit(ev.TestsEnded, branch.opener, report.job, *run)
    if report.reason:
        yield from jobs.end(context, job, JobState.FAILED, report.reason, report.detail)
    elif report.result is TestResult.FAILED:
        yield from _after_failure(context, job, branch, report.detail)


def _after_failure(
    context: RouterContext, job: RunningJob, branch: JobBranch, output: str
) -> Routine[None]:
    answer, left = _answer_of(context, job), MOST_TEST_FAILURES - branch.failures
    # The answer of a job that began on another node may be there, and out of reach.
    if left and answer and context.is_local(to := answer.message.sender):
        body = (
            f"The tests fail on the job's branch, so the job is not done. Have them mended, and "
            f"conclude again. Tries left: {left}.\n{output}"
        )
        yield from notices.send_back(context, to, answer, Reason.TESTS_FAILED, body)
    else:
        detail = f"The tests fail on {branch.name} (tries: {branch.failures}).\n{output}"
        yield from jobs.end(context, job, JobState.FAILED, Reason.TESTS_FAILED, detail)


@routines(cmd.CloseBranch)
def _close(context: RouterContext, close: cmd.CloseBranch) -> None:
    table, branch = context.state.jobs, context.state.jobs.branches.get(close.job)
    if branch and not (branch.is_closed or table.is_running(close.job)):
        changes = close.commit, close.diffstat, close.diff
        context.emit(ev.BranchClosed, branch.opener, close.job, *changes)


@applies(ev.BranchOpened)
def _opened(state: RouterState, event: ev.BranchOpened) -> None:
    state.jobs.branches[event.job] = JobBranch(event.name, event.alias)


@applies(ev.TestsDue)
def _tests_due(state: RouterState, event: ev.TestsDue) -> None:
    branch = state.jobs.branches[event.job]
    branch.round, branch.is_due = event.round, True


@applies(ev.TestsEnded)
def _tests_ended(state: RouterState, event: ev.TestsEnded) -> None:
    branch, failed = state.jobs.branches[event.job], event.result is TestResult.FAILED
    branch.is_due, branch.is_tested = False, not (failed or event.reason)
    branch.tests, branch.failures = event.result, branch.failures + failed
    state.work.touched[event.job] = None


@applies(ev.BranchClosed)
def _closed(state: RouterState, event: ev.BranchClosed) -> None:
    state.jobs.branches[event.job].is_closed = True
