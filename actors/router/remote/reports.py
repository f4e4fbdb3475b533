"""A job that spans nodes: what each node tells the others, so that its own node knows when it ends.

A node counts the job's sends to each other node. The send that brings a node into the job is
reported as finished only when that node is quiet. So the job is quiet everywhere when its own node
is quiet and every count is 0 (Dijkstra and Scholten's method).

A provisional reply needs more: to know when one send's effects are quiet, while the job goes on.
So each send is a debt of the node that takes it, which it pays with a report once nothing that came
of that send is under way. A send that it has passed on is under way until its own debt is paid.
"""

from attrs import asdict, evolve

from ... import events as ev
from ...config import Budget
from ...jobs import JobReport, JobState, LostWork
from ...messages import CALLBOARD, OPERATOR, Letter, Message, Reason
from ...remote_header import RemoteHeader
from ...usage import UsageRow, report_of, used_in
from ..context import RouterContext
from ..job_table import RunningJob
from ..state import RouterState
from ..work import CHILD, Hold
from .outgoing import budget_left, forward, least


def join(context: RouterContext, node: str, header: RemoteHeader, letter: Letter) -> Letter:
    """Take part in the job of a letter from `node`. Gives the letter as it is to be admitted."""
    state, terms = context.state, header.job
    assert terms
    job, ended = state.jobs.running.get(terms.id), state.jobs.ended.get(terms.id)
    is_ours = state.remote.identity is not None and terms.home == state.remote.identity.node
    if job and (is_ours or job.reports_to):
        if header.tracked:
            owe(context, terms.id, node, header, letter, finished=1)
        else:
            send(context, node, JobReport(id=terms.id, finished=1))
    elif ended or is_ours:
        reason = Reason(ended.reason) if ended and ended.reason else None
        state_now = JobState(ended.state) if ended else JobState.DONE
        detail = ended.detail if ended else ""
        send(context, node, JobReport(id=terms.id, state=state_now, reason=reason, detail=detail))
        return letter if reason else letter.outside_its_job()
    else:
        budget = terms.budget and _plus(terms.budget, state.usage.job_row(terms.id) or UsageRow())
        # The node that brings this one back may not have heard what it used before.
        budget = least(budget, job.terms.budget if job else None)
        context.emit(ev.JobJoined, CALLBOARD, terms=evolve(terms, budget=budget), node=node)
        if header.tracked:
            owe(context, terms.id, node, header, letter)
    return letter


def owe(
    context: RouterContext,
    scope: str,
    node: str,
    header: RemoteHeader,
    letter: Letter,
    finished: int = 0,
) -> None:
    id = letter.message.id
    seq, unless = header.seq, header.unless
    context.emit(ev.Owed, CALLBOARD, scope, id, node, seq, unless, finished, header.awaited)


def work_for_debts(state: RouterState, scope: str) -> dict[str, list[tuple[str, str]]]:
    """The items of work that keep each debt from being paid, by its name."""
    work: dict[str, list[tuple[str, str]]] = {}
    if debts := state.work.debts.get(scope):
        for holder, id in state.work.items(scope, least=Hold.WAITING):
            debt = debts.owed.get(name := debts.via.get(id, ""))
            if debt and not state.is_left_to(debt.unless, holder, id):
                work.setdefault(name, []).append((holder, id))
    return work


def pay_debts(context: RouterContext, scope: str) -> None:
    """Report the sends from other nodes of which nothing is under way any longer."""
    state, debts = context.state, context.state.work.debts[scope]
    under_way = work_for_debts(state, scope)
    due = {name: debt for name, debt in debts.owed.items() if name not in under_way}
    losses = [loss for loss in state.work.losses.get(scope, {}).values() if loss.is_open]
    lost = {loss.debt: (loss.reason, str(loss)) for loss in reversed(losses)}
    for node in dict.fromkeys(debt.node for debt in due.values()):
        paid = {name: debt for name, debt in due.items() if debt.node == node}
        report = JobReport(
            id=scope,
            finished=sum(debt.finished for debt in paid.values()),
            handled=tuple(debt.seq for debt in paid.values()),
            lost=tuple(
                LostWork(debt.seq, *lost[name]) for name, debt in paid.items() if name in lost
            ),
        )
        send(context, node, report)


