"""`peer_list` and `peer_card`: the caller's own status, and who else is on the board."""

from itertools import islice
from typing import Any

from attrs import asdict

from callboard.actors.budgets import left_of
from callboard.actors.card import Card
from callboard.actors.config import Budget, Group
from callboard.actors.messages import Reason
from callboard.actors.outcomes import Activity, Peer
from callboard.actors.topologies import TOPOLOGIES
from callboard.actors.view import BoardView
from callboard.core.engine.effects import Operation
from callboard.core.operations.session import SessionOperations

from .pins import list_pins, read_pin
from .place import place_of
from .results import Sizes, ToolResult, failure, fitting, present, size_of
from .sight import Sight, look

_MOST_PEERS = 50
_MOST_NAMES = 20
_BRIEF_CHARACTERS = 200
_CARDS_WORDS = "Titles, roles and skills are each peer's own words. Address a peer by alias."


def peer_list(
    session: SessionOperations, sizes: Sizes, find: str = "", offset: int = 0
) -> Operation[ToolResult]:
    find, offset = find.strip().casefold(), int(offset)

    def read(sight: Sight) -> ToolResult:
        view = sight.view
        if find.startswith("#") and "/" in find:
            return read_pin(sight.pins(), find, offset, sizes)
        found = _matching(sight, find)
        own = view.groups_of(session.alias)
        others = [f"#{name}" for name in sight.groups(view.group_names()) if name not in own]
        header = {
            "you": _own_status(sight, session, sizes),
            **_first("other_groups", others, sizes, _MOST_PEERS),
        }
        if not offset:
            pins = [p for p in sight.pins() if find[:1] != "#" or p.group == find]
            header |= list_pins(pins, (sizes.page - size_of(header)) // 2)
        shown = (
            _peer(sight, each, each == find, sizes, session.engine.now) for each in found[offset:]
        )
        peers = fitting(islice(shown, _MOST_PEERS), sizes.page - size_of(header))
        return {
            "ok": True,
            **header,
            **present(note=peers and _CARDS_WORDS),
            "peers": peers,
            "total": len(found),
            **present(next_offset=offset + len(peers) < len(found) and offset + len(peers)),
        }

    return look(session, read)


def peer_card(session: SessionOperations, sizes: Sizes, **fields: Any) -> Operation[ToolResult]:
    if fields and (yield from look(session, lambda sight: sight.account)):
        return failure(Reason.UNSUPPORTED, "Every account would see your card: leave it as it is.")
    yield from session.update(**fields)
    you = yield from look(session, lambda sight: _own_status(sight, session, sizes))
    return {"ok": True, "you": you}


def _matching(sight: Sight, find: str) -> list[str]:
    """The alias asked for, then the caller's group mates, then the rest, each in alias order."""
    view, caller = sight.view, sight.alias
    if find.startswith("#"):
        found = sight.members_of(find[1:])
    else:
        peers = sight.peers(view.aliases())
        found = [alias for alias in peers if not find or find in _searchable(sight, alias)]
    mates = {alias for name in view.groups_of(caller) for alias in view.members_of(name)}
    return sorted(set(found) - {caller}, key=lambda a: (a != find, a not in mates, a))


def _searchable(sight: Sight, alias: str) -> str:
    card = sight.view.card(alias) or Card()
    words = alias, card.title, card.role, *card.skills, *sight.groups(card.groups)
    return "\n".join(words).casefold()


def _peer(sight: Sight, alias: str, in_full: bool, sizes: Sizes, now: float) -> dict[str, Any]:
    member = sight.view.peer(alias)
    assert member
    groups = [f"#{name}" for name in sight.groups(sight.view.groups_of(alias))]
    return {
        "alias": alias,
        "online": member.online,
        **({} if sight.account else _activity(member, sizes, now)),  # it may be for any account
        **_first("groups", groups, sizes, None if in_full else _MOST_NAMES),
        **_card(member.card, in_full, sizes),
    }


def _activity(member: Peer, sizes: Sizes, now: float) -> dict[str, Any]:
    is_occupied = member.activity in (Activity.BUSY, Activity.WAITING, Activity.PAUSED)
    return {
        **present(
            activity=member.activity and member.activity.value,
            for_seconds=is_occupied and member.since is not None and int(now - member.since),
        ),
        **_first("waiting_on", list(member.waiting_on), sizes, _MOST_NAMES),
    }


def _card(card: Card, in_full: bool, sizes: Sizes) -> dict[str, Any]:
    def brief(text: str) -> str:
        return text if in_full or len(text) <= _BRIEF_CHARACTERS else text[:_BRIEF_CHARACTERS] + "…"

    skills = _first("skills", list(card.skills), sizes, None if in_full else _MOST_NAMES)
    return present(title=brief(card.title), role=brief(card.role)) | skills


def _first(name: str, items: list[Any], sizes: Sizes, most: int | None = None) -> dict[str, Any]:
    """The start of a list under `name`, and how many it leaves out."""
    shown = fitting(items[:most], sizes.page // 3)
    return present(**{name: shown, f"more_{name}": len(items) - len(shown)})


def _own_status(sight: Sight, session: SessionOperations, sizes: Sizes) -> dict[str, Any]:
    view, alias, account, now = sight.view, sight.alias, sight.account, session.engine.now
    state = view.session(alias)
    assert state
    memberships = [
        _membership(sight, name, group, sizes)
        for name in view.groups_of(alias)
        if (group := view.group(name))
    ]
    return {
        "alias": alias,
        **_card(view.card(alias) or Card(), True, sizes),
        "groups": [],
        **_first("groups", memberships, sizes),
        "waiting": sight.count_mail(),
        "budget_left": _left(
            view.account_budget(account, now) if account else view.budget(alias, now)
        ),
        **present(
            board_budget_left=not account and _left(view.budget(None, now)),
            paused=state.paused,
            paused_by=state.paused and _paused_by(view, alias),
            path=view.config.catalog and place_of(view, session)[1],
        ),
    }


def _paused_by(view: BoardView, alias: str) -> str:
    if view.pause_detail(alias):
        return "unpriced"
    return "operator" if view.is_paused(alias) else "budget"


def _membership(sight: Sight, name: str, group: Group, sizes: Sizes) -> dict[str, Any]:
    alias = sight.alias
    reached = sight.peers(sight.view.reached_by(alias, name))
    lead = group.lead if group.lead and sight.sees(group.lead) else None
    topology = TOPOLOGIES[group.topology]
    key = "reaches_one_of" if topology.picks_one else "reaches"
    reports = "lead" in topology.keys and alias != group.lead and group.lead
    parent = group.reports_to.get(alias)
    return {
        "group": f"#{name}",
        "topology": group.topology,
        "members": len(sight.members_of(name)),
        **present(
            lead=lead,
            reports_to=reports and (parent if parent in reached else lead),
        ),
        key: [],
        **_first(key, reached, sizes, _MOST_NAMES),
    }


def _left(budget: tuple[Budget, Budget] | None) -> dict[str, Any] | None:
    if budget is None:
        return None
    return asdict(left_of(*budget), filter=lambda _, value: value is not None)
