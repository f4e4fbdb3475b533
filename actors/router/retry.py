"""Retrying a dead letter, or a job that has failed or was cancelled.

A retry puts the same messages back, so each handler finds its finished steps and its sends. What
the stop removed goes back at once, and so does lost work that nobody has made up for. An ask or a
child that failed in front of its handler is taken up only when that handler comes to it again,
since new code, or a finished step around it, may mean that it never does.
"""

from collections.abc import Iterable

from attrs import asdict, evolve

from .. import commands as cmd
from .. import events as ev
from ..config import Budget
from ..errors import CallboardError, NotFound, no_such_job
from ..jobs import JobState, JobTerms
from ..messages import CALLBOARD, Letter, Reason, Status
from ..outcomes import Delivery, Outcome, Refusal
from ..protocol import ListWaiting, Lookup
from . import conversations, jobs
from .context import RouterContext, Routine, routines
from .deferral import admit_if_due
from .fanout import deliver, dispatch, outcome_of
from .job_table import RunningJob, StoppedJob
from .keys import UsedKey
from .letters import key_digest
from .lifecycle import review
from .losses import Loss, LossKind
from .recent_sends import key_name
from .remote.outgoing import under_way
from .retry_checks import (
    budget_spent,
    missing_results,
    not_retryable,
    obstacle,
    terms_fixed,
    to_revive,
    unknown_step,
    with_descendants,
)
from .state import RouterState, applies
from .stranded import move_pool_mail


@routines(cmd.Remember)
def _remember_late(context: RouterContext, step: cmd.Remember) -> None:
    """A step that was running when its message was taken away keeps its result for a retry."""
    if key_name(step.alias, step.id) in context.state.shelf.jobs:
        context.emit(
            ev.Remembered, step.alias, step.id, step.name, step.size, step.result, step.mark
        )
        if step.said and (job := context.state.shelf.jobs[key_name(step.alias, step.id)]):
            context.emit(ev.Said, step.alias, step.id, job, step.name)


@routines(cmd.FallBack)
def _fall_back(context: RouterContext, fall: cmd.FallBack) -> Routine[None]:
    steps = context.state.steps.get(key_name(fall.alias, fall.id))
    is_news = bool(fall.reason) != bool(steps and fall.key in steps.fallen)
    if is_news and (steps or (yield fall.alias, Lookup(fall.id, or_last_read=False)).letter):
        context.emit(ev.FellBack, fall.alias, fall.id, fall.key, fall.to, fall.reason, fall.detail)


def earlier_failure(context: RouterContext, send: cmd.Send) -> Outcome | None:
    """That of an ask or a `start` which an earlier run of its handler fell back from."""
    state = context.state
    steps = state.steps.get(key_name(send.alias, send.handling or ""))
    fallen = steps.fallen.get(send.key or "") if steps else None
    if not (steps and fallen and fallen.run < steps.run):
        return None
    used = state.used_key(send.alias, send.key) or steps.failed.get(send.key or "")
    if send.starts and used:
        return None  # its child is there, and says how it failed
    id = used.outcome.id if used else context.dispatcher.message_id
    return Outcome(id, send.to, refusal=Refusal(fallen.reason, fallen.detail), repeated=True)


@routines(cmd.DiscardJob)
def _discard_job(context: RouterContext, discard: cmd.DiscardJob) -> None:
    jobs, id = context.state.jobs, discard.job
    while (child := jobs.with_parent.get(id)) and child.job.terms.parent:
        id = child.job.terms.parent
    if id in jobs.retryable:
        context.emit(ev.JobDiscarded, discard.alias, id=id)


@routines(cmd.RetryJob)
def _retry_job(context: RouterContext, retry: cmd.RetryJob) -> Routine[None]:
    """The result is a `Refusal`, or `None`."""
    state = context.state
    if (job := state.jobs.running.get(retry.id)) and (retry.budget or retry.deadline is not None):
        context.dispatcher.result = _change_terms(context, job, retry)
    elif job or retry.id in state.jobs.ended:
        context.dispatcher.result = yield from _go_on(context, retry.id, retry)
    else:
        context.dispatcher.result = no_such_job(retry.id)


