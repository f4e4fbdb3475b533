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


@tracks_threads(ev.Refused, ev.Forwarded, ev.Dropped, ev.DeadLettered)
def _may_be_lost(state: RouterState, event: ev.MailEvent) -> None:
    _track_until_handled(state, event.letter)


def _track_until_handled(state: RouterState, letter: Letter) -> None:
    """If the handler that sent it has yet to return."""
    message, handling = letter.message, step_of(letter.key)
    if handling is None or message.job or letter.ask or letter.starts or not letter.wakes:
        return
    name = key_name(message.sender, handling)
    is_new = message.id == f"m{state.record}{state.remote.id_suffix}"
    is_in_hand = (is_new or name in state.steps) and name not in state.shelf.jobs
    if is_in_hand and letter.cause == handling and message.hops:  # or its thread is another
        state.work.scopes.setdefault(scope := thread_scope(message.thread), {})
        state.work.add(scope, TURN + message.sender, handling, Hold.NONE)
