"""Tracking a thread outside any job from its first loss, ahead of any provisional reply.

A thread is otherwise tracked only once it has such a reply. But a handler's send may be refused
before the handler returns "I have asked the coder", and that text must not go out either.
"""

from .. import events as ev
from ..dispatcher import TypeRegistry
from ..messages import Letter, step_of
from .recent_sends import key_name
from .state import RouterState
from .work import TURN, Hold, thread_scope

# Applied before all else, so that the loss finds its thread tracked.
tracks_threads = TypeRegistry()


@tracks_threads(ev.Decided)
def _decided(state: RouterState, event: ev.Decided) -> None:
    if event.delivery.reason and event.letter.node is None:
        _track_until_handled(state, event.letter)


@tracks_threads(ev.Refused, ev.Forwarded, ev.Dropped, ev.DeadLettered, ev.KeyReused)
def _may_be_lost(state: RouterState, event: ev.MailEvent) -> None:
    _track_until_handled(state, event.letter)
    if event.letter.answer and not (event.message.job or isinstance(event, ev.Forwarded)):
        _track_for_questioner(state, event.letter)


def _track_for_questioner(state: RouterState, reply: Letter) -> None:
    """A reply may be lost before the handler that sent its question has returned."""
    question = state.sent(reply.message.reply_to)
    if question and question.cause and question.hops and not question.unanswered_ask:
        name = key_name(question.sender, question.cause)
        if name in state.steps and name not in state.shelf.jobs:
            _track(state, question.thread, question.sender, question.cause)


def _track_until_handled(state: RouterState, letter: Letter) -> None:
    """If the handler that sent it has yet to return."""
    message, handling = letter.message, step_of(letter.key) or letter.led_by
    if handling is None or message.job or letter.ask or letter.starts or not letter.wakes:
        return
    name = key_name(message.sender, handling)
    is_new = message.id == f"m{state.record}{state.remote.id_suffix}"
    is_in_hand = (is_new or name in state.steps) and name not in state.shelf.jobs
    if is_in_hand and letter.cause == handling and message.hops:  # or its thread is another
        _track(state, message.thread, message.sender, handling)


def _track(state: RouterState, thread: str, alias: str, handling: str) -> None:
    state.work.scopes.setdefault(scope := thread_scope(thread), {})
    state.work.add(scope, TURN + alias, handling, Hold.NONE)