def _change_terms(context: RouterContext, job: RunningJob, retry: cmd.RetryJob) -> Refusal | None:
    """One command serves a job that is about to reach its limit, and one that just has."""
    terms = _new_terms(context, job, retry.budget, retry.deadline)
    if refusal := terms_fixed(job, retry) or budget_spent(context.state, terms):
        return refusal
    context.emit(ev.JobTermsChanged, terms.starter, terms=terms)
    jobs.set_alarm(context)
    return None


@applies(ev.JobTermsChanged)
def _terms_changed(state: RouterState, event: ev.JobTermsChanged) -> None:
    job, terms = state.jobs.running[event.terms.id], event.terms
    is_moved, job.terms = terms.deadline != job.terms.deadline, terms
    if is_moved:
        job.retried_at = event.at
        state.add_timer(terms.deadline, terms.id)


@routines(cmd.Retry)
def _retry(context: RouterContext, retry: cmd.Retry) -> Routine[None]:
    result = yield from _retry_dead_letter(context, retry)
    if isinstance(result, Refusal):
        result = Outcome(retry.id, retry.alias, refusal=result)
    context.dispatcher.result = result


def _retry_dead_letter(
    context: RouterContext, retry: cmd.Retry
) -> Routine[Outcome | Refusal | CallboardError]:
    state, alias, name = context.state, retry.alias, key_name(retry.alias, retry.id)
    if (dead := state.dead.get(name)) is None:
        return NotFound(f"{alias} has no dead letter {retry.id!r}: list them to see what it has")
    letter, job = evolve(dead.letter, expires_at=None), dead.message.job
    if not letter.digest and dead.reason is Reason.TOO_LARGE:
        detail = "It was too large to keep, so it cannot be sent again. Ask for a shorter one."
        return Refusal(Reason.TOO_LARGE, detail)
    if job and not state.jobs.is_running(job):
        if not (job in state.jobs.ended and state.jobs.ended[job].state == JobState.DONE):
            whole = cmd.RetryJob(CALLBOARD, job, retry.keep, retry.redo, retry.has_log)
            refusal = yield from _go_on(context, job, whole, also=dead)
            return refusal or outcome_of(letter, [Delivery(alias, Status.DELIVERED)])
        letter = letter.outside_its_job()
    if not (context.is_local(alias) or context.node_of(alias)):
        return NotFound(f"no session has the alias {alias!r}: check it, or have it join")
    if problem := missing_results(state, [name], retry.has_log) or unknown_step(
        state, [name], retry
    ):
        return problem
    if not (verdicts := under_way(context, retry.id, alias)):
        _review_steps(context, [name], retry)
        verdicts = yield from dispatch(context, context.offer(letter, ev.Retried), (alias,))
    yield from move_pool_mail(context, alias)
    return outcome_of(letter, verdicts)


def take_up(context: RouterContext, send: cmd.Send, job: str | None) -> Routine[None]:
    """If a retried handler has come to an ask or a child that had failed, go on with that one."""
    state, key = context.state, send.key or ""
    steps = state.steps.get(key_name(send.alias, send.handling or ""))
    if steps is None or not steps.retried_in or key in steps.fallen:
        return
    used, failed = state.used_key(send.alias, key), steps.failed.get(key)
    if send.starts and used and used.digest == key_digest(send):
        child = state.jobs.retryable.get(id := used.outcome.id)
        if child and not child.unwanted and child.record < steps.retried_in:
            budget = _raised(child.job.terms.budget, send.budget)
            retry = cmd.RetryJob(CALLBOARD, id, has_log=True, budget=budget, deadline=send.deadline)
            yield from _go_on(context, id, retry)
    elif send.ask and failed and not used and failed.digest == key_digest(send):
        yield from _go_on_with_ask(context, send, failed, job)


