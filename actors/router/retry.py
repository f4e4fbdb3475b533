"""Retrying a dead letter, or a job that has failed or was cancelled.

A retry puts the same messages back, so each handler finds its finished steps and its sends. What
the stop removed goes back at once, and so does lost work that nobody has made up for. An ask or a
child that failed in front of its handler is taken up only when that handler comes to it again,
since new code, or a finished step around it, may mean that it never does.
"""

from collections.abc import Iterable, Iterator

from attrs import asdict, evolve

from .. import commands as cmd
from .. import events as ev
from ..config import Budget
from ..errors import BadArgument, CallboardError, NotFound, no_such_job
from ..jobs import JobState, JobTerms
from ..messages import CALLBOARD, Letter, Reason, Status
from ..names import listed
from ..outcomes import Delivery, Outcome, Refusal
from ..protocol import ListWaiting
from . import jobs
from .context import RouterContext, Routine, routines
from .deferral import admit_if_due
from .fanout import deliver, dispatch, outcome_of
from .job_table import StoppedJob, allowance_spent
from .keys import UsedKey
from .letters import key_digest
from .lifecycle import review
from .losses import Loss, LossKind
from .recent_sends import key_name
from .remote.outgoing import under_way
from .state import RouterState
from .stranded import move_pool_mail


