"""What a command may read or change that is not in the state, and so may be in the archive.

The mail that is in hand, and all of a job that may go on, never leave: see `idle.py`.
"""

from collections.abc import Iterator

from .. import commands as cmd
from ..messages import conversation_id, step_of
from ..router.recent_sends import key_name
from ..router.state import RouterState
from .rows import Kind

Need = tuple[Kind, str]
_WITH_CAUSE = (cmd.Charge, cmd.Check, cmd.Note, cmd.Execute, cmd.BeginRequest)
_WITH_JOB = (cmd.Cancel, cmd.AwaitJob, cmd.ReportTests, cmd.CloseBranch)
# Most commands are about mail in hand.
MAY_NEED = frozenset(
    {cmd.Send, cmd.AskAll, cmd.Relay, cmd.RetryJob, cmd.RunSchedule, cmd.ChangeState, cmd.Arrive}
).union(_WITH_CAUSE, _WITH_JOB)


def needs(state: RouterState, command: cmd.Command) -> list[Need]:
    """Ask again after a `Recall`, since what that brings may refer to more."""
    kinds = state.archive.kinds
    return [need for need in _needs(state, command) if need[0] in kinds] if kinds else []


def _needs(state: RouterState, command: cmd.Command) -> Iterator[Need]:
    if isinstance(command, cmd.Send):
        yield from _of_send(state, command)
    elif isinstance(command, _WITH_CAUSE):
        yield from _of_mail(state, command.cause)
        key = command.key if isinstance(command, cmd.Charge) else None
        if key is not None and (name := key_name(command.alias, key)) not in state.charge_keys:
            yield Kind.CHARGE, name
    elif isinstance(command, _WITH_JOB):
        yield from _of_job(state, command.job)
    elif isinstance(command, cmd.Relay):
        yield from _of_mail(state, command.id)
    elif isinstance(command, cmd.RetryJob):
        yield from _of_job(state, command.id)
    elif isinstance(command, cmd.RunSchedule):
        if schedule := state.config.schedules.get(command.name):
            yield from _of_conversation(state, schedule.account, schedule.conversation)
    elif isinstance(command, cmd.ChangeState):
        names = (change.conversation for change in command.changes if change.conversation)
        yield from ((Kind.CONVERSATION, n) for n in names if n not in state.archive.conversations)
    elif isinstance(command, cmd.Arrive):
        letter, message, report = command.letter, command.letter.message, command.waybill.report
        for id in (message.id, message.thread, message.reply_to, letter.cause, letter.root):
            yield from _of_mail(state, id)
        for id in (message.job, letter.parent_job, report.id if report else None):
            yield from _of_job(state, id)


def _of_send(state: RouterState, send: cmd.Send) -> Iterator[Need]:
    yield from _of_mail(state, send.cause)
    if send.handling != send.cause:
        yield from _of_mail(state, send.handling)
    if send.account or send.conversation:  # a child may add a name to its parent's
        yield from _of_conversation(state, send.account, send.conversation)
        if (sent := state.sent(send.handling or send.cause)) and sent.account:
            yield from _of_conversation(state, sent.account, send.conversation)
    if send.key and not step_of(send.key):
        for key in state.keys_of(send):
            if used := state.used_key(send.alias, key):
                yield from _of_mail(state, used.outcome.id)
            else:
                yield Kind.KEY, key_name(send.alias, key)


def _of_mail(state: RouterState, id: str | None) -> Iterator[Need]:
    if not id:
        return
    if (sent := state.sent(id)) is None:
        yield Kind.MAIL, id
    elif sent.job not in state.jobs.running:
        yield from _of_job(state, sent.job)
        yield from _of_conversation(state, sent.account, sent.conversation)


def _of_job(state: RouterState, id: str | None) -> Iterator[Need]:
    """With those around it, since what it uses late counts for them too."""
    while id and (ended := state.jobs.ended.get(id)):
        id = ended.parent
    if id and id not in state.jobs.running:
        yield Kind.JOB, id


def _of_conversation(
    state: RouterState, account: str | None, conversation: str | None
) -> Iterator[Need]:
    name = conversation_id(account, conversation)
    if name and name not in state.archive.conversations:
        yield Kind.CONVERSATION, name