def _plus(left: Budget, used: UsageRow) -> Budget:
    return Budget(
        turns=None if left.turns is None else left.turns + used.turns,
        tokens=None if left.tokens is None else left.tokens + used.tokens,
        cost=None if left.cost is None else left.cost + used.fields()["cost"],
    )


def report_progress(context: RouterContext, job: RunningJob, *, quiet: bool) -> None:
    """Usage goes back the way that the work came, so it is counted before the job ends."""
    report, node = _usage_report(context, job), job.reports_to or job.terms.home or ""
    counts_turns = job.terms.budget is not None and job.terms.budget.turns is not None
    if quiet and job.reports_to:
        send(context, node, evolve(report, finished=1, quiet=True))
    elif report.tokens or report.nanos or (report.turns and counts_turns):
        send(context, node, report)


def report_if_spent(context: RouterContext, job: RunningJob) -> None:
    """Tell the nodes at work on a job, and on its children, when an allowance has run out.

    This does not end the job. As on one node, its answer may still be on the way.
    """
    state, to_tell = context.state, [job]
    while to_tell:
        job = to_tell.pop()
        left = asdict(budget_left(state.jobs, job.terms.id) or Budget())
        spent = Budget(**{name: 0 for name, amount in left.items() if amount == 0})
        if spent == Budget():
            continue
        for node, count in job.unfinished.items() if spent != job.spent else ():
            if count:
                send(context, node, JobReport(id=job.terms.id, spent=spent))
        items = state.work.items(job.terms.id)
        to_tell += [state.jobs.running[id] for holder, id in items if holder == CHILD]


def report_answer(context: RouterContext, answer: Letter) -> None:
    """A reader holds its job open until there is an answer, which another node may have given."""
    terms = context.state.jobs.running[answer.message.reply_to or ""].terms
    node = context.node_of(terms.recipient)
    if node and node != answer.node and terms.home is None:
        send(context, node, JobReport(id=terms.id, answered=True))


def report_end(
    context: RouterContext,
    job: RunningJob,
    state: JobState,
    reason: Reason | None,
    detail: str,
    told_by: str | None,
) -> None:
    """Each node tells the job's own node, and those that it sent its mail to."""
    home, usage = job.terms.home, _usage_report(context, job) if job.terms.home else None
    for node in dict.fromkeys(filter(None, (home, *job.unfinished))):
        report = usage if usage and node == home else JobReport(id=job.terms.id)
        if node != told_by or report != JobReport(id=job.terms.id):
            send(context, node, evolve(report, state=state, reason=reason, detail=detail))


def _usage_report(context: RouterContext, job: RunningJob) -> JobReport:
    new = context.state.usage.running_jobs[job.terms.id].copy()
    new.add(job.reported or UsageRow(), -1)
    return report_of(job.terms.id, new)


def report_late_usage(context: RouterContext, report: JobReport) -> None:
    """What a job uses after it has ended still counts on its own node."""
    id, used = report.id, used_in(report)
    while ended := context.state.jobs.ended.get(id):
        if ended.home and used != UsageRow():
            send(context, ended.home, report_of(id, used))
        id = ended.parent or ""


def send(context: RouterContext, node: str, report: JobReport) -> None:
    message = Message(
        id=context.dispatcher.notice_id(),
        sender=CALLBOARD,
        origin=CALLBOARD,
        to=OPERATOR,  # which every node has
        body="",
        at=context.dispatcher.now,
        thread=report.id,
        data={"reason": Reason.COALESCED.value, "alias": CALLBOARD},
    )
    letter = Letter(message=message, size=0, digest="", starter=CALLBOARD)
    forward(context, letter, node, (OPERATOR,), report=report)
