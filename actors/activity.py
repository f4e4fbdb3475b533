"""What each session and each job is doing, worked out from the state."""

from .jobs import JobState
from .messages import CALLBOARD, Reason, WaitsFor
from .outcomes import Activity
from .router.work import ANSWER, ASK, CHILD, DEFERRED, NODE, PENDING, REMOTE, Hold
from .state import BoardState
from .usage import Counts, JobStatus, UsageRow


def activity_of(state: BoardState, alias: str) -> tuple[Activity | None, float | None]:
    """With the time since which it has held."""
    router = state.router
    member, session = router.directory.members[alias], state.sessions.get(alias)
    if session is None:
        return None if member.online else Activity.OFFLINE, None
    if router.is_paused(alias):
        times = (router.operator_paused.get(paused) for paused in (alias, CALLBOARD))
        return Activity.PAUSED, min(at for at in times if at is not None)
    if not member.online:
        return Activity.OFFLINE, session.changed_at
    asks = router.asks_of.get(alias, {}).values()
    if asks and session.mailbox.running.keys() <= {ask.handling for ask in asks}:
        return Activity.WAITING, min(ask.at for ask in asks)
    since = max(session.changed_at, member.changed_at)
    if session.mailbox.paused and not session.mailbox.running:
        return Activity.PAUSED, since
    return Activity.BUSY if session.is_busy() else Activity.IDLE, since


def waiting_on(state: BoardState, alias: str) -> tuple[str, ...]:
    asks = state.router.asks_of.get(alias)
    return tuple(sorted({ask.recipient for ask in asks.values()})) if asks else ()


def job_status(state: BoardState, id: str) -> JobStatus | None:
    running, ended = state.router.jobs.running.get(id), state.router.jobs.ended.get(id)
    job = running.terms if running else ended
    if job is None:
        return None
    branch = state.router.jobs.branches.get(id)
    return JobStatus(
        id=id,
        starter=job.starter,
        state=JobState(ended.state) if ended else JobState.RUNNING,
        reason=Reason(ended.reason) if ended and ended.reason else None,
        detail=ended.detail if ended else "",
        usage=Counts(**(state.router.usage.job_row(id) or UsageRow()).fields()),
        waiting_on=tuple(sorted(_holders(state, id))) if running else (),
        started=job.started,
        ended=ended.ended if ended else None,
        parent=job.parent,
        branch=branch.name if branch else None,
        tests=branch.tests if branch else None,
        account=job.account,
        conversation=job.conversation,
        schedule=job.schedule,
        waits_for=_waits_for(state, id) if running and state.router.suspended.mail else None,
    )


def _waits_for(state: BoardState, job: str) -> WaitsFor | None:
    for _, holder, id in state.router.work.with_children(job):
        if why := state.router.suspended.reason(holder, id):
            return why
    return None


def _holders(state: BoardState, job: str) -> set[str]:
    """Who has to act for the job to go on. A handler that itself waits for another is left out."""
    router, aliases, jobs = state.router, set(), [job]
    while jobs:
        running = router.jobs.running[jobs.pop()]
        branch = router.jobs.branches.get(running.terms.id)
        if branch and branch.is_due and (tester := state.sessions.get(branch.opener)):
            aliases |= set() if tester.online else {branch.opener}
        for holder, id in router.work.items(running.terms.id, least=Hold.WAITING):
            if holder == CHILD:
                jobs.append(id)
            elif holder == ASK:
                aliases |= _unless_waiting(state, router.asks[id].recipient, id)
            elif holder == DEFERRED:
                kept = router.deferred[id]
                if not kept.provisional:
                    aliases.add(kept.alias if kept.due is None else kept.message.to)
            elif holder == ANSWER:
                aliases.add(running.terms.recipient)
            elif holder.startswith((PENDING, NODE, REMOTE)) and (sent := router.sent(id)):
                members, node = router.directory.members, holder.split(":")[1]
                aliases.update(a for a in sent.had if a in members and members[a].node == node)
            elif holder in state.sessions:
                aliases |= _unless_waiting(state, holder, id)
    return aliases


def _unless_waiting(state: BoardState, alias: str, id: str) -> set[str]:
    if state.router.suspended.reason(alias, id) is WaitsFor.APPROVAL:
        return set()
    session = state.sessions.get(alias)
    in_handler = session is not None and id in session.mailbox.running
    return set() if in_handler and id in state.router.waits_of.get(alias, ()) else {alias}