def _raised(old: Budget | None, new: Budget | None) -> Budget | None:
    """New code may give a child more, but takes back nothing that the operator's retry gave it."""
    if old is None or new is None:
        return new
    pairs = ((name, most, getattr(old, name)) for name, most in asdict(new).items())
    return Budget(**{name: max(most, had or 0) for name, most, had in pairs if most is not None})


def _go_on_with_ask(
    context: RouterContext, ask: cmd.Send, failed: UsedKey, job: str | None
) -> Routine[None]:
    """Where there is nothing to go on with, the key stays free, and the question is asked anew."""
    state, asked = context.state, failed.outcome
    sent, losses = state.sent(asked.id), state.work.losses.get(job or "", {})
    recipient = sent.had[-1] if sent and sent.had else asked.deliveries[0].alias
    replies = (each for each in losses.values() if each.letter and each.letter.returned)

    def wait_again() -> None:
        context.emit(ev.Keyed, ask.alias, key=ask.key or "", digest=failed.digest, outcome=asked)

    if failed.late:
        wait_again()
        context.emit(ev.Answered, ask.alias, letter=failed.late, awaited=False, key=ask.key)
    elif not context.is_local(recipient):
        return
    elif loss := losses.get(key_name(recipient, asked.id)):
        yield from _put_back_all(context, losses, [loss])
    elif reply := next((each for each in replies if each.cause == asked.id), None):
        wait_again()
        yield from _put_back_all(context, losses, [reply])
    elif (dead := state.dead.get(key_name(recipient, asked.id))) and not dead.message.job:
        yield from deliver(context, context.offer(dead.letter, ev.Retried), (recipient,))
    elif asked.id in (yield recipient, ListWaiting()):
        wait_again()


def _go_on(
    context: RouterContext, id: str, retry: cmd.RetryJob, also: ev.DeadLettered | None = None
) -> Routine[Refusal | CallboardError | None]:
    """`also` is a dead letter to put back even if it has been made up for."""
    state = context.state
    if refusal := not_retryable(state, id):
        return refusal
    stopped = state.jobs.retryable[id]
    terms = _new_terms(context, stopped.job, retry.budget, retry.deadline)
    shelved = [name for each in with_descendants(state, stopped) for name in each.job.shelved]
    if problem := (
        obstacle(context, stopped, also)
        or budget_spent(state, terms)
        or missing_results(state, shelved, retry.has_log)
        or unknown_step(state, shelved, retry)
    ):
        return problem
    _review_steps(context, shelved, retry)
    back = _PutBack(context)
    yield from back.job(stopped, terms, also)
    yield from back.finish()
    return None


def _put_back_all(
    context: RouterContext, losses: dict[str, Loss], chosen: list[Loss]
) -> Routine[None]:
    back = _PutBack(context)
    yield from back.losses(losses, chosen)
    yield from back.finish()


