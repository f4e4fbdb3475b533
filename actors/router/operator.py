"""The operator's commands: held mail, pausing, and withdrawing a sender's mail."""

from .. import commands as cmd
from .. import events as ev
from ..errors import NotFound, not_held
from ..messages import CALLBOARD, OPERATOR, Letter, Reason
from ..protocol import Lookup, WithdrawSent
from . import asks, notices
from .context import RouterContext, Routine, routines
from .deferral import admit_if_due, meant_for
from .fanout import deliver, outcome_of
from .stranded import move_pool_mail, take_stranded_mail
from .tracking import provisional_in


@routines(cmd.Release)
def _release(context: RouterContext, release: cmd.Release) -> Routine[None]:
    if letter := (yield release.alias, Lookup(release.id, held=True)).letter:
        offer = context.offer(letter, ev.Released)
        verdicts = yield from deliver(context, offer, (release.alias,))
        context.dispatcher.result = outcome_of(letter, verdicts)
        yield from move_pool_mail(context, release.alias)
    else:
        context.dispatcher.result = not_held(release.id, release.alias)


@routines(cmd.Pause)
def _pause(context: RouterContext, pause: cmd.Pause) -> Routine[None]:
    if pause.alias not in context.state.operator_paused:
        context.emit(ev.OperatorPaused, pause.alias)
        yield from move_pool_mail(context, pause.alias)


@routines(cmd.Resume)
def _resume(context: RouterContext, resume: cmd.Resume) -> Routine[None]:
    state = context.state
    if resume.alias not in state.operator_paused:
        if node := context.node_of(resume.alias):
            detail = f"{resume.alias} lives on node {node}: do this there"
            context.dispatcher.result = NotFound(detail)
        elif resume.alias != CALLBOARD and not context.is_local(resume.alias):
            context.dispatcher.result = NotFound(f"no session here has the alias {resume.alias!r}")
        return
    context.emit(ev.OperatorResumed, resume.alias)
    for kept in sorted(state.deferred.values(), key=meant_for):
        yield from admit_if_due(context, kept.message.id)
    state.work.touched |= {s: None for s in state.work.scopes if provisional_in(state, s)}
    yield from take_stranded_mail(context)


@routines(cmd.WithdrawFrom)
def _withdraw_from(context: RouterContext, request: cmd.WithdrawFrom) -> Routine[None]:
    """The result is how many messages were removed."""
    state, sender = context.state, request.sender
    withdrawn: list[tuple[str, Letter]] = []
    for alias in filter(context.is_local, [OPERATOR, *state.directory.members]):
        withdrawn += [(alias, letter) for letter in (yield alias, WithdrawSent(sender))]
    for kept in [event for event in state.deferred.values() if event.alias == sender]:
        context.emit(ev.DeferralEnded, sender, id=kept.message.id, reason=Reason.WITHDRAWN)
        withdrawn.append((kept.message.to, kept.letter))
    body = "The operator withdrew it unread. Do not resend it."
    for alias, letter in withdrawn:
        if letter.ask or letter.starts or letter.message.question:
            # Another node takes `withdrawn` for the asker's own doing, and would ask again.
            reason = Reason.REJECTED if letter.node else Reason.WITHDRAWN
            yield from notices.tell_sender(context, letter, alias, reason, body)
        elif letter.returned and (ask := state.asks.get(letter.cause or "")):
            asks.fail(context, ask.asker, letter.cause or "", ask.key, Reason.WITHDRAWN, body)
    context.dispatcher.result = len(withdrawn)
