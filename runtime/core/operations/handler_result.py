"""From what a handler returned or raised to the command that records it."""

from collections.abc import Callable, Collection, Iterator, Sequence

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import Halted, RetryLater
from callboard.actors.messages import Letter, Message
from callboard.actors.outcomes import FinalText, Reply
from callboard.core.base import validation

from .live_session import HandlerCall

_MOST_DETAIL = 500
_LEAST_POSTPONEMENT = 0.05  # seconds, so that `RetryLater(0)` cannot fill the log


def finish_of(alias: str, message: Message, value: object) -> cmd.Finish:
    """Raises `BadArgument` for a reply that cannot be sent."""
    id = message.id
    if isinstance(value, FinalText):
        told = message.sender in value.wrote_to
        data = validation.plain_json(value.data, mend=True)
        return cmd.Finish(alias, id, _reply_text(value.text), data=data, turn=id, told=told)
    if isinstance(value, str):
        return cmd.Finish(alias, id, _reply_text(value))
    if not isinstance(value, Reply):
        return cmd.Finish(alias, id)
    finish = cmd.Finish(alias, id, _reply_text(value.body))
    provisional = not validation.flag("final", value.final)
    return evolve(
        finish, data=validation.plain_json(value.data, mend=True), provisional=provisional
    )


def _reply_text(value: object) -> str:
    """It has been paid for, so a flaw in it is mended and not refused."""
    return validation.text(
        "the handler's reply", validation.mended(value) if isinstance(value, str) else value
    )


def ending_of_joined(
    ending: cmd.Command,
    joined: Sequence[Letter],
    reaches: Callable[[str], Collection[str]],
    call: HandlerCall,
) -> list[cmd.Command]:
    """The mail that joined a turn ends as its first message does.

    `reaches` gives, for a message's id, who gets the final text of a turn on it.
    """
    if isinstance(ending, cmd.Fail | cmd.Postpone):
        return [evolve(ending, id=letter.message.id) for letter in joined]
    if not isinstance(ending, cmd.Finish):
        return []
    endings: list[cmd.Command] = []
    # A sender of several messages gets the text once, unless it awaits several answers.
    reached = {*reaches(call.id)}
    for message in (letter.message for letter in joined):
        told = message.sender in call.wrote_to or (
            message.sender in reached and not message.question
        )
        endings.append(evolve(ending, id=message.id, changes=(), said=(), told=told))
        reached.update(reaches(message.id))
    return endings


def postponement_of(alias: str, call: HandlerCall, error: BaseException) -> cmd.Postpone | None:
    """`None` if the error is a failure. Raises `BadArgument` for a bad `RetryLater`."""
    errors = list(_leaves(error))
    later = [error.seconds for error in errors if isinstance(error, RetryLater)]
    halts = sum(call.told_to_halt and isinstance(error, Halted) for error in errors)
    if len(later) + halts < len(errors):
        return None
    if halts:
        return cmd.Postpone(alias, call.id)
    seconds = max(validation.amount("RetryLater's seconds", each) for each in later)
    return cmd.Postpone(alias, call.id, max(seconds, _LEAST_POSTPONEMENT))


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """A task group wraps what its tasks raise."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error


def describe(error: BaseException) -> str:
    """An exception as one short line of well-formed text."""
    try:
        words = " ".join(str(error)[:_MOST_DETAIL].split())
    except Exception:
        words = ""
    told = f"the handler raised {type(error).__name__}" + (f": {words}" if words else "")
    return told.encode(errors="replace").decode()