class _PutBack:
    """All goes back before anything is sent, since a send could stop the job again midway."""

    def __init__(self, context: RouterContext) -> None:
        self._context = context
        self._readers: dict[str, None] = {}
        self._deferred: list[str] = []

    def job(
        self, stopped: StoppedJob, terms: JobTerms, also: ev.DeadLettered | None = None
    ) -> Routine[None]:
        context, state = self._context, self._context.state
        context.emit(ev.JobRetried, terms.starter, terms=terms)
        conversations.queue_if_busy(context, terms.id)
        lost = to_revive(stopped)
        moot = {notice for loss in lost for notice in loss.notices}
        yield from self.losses(stopped.losses, lost)
        if also and key_name(also.alias, also.message.id) in state.dead:
            yield from self._mail(also.alias, also.letter, turn_paid=False)
        for removed in stopped.mail:
            if removed.message.id not in moot and context.is_local(removed.alias):
                yield from self._mail(removed.alias, removed.letter, held=removed.held)
        for kept in stopped.deferred:
            self._defer(kept.letter, kept.due, provisional=kept.provisional)
        for child in filter(None, map(state.jobs.with_parent.get, stopped.children)):
            yield from self.job(child, _new_terms(context, child.job))

    def losses(self, every: dict[str, Loss], chosen: Iterable[Loss]) -> Routine[None]:
        context, state = self._context, self._context.state
        for loss in chosen:
            letter = loss.letter
            if loss.kind is LossKind.CHILD and not not_retryable(state, loss.id):
                child = state.jobs.retryable[loss.id]
                terms = _new_terms(context, child.job)
                if not (obstacle(context, child, None) or budget_spent(state, terms)):
                    yield from self.job(child, terms)
            elif letter and loss.kind is LossKind.UNHANDLED:
                yield from self._mail(loss.recipient, letter, turn_paid=False)
            elif letter:
                behind = [every[name] for name in loss.behind if name in every]
                self._defer(letter, provisional=loss.kind is LossKind.REPLY)
                yield from self.losses(every, behind)

    def finish(self) -> Routine[None]:
        context = self._context
        jobs.set_alarm(context)
        yield from review(context, self._readers)
        for alias in self._readers:
            yield from move_pool_mail(context, alias)
        for id in self._deferred:
            yield from admit_if_due(context, id)

    def _mail(
        self, alias: str, letter: Letter, *, held: bool = False, turn_paid: bool = True
    ) -> Routine[None]:
        context, letter = self._context, evolve(letter, expires_at=None)
        if jobs.is_answer(context, letter):
            self._defer(letter)
            context.emit(ev.Discarded, alias, id=letter.message.id)
        elif held:  # so that the inbound policy decides again
            offer = context.offer(evolve(letter, unmetered=True, waited=True))
            yield from deliver(context, offer, (alias,))
        elif context.is_local(alias):
            offer = evolve(context.offer(letter, ev.Retried), restored=True, turn_paid=turn_paid)
            yield from deliver(context, offer, (alias,))
            self._readers[alias] = None

    def _defer(
        self, letter: Letter, due: float | None = None, *, provisional: bool = False
    ) -> None:
        sender = letter.message.sender
        self._context.emit(ev.Deferred, sender, letter=letter, due=due, provisional=provisional)
        self._deferred.append(letter.message.id)


def _new_terms(
    context: RouterContext,
    job: RunningJob,
    budget: Budget | None = None,
    seconds: float | None = None,
) -> JobTerms:
    """What `budget` leaves out stays. A deadline that has passed is given again, from now."""
    terms, now = job.terms, context.dispatcher.now
    if budget:
        given = {name: most for name, most in asdict(budget).items() if most is not None}
        terms = evolve(terms, budget=evolve(terms.budget or budget, **given))
    if seconds is None and terms.deadline is not None and terms.deadline <= now:
        seconds = terms.deadline - (job.retried_at or terms.started)
    return terms if seconds is None else evolve(terms, deadline=now + seconds)


def _review_steps(context: RouterContext, names: list[str], retry: cmd.Retry) -> None:
    """Where a name's results are in doubt, the operator means those, and no other message's."""
    every = {name: context.state.steps[name] for name in names if name in context.state.steps}

    def meant(step: str) -> dict[str, tuple[str, ...]]:
        uses = {name: steps.uses_of(step) for name, steps in every.items()}
        return {
            name: each for name, each in uses.items() if {*each} & {*every[name].doubted}
        } or uses

    keep, redo = [meant(step) for step in retry.keep], [meant(step) for step in retry.redo]
    for name in every:
        kept, redone = (
            tuple(use for m in each for use in m.get(name, ())) for each in (keep, redo)
        )
        redone += tuple(key for to in retry.redo for key in every[name].fallen_at(to))
        if kept or redone:
            alias, _, id = name.partition(" ")
            context.emit(ev.StepsReviewed, alias, id=id, kept=kept, redone=redone)