@routines(cmd.Remember)
def _remember_late(context: RouterContext, step: cmd.Remember) -> None:
    """A step that was running when its message was taken away keeps its result for a retry."""
    if key_name(step.alias, step.id) in context.state.shelf.jobs:
        context.emit(
            ev.Remembered, step.alias, step.id, step.name, step.size, step.result, step.mark
        )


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
    if retry.id in state.jobs.running or retry.id in state.jobs.ended:
        context.dispatcher.result = yield from _go_on(context, retry.id, retry)
    else:
        context.dispatcher.result = no_such_job(retry.id)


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
            whole = cmd.RetryJob(CALLBOARD, job, retry.keep, retry.redo, retry.pruned)
            refusal = yield from _go_on(context, job, whole, also=dead)
            return refusal or outcome_of(letter, [Delivery(alias, Status.DELIVERED)])
        letter = letter.outside_its_job()
    if not (context.is_local(alias) or context.node_of(alias)):
        return NotFound(f"no session has the alias {alias!r}: check it, or have it join")
    if problem := _missing_results(state, [name], retry.pruned) or _unknown_step(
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
    if steps is None or not steps.retried_in:
        return
    used, failed = state.used_key(send.alias, key), steps.failed.get(key)
    if send.starts and used and not used.replaced and used.digest == key_digest(send):
        child = state.jobs.retryable.get(id := used.outcome.id)
        if child and not child.unwanted and child.record < steps.retried_in:
            budget = _raised(child.job.terms.budget, send.budget)
            retry = cmd.RetryJob(CALLBOARD, id, pruned=0, budget=budget, deadline=send.deadline)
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
    if refusal := _not_retryable(state, id):
        return refusal
    stopped = state.jobs.retryable[id]
    terms = _new_terms(context, stopped, retry.budget, retry.deadline)
    shelved = [name for each in _with_descendants(state, stopped) for name in each.job.shelved]
    if problem := (
        _obstacle(context, stopped, also)
        or _spent(state, terms)
        or _missing_results(state, shelved, retry.pruned)
        or _unknown_step(state, shelved, retry)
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
        lost = _to_revive(stopped)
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
            yield from self.job(child, _new_terms(context, child))

    def losses(self, every: dict[str, Loss], chosen: Iterable[Loss]) -> Routine[None]:
        context, state = self._context, self._context.state
        for loss in chosen:
            letter = loss.letter
            if loss.kind is LossKind.CHILD and not _not_retryable(state, loss.id):
                child = state.jobs.retryable[loss.id]
                terms = _new_terms(context, child)
                if not (_obstacle(context, child, None) or _spent(state, terms)):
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


def _to_revive(stopped: StoppedJob) -> list[Loss]:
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


def _new_terms(
    context: RouterContext,
    stopped: StoppedJob,
    budget: Budget | None = None,
    seconds: float | None = None,
) -> JobTerms:
    """What `budget` leaves out stays. A deadline that has passed is given again, from now."""
    job, terms, now = stopped.job, stopped.job.terms, context.dispatcher.now
    if budget:
        given = {name: most for name, most in asdict(budget).items() if most is not None}
        terms = evolve(terms, budget=evolve(terms.budget or budget, **given))
    if seconds is None and terms.deadline is not None and terms.deadline <= now:
        seconds = terms.deadline - (job.retried_at or terms.started)
    return terms if seconds is None else evolve(terms, deadline=now + seconds)


def _with_descendants(state: RouterState, stopped: StoppedJob) -> Iterator[StoppedJob]:
    """The job, and the stopped jobs below it that its retry may come to."""
    children: dict[str | None, list[StoppedJob]] = {}
    for each in (*state.jobs.retryable.values(), *state.jobs.with_parent.values()):
        if each.job.terms.parent:
            children.setdefault(each.job.terms.parent, []).append(each)
    found = [stopped]
    while found:
        yield (each := found.pop())
        found += children.get(each.job.terms.id, ())


# Why a retry is refused


def _cannot(detail: str) -> Refusal:
    return Refusal(Reason.CANNOT_RETRY, detail)


def _not_retryable(state: RouterState, id: str) -> Refusal | None:
    jobs, ended = state.jobs, state.jobs.ended.get(id)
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


def _obstacle(
    context: RouterContext, stopped: StoppedJob, also: ev.DeadLettered | None
) -> Refusal | None:
    state, id = context.state, stopped.job.terms.id
    family = [stopped]
    for each in family:
        children = [state.jobs.with_parent.get(child) for child in each.children]
        if None in children or each.job.terms.id not in state.usage.jobs:
            return _cannot(f"A child of the job {id} is no longer remembered. Start it anew.")
        family += filter(None, children)
    wanted = (each for each in _with_descendants(state, stopped) if not each.unwanted)
    if any(each.job.terms.home or each.job.unfinished for each in (stopped, *wanted)):
        return _cannot(f"The job {id} spans nodes, and is not retried across them. Start it anew.")
    lost = [loss for each in family for loss in _to_revive(each)]
    mail = [(m.alias, m.letter) for each in family for m in each.mail if m.letter.wakes]
    mail += [(e.recipient, e.letter) for e in lost if e.letter and e.kind is LossKind.UNHANDLED]
    mail += [(also.alias, also.letter)] if also else []
    readers = (alias for alias, letter in mail if letter.message.reply_to != letter.message.job)
    if gone := sorted({alias for alias in readers if not context.is_local(alias)}):
        return _cannot(f"The job {id} has mail for {listed(gone)}, who left. Have that alias join.")
    can_revive = any(loss.letter or loss.kind is LossKind.CHILD for loss in lost)
    if not (mail or can_revive or stopped.deferred or stopped.children or stopped.awaits_answer):
        return _cannot(
            f"All the mail of the job {id} was handled, so nothing is left. Start it anew."
        )
    return None


def _spent(state: RouterState, terms: JobTerms) -> Refusal | None:
    turns = int(state.jobs.ended[terms.id].reason == Reason.BUDGET)  # it needed at least one more
    if spent := allowance_spent(terms.budget, state.usage.jobs[terms.id], turns):
        detail = f"The job {terms.id} has spent its budget ({spent}). Retry it with a larger one."
        return Refusal(Reason.BUDGET, detail)
    return None


def _missing_results(state: RouterState, names: list[str], pruned: int | None) -> Refusal | None:
    for name in filter(state.steps.__contains__, names):
        for use, result in state.steps[name].results.items():
            if result.in_log and (pruned is None or result.record <= pruned):
                where = (
                    "with no log, only the latest are kept" if pruned is None else "it was pruned"
                )
                return _cannot(f"The result of its step {use} is gone: {where}. Start it anew.")
    return None


def _unknown_step(state: RouterState, names: list[str], retry: cmd.Retry) -> BadArgument | None:
    every = [state.steps[name] for name in names if name in state.steps]
    for step in (*retry.keep, *retry.redo):
        if not any(steps.uses_of(step) for steps in every):
            known = listed(dict.fromkeys(use for steps in every for use in steps.results))
            return BadArgument(f"no finished step is named {step!r}. Those that are kept: {known}")
    return None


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
        if kept or redone:
            alias, _, id = name.partition(" ")
            context.emit(ev.StepsReviewed, alias, id=id, kept=kept, redone=redone)
