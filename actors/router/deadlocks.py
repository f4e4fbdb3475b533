"""Finding handlers that wait for each other, where no single ask could be refused for it.

`asks.cycle` refuses the ask that would close a ring of asks on one node. But a wait may also run
through a provisional reply, a job's other mail, a conversation's queue or another node. Say that A
asks a lead, the lead delegates to C and replies provisionally, and C then asks A, who has no place.

So whenever something has begun to wait, or has less left to wait for, a search goes from it to all
that could end its wait. It stops at the first thing that can move, or that it cannot find: that
may be a reply on its way. If nothing can move, and the search has come back to its start, the
newest of those waits fails as `ask_cycle`. Where it leads to another node, it goes on there as a
`Probe`. Mail between two nodes keeps its order, so a probe overtakes no reply.
"""

from collections.abc import Iterable

from attrs import evolve

from ..jobs import JobReport, Probe, Standing
from ..messages import Reason, WaitsFor
from ..names import listed
from ..protocol import Lookup, WithdrawUnread
from . import asks, provisional
from .context import RouterContext, Routine
from .recent_sends import OpenAsk
from .remote import reports
from .remote.outgoing import recall
from .state import RouterState
from .tracking import may_be_awaited, provisional_in
from .work import ANSWER, ASK, CHILD, DEFERRED, NODE, REMOTE, Hold

_MOST_SEARCHED = 2_000

# A place is a node, a kind, and that kind's two or three names, with spaces between them.
_MAIL = "mail"  # an alias and an id: that message, until it is handled and answered
_JOB = "job"  # its id: all its work on that node
_DEBT = "debt"  # a scope, a node and a `seq`: all that this send has caused
_Places = list[str]  # what something waits for; none if it can move


def search_from_mail(context: RouterContext, alias: str, id: str) -> Routine[None]:
    waits = context.state.waits_of.get(alias, {}).get(id, {})
    if not any(_can_move(context.state, ask) for ask in waits.values()):
        yield from _search_from(context, _mail(context, alias, id))


def _can_move(state: RouterState, ask: OpenAsk) -> bool:
    """True only where a search would stop at this ask, as it does at most of them."""
    may_lead_on = state.deferred or state.suspended.mail or state.remote.identity
    return not (may_lead_on or ask.job or ask.recipient in state.waits_of)


def search_from_scope(context: RouterContext, scope: str) -> Routine[None]:
    state, here = context.state, _here(context.state)
    head = state.jobs.head_of(scope) if scope in state.work.watched else None
    if head and head.standing is Standing.ACTIVE and state.jobs.beside(head).queued:
        yield from _search_from(context, f"{here} {_JOB} {head.terms.id}")
    if scope not in state.work.scopes or not may_be_awaited(state, scope):
        return
    starts = [_mail(context, r.message.sender, r.cause or "") for r in provisional_in(state, scope)]
    if debts := state.work.debts.get(scope):
        starts += [f"{here} {_DEBT} {scope} {name}" for name in debts.owed]
    if (job := state.jobs.running.get(scope)) and job.waits:
        starts.append(f"{here} {_JOB} {scope}")
    for start in starts:
        yield from _search_from(context, start)


def _search_from(context: RouterContext, start: str) -> Routine[None]:
    yield from search(context, Probe(seen=(start,), ahead=(start,)))


def search(context: RouterContext, probe: Probe) -> Routine[None]:
    state, here = context.state, _here(context.state)
    seen, ahead, elsewhere = dict.fromkeys(probe.seen), list(probe.ahead), []
    while ahead:
        node, kind, *names = (place := ahead.pop()).split(" ")
        if node != here:
            elsewhere.append(place)
            continue
        if kind == _MAIL and (waits := state.waits_of.get(names[0], {}).get(names[1])):
            probe = _with_waits(probe, here, waits)
            places = [_asked_of(context, id, ask) for id, ask in waits.items()]
        else:
            places = yield from _awaited_by(context, kind, names)
        if not places or len(seen) > _MOST_SEARCHED:
            return
        if probe.seen[0] in places:
            probe = evolve(probe, is_ring=True)
        ahead += [each for each in dict.fromkeys(places) if each not in seen]
        seen |= dict.fromkeys(places)
    if elsewhere:
        next_node = elsewhere[-1].partition(" ")[0]
    elif not (probe.is_ring and probe.newest):
        return
    elif (next_node := probe.newest_node) == here:
        yield from _break(context, probe.newest, probe.waiters)
        return
    probe = evolve(probe, seen=(*seen,), ahead=(*elsewhere,))
    reports.send(context, next_node, JobReport(id="", probe=probe))


