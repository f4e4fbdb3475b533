"""Moving a pool's unstarted mail from a member that is offline or paused to one that is not."""

from attrs import evolve

from .. import events as ev
from ..messages import Letter, Reason, Status
from ..protocol import ListMovable, MovePoolMail, WouldAccept
from ..topologies import TOPOLOGIES
from .context import RouterContext, Routine, routines
from .fanout import pick
from .recent_sends import key_name


def take_stranded_mail(context: RouterContext) -> Routine[None]:
    """For when a member may have become able to take it."""
    for alias in sorted(context.state.maybe_stranded):
        yield from move_pool_mail(context, alias)


@routines(MovePoolMail)
def _move_pool_mail(context: RouterContext, request: MovePoolMail) -> Routine[None]:
    yield from move_pool_mail(context, request.alias)


def move_pool_mail(context: RouterContext, alias: str) -> Routine[None]:
    state = context.state
    letters: list[Letter] = []
    if state.is_unavailable(alias) and context.is_local(alias):
        letters = [letter for letter in (yield alias, ListMovable()) if _is_pooled(context, letter)]
    if not letters:
        state.maybe_stranded.discard(alias)
    for letter in letters:
        if key_name(alias, letter.message.id) not in state.steps:
            yield from _move(context, alias, evolve(letter, unmetered=True))


def _is_pooled(context: RouterContext, letter: Letter) -> bool:
    group = context.state.directory.group(letter.group or "")
    return group is not None and TOPOLOGIES[group.topology].picks_one


def _move(context: RouterContext, alias: str, letter: Letter) -> Routine[None]:
    state, members = context.state, context.state.directory.members
    candidates = tuple(
        other
        for other in state.directory.members_of(letter.group or "")
        if members[other].online and not members[other].node
        if other != letter.message.sender and not state.is_unavailable(other)
    )
    offer = evolve(context.offer(letter), board_exceeded=None, turn_paid=True)
    best, fallbacks = yield from pick(context, letter, candidates, offer)
    takes_it = fallbacks is not None and (yield best[0], WouldAccept(offer)).delivery.status
    if takes_it is Status.DELIVERED:
        context.emit(ev.Dropped, alias, letter=letter, reason=Reason.MOVED)
        context.emit(ev.Rerouted, best[0], id=letter.message.id)
        yield best[0], offer
