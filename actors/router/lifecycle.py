"""The board's own commands: its config, charges and checks, its alarms, and reopening."""

from collections.abc import Iterable
from heapq import heappop

from attrs import evolve

from .. import commands as cmd
from .. import events as ev
from ..config import Config
from ..errors import BadArgument
from ..messages import CALLBOARD, MOST_NOTED_CHARACTERS, OPERATOR, Letter, Reason
from ..oracle.origin import may_have_been_mounted, was_mounted
from ..outcomes import Refusal
from ..protocol import CheckDeadlines, CheckHalt, GetBudget, Lookup, Review
from ..raised_budgets import ACCOUNT, budget_in, keeping_raises, raised_by, with_raise
from ..usage import UsageRow, report_of
from . import jobs
from .context import RouterContext, Routine, routines
from .deferral import admit_if_due
from .letters import job_was_stopped
from .notices import trim_dead_letters
from .remote import reports
from .state import ACCOUNT_TIMER
from .stranded import move_pool_mail, take_stranded_mail
from .unpriced import stop_unless_bounded


def review(
    context: RouterContext,
    aliases: Iterable[str],
    charged: str | None = None,
    *,
    only_pauses: bool = False,
) -> Routine[None]:
    """Have these sessions check expiry and pauses; all of them, if the board's pause changed."""
    state = context.state
    until = state.spending.paused_until(state.config.budget)
    paused = context.dispatcher.now < until
    if paused:
        context.dispatcher.set_alarm(until, CALLBOARD)
    if paused != state.paused:
        context.emit(ev.Paused if paused else ev.Resumed, CALLBOARD)
        aliases = _everyone(context)
    exceeded = context.board_exceeded()
    for alias in aliases:
        if context.is_local(alias):
            yield alias, CheckDeadlines(paused, alias == charged, exceeded, only_pauses)


def resume_mail(context: RouterContext, mail: list[tuple[str, str]]) -> Routine[None]:
    """Each by alias and id. A pause or an expiry may have passed it by while it was suspended."""
    letters: dict[str, list[Letter]] = {}
    for alias, id in mail:
        context.emit(ev.MailResumed, alias, id)
        letters.setdefault(alias, []).append((yield alias, Lookup(id)).letter)
    for alias, own in letters.items():
        may_expire = any(letter.expires_at is not None for letter in own)
        yield from review(context, [alias], only_pauses=not may_expire)
        if any(letter.group for letter in own):
            yield from move_pool_mail(context, alias)


def _everyone(context: RouterContext) -> list[str]:
    return [OPERATOR, *context.state.directory.members]


@routines(cmd.Configure)
def _configure(context: RouterContext, configure: cmd.Configure) -> Routine[None]:
    config = _merged(context, configure.config) if configure.merges else configure.config
    context.emit(ev.Configured, CALLBOARD, config, configure.revision, configure.run_id)
    trim_dead_letters(context)
    most, stopped = config.limits.dead_letters, context.state.jobs.retryable
    while most is not None and len(stopped) > most:
        context.emit(ev.JobDiscarded, CALLBOARD, id=next(iter(stopped)))
    for account in context.state.suspended.halted:
        context.state.suspended.touch_lines(account)
    yield from review(context, _everyone(context))
    yield from take_stranded_mail(context)


def _merged(context: RouterContext, config: Config) -> Config:
    in_force = context.state.config
    if config.catalog is None and (stored := in_force.catalog):
        is_unsure = context.state.bound.since is None and may_have_been_mounted(stored)
        if stored.tools and (was_mounted(stored) or is_unsure):
            config = evolve(config, catalog=stored)
    return keeping_raises(config, in_force)


@routines(cmd.RaiseBudget)
def _raise_budget(context: RouterContext, request: cmd.RaiseBudget) -> Routine[None]:
    state, owner = context.state, ACCOUNT + request.account if request.account else request.alias
    is_in_config = request.alias == CALLBOARD  # a session may have joined with a budget
    budget = budget_in(state.config, owner) if is_in_config else (yield owner, GetBudget())
    if isinstance(raised := raised_by(request, budget), BadArgument):
        context.dispatcher.result = raised
    else:
        config = with_raise(state.config, owner, raised)
        yield from _configure(context, cmd.Configure(CALLBOARD, config, state.revision))


@routines(cmd.Charge)
def _charge(context: RouterContext, charge: cmd.Charge) -> Routine[None]:
    summary = context.state.sent(charge.cause)
    if charge.cause and context.is_local(charge.alias):
        summary = yield from context.find_send(charge.alias, charge.cause)
    thread, group, job = (summary.thread, summary.group, summary.job) if summary else (None,) * 3
    if job is None and charge.cause in context.state.jobs.running:
        job = charge.cause
    account = summary.account if summary else None
    if running := context.state.jobs.running.get(job or ""):
        account = running.terms.account
    if charge.key is not None and context.state.was_charged(charge.alias, charge.key, job):
        return
    context.dispatcher.result = True  # it counts
    context.emit(
        ev.Charged,
        charge.alias,
        tokens=charge.tokens,
        cost=charge.cost,
        model=charge.model,
        thread=thread,
        group=group,
        key=charge.key,
        job=job,
        call=charge.call,
        unpriced=charge.unpriced,
        account=account,
    )
    if job and job in context.state.jobs.ended:
        late = UsageRow()
        late.charge(charge.tokens, charge.cost, charge.call, charge.unpriced)
        reports.report_late_usage(context, report_of(job, late))
    if charge.unpriced:  # after that, since a job that ends here reports this charge as it ends
        model, has_usage = charge.model or charge.alias, charge.tokens > 0
        yield from stop_unless_bounded(
            context, charge.alias, job, account, model, has_usage=has_usage
        )
    yield from review(context, [charge.alias], charge.alias, only_pauses=True)


