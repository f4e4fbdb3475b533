"""Forgetting an account, a conversation or a job: the work that it stops, and what it refuses.

`erasure.py` takes the texts out of the state. The runtime then takes them out of the log, and says
so with `EndErasure`. Until then the subject is in `erasing`, so that a restart goes on with that.
"""

from .. import commands as cmd
from .. import events as ev
from ..errors import BadArgument
from ..jobs import JobState
from ..messages import CALLBOARD, FORGOTTEN_TEXT, OPERATOR, Reason, hashed
from ..outcomes import Refusal
from ..protocol import DropMail, ListForgotten
from . import asks, jobs
from .context import RouterContext, Routine, routines
from .state import RouterState, applies

_FORGOTTEN = "It was forgotten, at the operator's request."


@routines(cmd.Forget)
def _forget(context: RouterContext, forget: cmd.Forget) -> Routine[None]:
    """The result is the number of its record."""
    state, table = context.state, context.state.jobs
    if state.remote.identity:
        context.dispatcher.result = BadArgument(
            "a cluster's node cannot forget, since other nodes have copies of its mail: "
            "start each node on a new log"
        )
        return
    context.emit(ev.Forgotten, CALLBOARD, forget.subject)
    for id in [id for id, job in table.running.items() if job.forgotten]:
        if job := table.running.get(id):
            yield from jobs.end(context, job, JobState.CANCELLED, Reason.FORGOTTEN, FORGOTTEN_TEXT)
    for id in [id for id, stopped in table.retryable.items() if stopped.job.forgotten]:
        context.emit(ev.JobDiscarded, CALLBOARD, id=id)
    for id, ask in list(state.asks.items()):
        if (sent := state.sent(id)) and sent.forgotten:
            asks.fail(context, ask.asker, id, ask.key, Reason.FORGOTTEN, FORGOTTEN_TEXT)
    for alias in filter(context.is_local, [OPERATOR, *state.directory.members]):
        for id in (yield alias, ListForgotten()):
            yield alias, DropMail(id, Reason.FORGOTTEN)
    for kept in [each for each in state.deferred.values() if each.letter.forgotten]:
        context.emit(ev.DeferralEnded, kept.alias, id=kept.message.id, reason=Reason.FORGOTTEN)
    for dead in [each for each in state.dead.values() if each.letter.forgotten]:
        context.emit(ev.Discarded, dead.alias, id=dead.message.id)
    context.dispatcher.result = state.record


@routines(cmd.EndErasure)
def _end_erasure(context: RouterContext, end: cmd.EndErasure) -> None:
    if str(end.record) in context.state.erasing:
        context.emit(ev.ErasureEnded, CALLBOARD, end.record)


@applies(ev.Forgotten)
def _forgotten(state: RouterState, event: ev.Forgotten) -> None:
    state.erasing[str(state.record)], state.has_forgotten = event.subject, True


@applies(ev.ErasureEnded)
def _erasure_ended(state: RouterState, event: ev.ErasureEnded) -> None:
    del state.erasing[str(event.record)]


def refusal_of(state: RouterState, send: cmd.Send) -> Refusal | None:
    """For a send that would bring forgotten text back. It is not logged at all."""
    for id in (send.handling, send.cause if send.is_reply else None):
        if (sent := state.sent(id)) and sent.forgotten:
            detail = f"The message {id} is gone. {_FORGOTTEN} Stop work on it."
            return Refusal(Reason.FORGOTTEN, detail)
    for key in state.keys_of(send):
        if used := state.used_key(send.alias, hashed(key)):
            detail = f"The key was used for {used.outcome.id}. {_FORGOTTEN} Use a new key."
            return Refusal(Reason.FORGOTTEN, detail)
    return None


def is_for_forgotten(state: RouterState, command: cmd.Command) -> bool:
    """It reports on work that went on after it was forgotten, as a thread does."""
    if isinstance(command, cmd.Note | cmd.Execute):
        return bool((sent := state.sent(command.cause)) and sent.forgotten)
    ended = state.jobs.ended.get(command.job) if isinstance(command, cmd.CloseBranch) else None
    return ended is not None and ended.forgotten
