"""A recorded command, in terms of the messages that a what-if has."""

from collections.abc import Mapping

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.errors import BadArgument
from callboard.actors.jobs import StateChange
from callboard.actors.messages import Letter, step_key, step_of
from callboard.actors.view import BoardView

from .event_queries import Events, has_send, sent

_ON_A_MESSAGE = (
    cmd.Start | cmd.Finish | cmd.Fail | cmd.Postpone | cmd.AwaitApproval | cmd.ReportConflict
)
_CONFLICT = (StateChange("", read=-1),)  # no key ever has this version


def without_state(record: Record) -> Record:
    """A what-if keeps no session's state, since each change is an edit of all those before it.

    Only a conflict bears on the mail, so that is kept just where the record had one.
    """
    finish = record.command
    if not (isinstance(finish, cmd.Finish) and finish.changes):
        return record
    events = tuple(event for event in record.events if not isinstance(event, ev.StateChanged))
    changes = _CONFLICT if len(events) == len(record.events) else ()
    return evolve(record, command=evolve(finish, changes=changes), events=events)


def conversations_kept(record: Record) -> tuple[StateChange, ...]:
    """Empty changes to the conversations that it keeps memory of: a pool's picks follow those."""
    changes = (c for e in record.events if isinstance(e, ev.StateChanged) for c in e.changes)
    names = dict.fromkeys(change.conversation for change in changes if change.conversation)
    return tuple(StateChange("", conversation=name) for name in names)


def causes_of(command: cmd.Command) -> list[str]:
    """The messages without which this command would not have been given."""
    ids: tuple[str | None, ...] = ()
    if isinstance(command, cmd.Send):
        ids = command.handling, command.cause
    elif isinstance(command, cmd.Charge | cmd.Check | cmd.Note):
        ids = (command.cause,)
    elif isinstance(command, _ON_A_MESSAGE | cmd.Relay):
        ids = (command.id,)
    elif isinstance(command, cmd.AwaitJob):
        ids = (command.handling,)
    elif isinstance(command, cmd.Cancel):
        ids = (command.job,)
    return [id for id in ids if id]


def with_causes(
    command: cmd.Command, letters: Mapping[str, Letter], view: BoardView, *, is_send: bool
) -> cmd.Command | None:
    """`letters` has what came in place of some of its causes. `None` if it has no point here."""
    ids = {id: letter.message.id for id, letter in letters.items()}
    if isinstance(command, cmd.Send):
        return _send(command, ids, view, is_send)
    if isinstance(command, cmd.AwaitJob):
        mail = view.find_mail(command.alias, id := ids.get(command.handling, command.handling))
        return evolve(command, handling=id) if mail and mail.in_handler else None
    if isinstance(command, cmd.Finish) and command.turn and not is_send:
        command = evolve(command, told=True)  # its final text was no reply, however the mail came
    if isinstance(command, cmd.Finish) and command.changes:
        mail = view.find_mail(command.alias, id := ids.get(command.id, command.id))
        return evolve(command, id=id) if mail and mail.in_handler else None
    if not letters or isinstance(command, cmd.Cancel):
        return command
    (letter,) = letters.values()
    message = letter.message
    if isinstance(command, cmd.Charge | cmd.Check | cmd.Note):
        return evolve(command, cause=message.id)
    if isinstance(command, cmd.Relay):
        return cmd.Relay(command.alias, message.id, message.body, message.data)
    assert isinstance(command, _ON_A_MESSAGE)
    # Mail that came sooner than in the record is already acknowledged, but its reply is still due.
    gone = not (view.find_mail(command.alias, message.id) or letter.is_notice)
    if gone and is_send and isinstance(command, cmd.Finish) and command.reply is not None:
        return cmd.Send(
            command.alias,
            to=message.sender,
            body=command.reply,
            data=command.data,
            cause=message.id,
            is_reply=True,
            withheld=command.withheld,
        )
    if isinstance(command, cmd.Finish) and command.turn == command.id:
        return evolve(command, id=message.id, turn=message.id)
    return evolve(command, id=message.id)


def second_try(
    command: cmd.Command, result: object, recorded: Events, replayed: Events
) -> cmd.Command | None:
    """What to run after a command that came to nothing here, unlike in the record."""
    if isinstance(command, cmd.Retry) and isinstance(result, BadArgument):  # no such step here
        return evolve(command, keep=(), redo=())
    if not (isinstance(command, cmd.Send) and command.key and (command.ask or command.starts)):
        return None
    # A try that the record refused has used its key here, but the recorded work is on this one.
    is_new = any(isinstance(e, ev.Asked | ev.JobStarted) for e in recorded) and sent(recorded)
    if is_new and command.handling and not has_send(replayed, command.alias):
        return evolve(command, key=None, again=True)
    return None


def _send(send: cmd.Send, ids: Mapping[str, str], view: BoardView, is_new: bool) -> cmd.Send | None:
    key, handling = send.key, ids.get(send.handling or "", send.handling)
    if key and handling and step_of(key):
        if view.find_mail(send.alias, handling):
            key = step_key(handling, key.split("\t", 2)[2])
        elif is_new:
            key = None  # a step key is freed when its message leaves the mailbox, and this has
        else:
            return None  # it only resumes an earlier ask
    return evolve(send, cause=ids.get(send.cause or "", send.cause), handling=handling, key=key)