@routines(cmd.Bind)
def _bind(context: RouterContext, bind: cmd.Bind) -> None:
    if names := context.state.bound.new_among(bind.names):
        context.emit(ev.Bound, CALLBOARD, names=names)


@routines(cmd.Execute)
def _execute(context: RouterContext, run: cmd.Execute) -> None:
    cause = context.state.sent(run.cause)
    context.emit(
        ev.Executed,
        run.alias,
        tool=run.tool,
        path=run.path,
        seconds=run.seconds,
        reason=run.reason,
        thread=cause.thread if cause else None,
        job=cause.job if cause else None,
        values=run.values,
    )


@routines(cmd.Note)
def _note(context: RouterContext, note: cmd.Note) -> Routine[None]:
    cause = (yield from context.find_send(note.alias, note.cause)) if note.cause else None
    context.emit(
        ev.Noted,
        note.alias,
        kind=note.kind,
        text=note.text[:MOST_NOTED_CHARACTERS],
        thread=cause.thread if cause else None,
        job=cause.job if cause else None,
        tool=note.tool,
    )


@routines(cmd.Tick)
def _tick(context: RouterContext, tick: cmd.Tick) -> Routine[None]:
    if tick.alias == CALLBOARD:
        yield from _run_timers(context)
    yield from review(context, [tick.alias])
    yield from take_stranded_mail(context)


def _run_timers(context: RouterContext) -> Routine[None]:
    """End the jobs whose deadline has passed, and let the mail that is due go on."""
    state, now = context.state, context.dispatcher.now
    while state.timers and state.timers[0][0] <= now:
        at, id = heappop(state.timers)
        if job := state.jobs.running.get(id):
            if job.terms.deadline == at:  # a retry may have moved it
                yield from jobs.end_for_deadline(context, job)
        elif id.startswith(ACCOUNT_TIMER):
            state.suspended.touch_lines(id.removeprefix(ACCOUNT_TIMER))
        else:
            yield from admit_if_due(context, id)
    jobs.set_alarm(context)


@routines(Review)
def _review_one(context: RouterContext, request: Review) -> Routine[None]:
    yield from review(context, [request.alias], request.alias)
    yield from move_pool_mail(context, request.alias)


@routines(cmd.Check)
def _check(context: RouterContext, check: cmd.Check) -> Routine[None]:
    state = context.state
    cause = (yield from context.find_send(check.alias, check.cause)) if check.cause else None
    job = cause.job if cause else None
    if over := state.jobs.over_budget(job):
        yield from jobs.end_for_budget(context, *over)
    board_paused = context.dispatcher.now < state.spending.paused_until(state.config.budget)
    halt = job_was_stopped(context, job) or (
        yield check.alias, CheckHalt(check.cause, board_paused)
    )
    if halt and halt.reason is Reason.PAUSED and (why := state.pause_details.get(check.alias)):
        halt = Refusal(Reason.PAUSED, why)
    account, now = cause.account if cause else None, context.dispatcher.now
    if account and not halt and now < state.jobs.accounts.calls_halted_until(account):
        letter = (yield check.alias, Lookup(check.cause or "")).letter
        if not (letter and letter.skips_controls):
            halt = Refusal(Reason.BUDGET, f"the budget of the account {account} is spent")
    if check.unpriced and not halt:
        halt = yield from stop_unless_bounded(context, check.alias, job, account, check.unpriced)
    context.dispatcher.result = halt


@routines(cmd.Restart)
def _restart(context: RouterContext, restart: cmd.Restart) -> Routine[None]:
    # A handler that was only waiting is not to blame. Older logs do not say which message's it was.
    asks = [ask for ask in context.state.asks.values() if ask.blocks]
    spared = [ask.asker for ask in asks if ask.key and ask.started and not ask.handling]
    waiting = [(ask.asker, ask.handling) for ask in asks if ask.handling]
    context.emit(
        ev.Restarted,
        CALLBOARD,
        spared=tuple(dict.fromkeys(spared)),
        revision=restart.revision,
        waiting=tuple(dict.fromkeys(waiting)),
        run_id=restart.run_id,
        staying=restart.staying,
    )
    context.state.rebuild_timers()  # recovery has put back some that had gone off
    yield from _run_timers(context)
    yield from review(context, _everyone(context))


@routines(cmd.OffsetClock)
def _offset_clock(context: RouterContext, command: cmd.OffsetClock) -> None:
    context.emit(ev.ClockOffset, CALLBOARD, offset=command.offset)


@routines(cmd.Shutdown)
def _shutdown(context: RouterContext, shutdown: cmd.Shutdown) -> None:
    context.emit(ev.Stopped, CALLBOARD, shutdown.staying)
