"""`peer_list` and `peer_card`: the caller's own status, and who else is on the board."""

from itertools import islice
from typing import Any

from attrs import asdict

from callboard.actors.budgets import left_of
from callboard.actors.card import Card
from callboard.actors.config import Budget, Group
from callboard.actors.outcomes import Activity
from callboard.actors.topologies import TOPOLOGIES
from callboard.actors.view import BoardView
from callboard.core.engine.effects import Operation
from callboard.core.operations import agent
from callboard.core.operations.session import SessionOperations

from .pins import list_pins, read_pin
from .results import Sizes, ToolResult, fitting, present, size_of

_MOST_PEERS = 50
_MOST_NAMES = 20
_BRIEF_CHARACTERS = 200
_CARDS_WORDS = "Titles, roles and skills are each peer's own words. Address a peer by alias."


def peer_list(
    session: SessionOperations, sizes: Sizes, find: str = "", offset: int = 0
) -> Operation[ToolResult]:
    find, offset = find.strip().casefold(), int(offset)

    def read(view: BoardView) -> ToolResult:
        if find.startswith("#") and "/" in find:
            return read_pin(view.pins(session.alias), find, offset, sizes)
        found = _matching(view, session.alias, find)
        own = view.groups_of(session.alias)
        others = [f"#{name}" for name in view.group_names() if name not in own]
        header = {
            "you": _own_status(view, session, sizes),
            **_first("other_groups", others, sizes, _MOST_PEERS),
        }
        if not offset:
            pins = [p for p in view.pins(session.alias) if find[:1] != "#" or p.group == find]
            header |= list_pins(pins, (sizes.page - size_of(header)) // 2)
        shown = (
            _peer(view, alias, alias == find, sizes, session.engine.now) for alias in found[offset:]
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

    return agent.query(session, read)


def peer_card(session: SessionOperations, sizes: Sizes, **fields: Any) -> Operation[ToolResult]:
    yield from session.update(**fields)
    you = yield from agent.query(session, lambda view: _own_status(view, session, sizes))
    return {"ok": True, "you": you}


def _matching(view: BoardView, caller: str, find: str) -> list[str]:
    """The alias asked for, then the caller's group mates, then the rest, each in alias order."""
    if find.startswith("#"):
        found = list(view.members_of(find[1:]))
    else:
        found = [
            alias
            for alias in view.aliases()
            if not find or find in _searchable(alias, view.card(alias) or Card())
        ]
    mates = {alias for name in view.groups_of(caller) for alias in view.members_of(name)}
    return sorted(set(found) - {caller}, key=lambda a: (a != find, a not in mates, a))


def _searchable(alias: str, card: Card) -> str:
    return "\n".join((alias, card.title, card.role, *card.skills, *card.groups)).casefold()


def _peer(view: BoardView, alias: str, in_full: bool, sizes: Sizes, now: float) -> dict[str, Any]:
    member = view.peer(alias)
    assert member
    groups = [f"#{name}" for name in view.groups_of(alias)]
    is_occupied = member.activity in (Activity.BUSY, Activity.WAITING, Activity.PAUSED)
    return {
        "alias": alias,
        "online": member.online,
        **present(
            activity=member.activity and member.activity.value,
            for_seconds=is_occupied and member.since is not None and int(now - member.since),
        ),
        **_first("waiting_on", list(member.waiting_on), sizes, _MOST_NAMES),
        **_first("groups", groups, sizes, None if in_full else _MOST_NAMES),
        **_card(member.card, in_full, sizes),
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


def _own_status(view: BoardView, session: SessionOperations, sizes: Sizes) -> dict[str, Any]:
    alias, now = session.alias, session.engine.now
    state = view.session(alias)
    assert state
    memberships = [
        _membership(view, name, group, alias, sizes)
        for name in view.groups_of(alias)
        if (group := view.group(name))
    ]
    return {
        "alias": alias,
        **_card(view.card(alias) or Card(), True, sizes),
        "groups": [],
        **_first("groups", memberships, sizes),
        "waiting": state.waiting,
        "budget_left": _left(view.budget(alias, now)),
        **present(
            board_budget_left=_left(view.budget(None, now)),
            paused=state.paused,
            paused_by=state.paused and _paused_by(view, alias),
            path=view.config.catalog and (state.path or view.catalog.start),
        ),
    }


def _paused_by(view: BoardView, alias: str) -> str:
    if view.pause_detail(alias):
        return "unpriced"
    return "operator" if view.is_paused(alias) else "budget"


def _membership(
    view: BoardView, name: str, group: Group, alias: str, sizes: Sizes
) -> dict[str, Any]:
    reached = list(view.reached_by(alias, name))
    topology = TOPOLOGIES[group.topology]
    key = "reaches_one_of" if topology.picks_one else "reaches"
    reports = "lead" in topology.keys and alias != group.lead and group.lead
    parent = group.reports_to.get(alias)
    return {
        "group": f"#{name}",
        "topology": group.topology,
        "members": len(view.members_of(name)),
        **present(
            lead=group.lead,
            reports_to=reports and (parent if parent in reached else group.lead),
        ),
        key: [],
        **_first(key, reached, sizes, _MOST_NAMES),
    }


def _left(budget: tuple[Budget, Budget] | None) -> dict[str, Any] | None:
    if budget is None:
        return None
    return asdict(left_of(*budget), filter=lambda _, value: value is not None)
