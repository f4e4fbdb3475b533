"""The sessions, their groups and their tools, as they stand at the end of what was read."""

import re
from collections import Counter, OrderedDict
from collections.abc import Sequence

from attrs import asdict

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.card import Card
from callboard.actors.config import Budget, Group
from callboard.actors.messages import CALLBOARD, OPERATOR
from callboard.actors.plain_json import Json
from callboard.actors.topologies import TOPOLOGIES, reach
from callboard.actors.usage import by_cost_descending, trim
from callboard.actors.view import BoardView

from .agent_work import AgentWork
from .send_rates import WINDOW_SECONDS, SendRates
from .size_limits import SizeLimits
from .sources import Source, summed
from .spend_rates import SpendRates

_CARRY_A_CARD = (ev.Joined, ev.Updated, ev.Learned)
_MOST_CARDS = 100_000
_LONGEST_TEXT = 500
_MOST_LISTED = 100
_REORDERING = re.compile(
    r"[\u202a-\u202e\u2066-\u2069]"
)  # these would reverse the text after a name


class Team:
    def __init__(self, sources: Sequence[Source], limits: SizeLimits) -> None:
        self._sources = sources
        self._limits = limits
        self._rates = SendRates()
        self._spending = SpendRates()
        self._work = AgentWork(limits)
        # A board forgets the card of a session that has left.
        self._cards: OrderedDict[str, Card] = OrderedDict(
            (peer.alias, peer.card) for source in sources for peer in source.view.peers()
        )

    def note(self, source: Source, record: Record) -> None:
        self._rates.note(record)
        self._spending.note(record)
        self._work.note(source, record)
        for event in record.events:
            if isinstance(event, _CARRY_A_CARD):
                is_gone = isinstance(event, ev.Learned) and event.node is None
                if not is_gone:
                    self._cards[event.alias] = event.card
                    self._cards.move_to_end(event.alias)
                    trim(self._cards, _MOST_CARDS)

    def to_json(self, now: float | None) -> Json:
        """`now` is the time on a live board. A report has none, and stands at its logs' end."""
        fast = {} if now is None else self._rates.fast(now)
        spending = {} if now is None else self._spending.fast(now)
        unsent = sum((s.view.unsent_by_paused() for s in self._sources), Counter[str]())
        paused = sorted({a for source in self._sources for a in source.view.paused_by_operator()})
        everyone = set(self._cards).union(*(source.usage.sessions for source in self._sources))
        ranked = sorted(
            everyone - {CALLBOARD},
            key=lambda a: (by_cost_descending(s.usage.sessions.get(a) for s in self._sources), a),
        )
        views: dict[tuple[int, str], Json] = {}
        # Those that the operator may have to act on are kept, however little they cost.
        urgent = {*fast, *spending, *paused, *unsent}
        kept = set(sorted(ranked, key=lambda alias: alias not in urgent)[: self._limits.sessions])
        aliases = [alias for alias in ranked if alias in kept]
        work = self._work.to_json(aliases)
        sessions = [
            self._session(alias, views, now)
            | {"fast_sends": fast.get(alias), "work": work.get(alias)}
            | {"fast_spend": spending.get(alias), "unsent": unsent[alias]}
            for alias in aliases
        ]
        groups = self._groups(sessions)
        addresses = aliases + [f"#{each['name']}" for each in groups]
        return {
            "session_count": len(ranked),
            "sessions": sessions,
            "paused": [alias for alias in paused if alias in kept or alias == CALLBOARD],
            "rate_seconds": WINDOW_SECONDS,
            "groups": groups,
            "names": self._names(addresses),
            "views": {view["key"]: view for view in views.values()},
        }

    def changes_at(self, now: float) -> float:
        """When time alone will next change a rate or the use of a budget."""
        if self._rates.fast(now) or self._spending.fast(now):
            return now
        return min(
            source.view.budget_use_falls_at(alias, now)
            for source in self._sources
            for alias in (None, *source.view.aliases(local=True))
        )

    def _names(self, addresses: Sequence[str]) -> dict[str, str]:
        """As a transcript writes them, where that differs from the address."""
        return {
            address: _clipped(_REORDERING.sub("", name))
            for source in reversed(self._sources)
            for address in addresses
            if (name := source.history.name_of(address)) != address
        }

    def _best_source(self, alias: str) -> Source:
        """The log that knows the most about a session."""
        return max(
            self._sources,
            key=lambda s: (alias in s.view.aliases(local=True), alias in s.view.aliases()),
        )

    def _session(self, alias: str, views: dict[tuple[int, str], Json], now: float | None) -> Json:
        source, card = self._best_source(alias), self._cards.get(alias, Card())
        member, state = source.view.peer(alias), source.view.session(alias)
        status = "left" if member is None else "online" if member.online else "offline"
        session = summed(s.usage.sessions.get(alias) for s in self._sources) | {
            "alias": alias,
            "title": _clipped(card.title),
            "role": _clipped(card.role),
            "skills": [skill[:_LONGEST_TEXT] for skill in card.skills[:_MOST_LISTED]],
            "groups": [name for name in card.groups if source.view.may_declare(alias, name)],
            "status": OPERATOR if alias == OPERATOR else status,
            "node": (member and member.node) or source.node,
            "budget": [],
        }
        if member and not source.history.is_transcript:
            session["activity"], session["since"] = member.activity, member.since
            session["waiting_on"] = member.waiting_on[:_MOST_LISTED]
        if state is None or alias == OPERATOR:
            return session
        session["is_local"] = True
        session["paused"] = state.paused
        if why := source.view.pause_detail(alias):
            session["pause_detail"] = why
        session["inbound"] = state.inbound and asdict(state.inbound)
        session["budget"] = budget_use(source.view, alias, now)
        if catalog := source.view.config.catalog:
            place = self._sources.index(source), state.path or catalog.start
            if place not in views:
                scope = catalog.scope(place[1])
                tools = [(t.name, t.distance, _clipped(t.description)) for t in scope.tools]
                here, near = ([t for t in tools if t[1] == distance] for distance in (0, 1))
                views[place] = {
                    "key": str(len(views)),
                    "path": scope.path,
                    "names": scope.views,
                    "tools": here[:_MOST_LISTED] + near[:_MOST_LISTED],
                    "tool_count": len(tools),
                }
            session["view"] = views[place]["key"]
        return session

    def _groups(self, sessions: Sequence[Json]) -> list[Json]:
        members: dict[str, list[str]] = {}
        for session in sorted(sessions, key=lambda session: session["alias"]):
            for name in session["groups"]:
                members.setdefault(name, []).append(session["alias"])
        groups = []
        for name, aliases in sorted(members.items()):
            group = self._best_source(aliases[0]).view.config.group(name) or Group()
            shape = {"topology": group.topology, "lead": group.lead, "members": aliases}
            groups.append({"name": name, **shape, "links": _links(group, aliases)})
        return groups


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"


def _links(group: Group, aliases: Sequence[str]) -> list[tuple[str, str]]:
    """Who reaches whom. A topology with no settings links everyone, which is not worth drawing."""
    if not TOPOLOGIES[group.topology].keys:
        return []
    members = dict.fromkeys(aliases)
    return [(sender, other) for sender in members for other in reach(group, members, sender)]


def budget_use(view: BoardView, alias: str | None, now: float | None = None) -> list[Json]:
    return budget_parts(view.budget(alias, view.at if now is None else now))


def budget_parts(budget_and_use: tuple[Budget, Budget] | None) -> list[Json]:
    """What is used of each part of a budget: over its window, if it has one."""
    budget, used = budget_and_use or (Budget(), Budget())
    span = budget.per_seconds
    return [
        {"name": name, "used": getattr(used, name), "limit": limit, "per_seconds": span}
        for name in ("turns", "tokens", "cost")
        if (limit := getattr(budget, name)) is not None
    ]