def _with_waits(probe: Probe, here: str, waits: dict[str, OpenAsk]) -> Probe:
    id, ask = next(reversed(waits.items()))
    if (ask.at, id) > (probe.newest_at, probe.newest):
        probe = evolve(probe, newest=id, newest_at=ask.at, newest_node=here)
    return evolve(probe, waiters=tuple(sorted({*probe.waiters, ask.asker})))


def _break(context: RouterContext, id: str, waiters: tuple[str, ...]) -> Routine[None]:
    if (ask := context.state.asks.get(id)) is None:
        return
    if ask.job:
        pass  # the job goes on, whoever waits for it
    elif node := context.node_of(ask.recipient):
        recall(context, node, ask.asker, ask.recipient, id)
    elif context.is_local(ask.recipient):
        yield ask.recipient, WithdrawUnread(id)
    detail = (
        f"The work that this waits for needs a handler that is itself waiting ({listed(waiters)}), "
        "so it could never end. Answer first, use send, or raise concurrency."
    )
    asks.fail(context, ask.asker, id, ask.key, Reason.ASK_CYCLE, detail)


def _awaited_by(context: RouterContext, kind: str, names: list[str]) -> Routine[_Places]:
    state, scope = context.state, names[0]
    if kind == _MAIL:
        return (yield from _awaited_by_mail(context, *names))
    if scope not in state.work.scopes:
        return []
    if kind == _JOB:
        return _places_of(context, scope, state.work.items(scope, least=Hold.WAITING))
    return _places_of(context, scope, reports.work_for_debts(state, scope).get(" ".join(names[1:])))


def _awaited_by_mail(context: RouterContext, alias: str, id: str) -> Routine[_Places]:
    state, calls = context.state, context.state.waits_of.get(alias, {})
    if not context.is_local(alias):
        return []
    if letter := (yield alias, Lookup(id, or_last_read=False)).letter:
        if _waits_its_turn(state, alias, id):
            jobs = state.jobs.conversations.get(letter.audience)
            return [f"{_here(state)} {_JOB} {job}" for job in jobs.active] if jobs else []
        thread = letter.message.thread
        if not asks.may_block(state, alias, thread):
            return []
        # A call in its thread holds it up alone, whatever the others do.
        alone = [call for call in calls if asks.is_blocked(state, (call,), alias, thread)]
        is_blocked = alone or asks.is_blocked(state, calls.keys(), alias, thread)
        return [_mail(context, alias, call) for call in alone or calls] if is_blocked else []
    sent = state.sent(id)
    scope = state.work.scope_for(sent.job, sent.thread) if sent else None
    for reply in provisional_in(state, scope) if scope else ():
        if scope and (reply.message.sender, reply.cause) == (alias, id):
            return _places_of(context, scope, provisional.work_behind(state, scope, reply))
    job = state.jobs.running.get(id)
    return [f"{job.terms.home or _here(state)} {_JOB} {id}"] if job and not job.answer else []


def _places_of(
    context: RouterContext, scope: str, items: Iterable[tuple[str, str]] | None
) -> _Places:
    places = []
    for holder, id in items or ():
        if (place := _place_of(context, scope, holder, id)) is None:
            return []
        places.append(place)
    return places


def _place_of(context: RouterContext, scope: str, holder: str, id: str) -> str | None:
    """`None` for an item of work that can move."""
    state, here = context.state, _here(context.state)
    if holder == ASK:
        return _asked_of(context, id, state.asks[id])
    if holder == CHILD:
        return f"{here} {_JOB} {id}"
    if holder == DEFERRED:
        kept = state.deferred[id]
        return _mail(context, kept.alias, kept.letter.cause or "") if kept.provisional else None
    if holder == ANSWER:
        holder = state.jobs.running[id].terms.recipient
    elif holder.startswith(REMOTE):
        _, node, seq, _ = holder.split(":")
        return f"{node} {_DEBT} {scope} {here} {seq}"
    elif holder.startswith(NODE):
        return f"{holder.removeprefix(NODE)} {_JOB} {scope}"
    may_be_stuck = holder in state.waits_of or _waits_its_turn(state, holder, id)
    return _mail(context, holder, id) if may_be_stuck else None


def _waits_its_turn(state: RouterState, alias: str, id: str) -> bool:
    return state.suspended.reason(alias, id) is WaitsFor.CONVERSATION


def _asked_of(context: RouterContext, id: str, ask: OpenAsk) -> str:
    return _mail(context, ask.recipient, ask.job or id)


def _mail(context: RouterContext, alias: str, id: str) -> str:
    return f"{context.node_of(alias) or _here(context.state)} {_MAIL} {alias} {id}"


def _here(state: RouterState) -> str:
    return state.remote.identity.node if state.remote.identity else ""
