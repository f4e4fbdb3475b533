"""Who is on the board, and who is in each group."""

from attrs import Factory, define, field

from ..card import Card
from ..config import Config, Group
from ..topologies import reach

_MOST_CACHED_ALIASES = 500_000  # in all cached routes together


@define
class Member:
    card: Card
    online: bool = False
    picked: int = 0  # when a pool last chose it, as a serial number
    node: str | None = None  # set if it lives on another node
    failed_at: float | None = None  # when that node last reported a failure of its handler
    concurrency: int = 1
    closed: bool = False  # it went offline by itself, and not with the whole board
    budget_paused: bool = False
    changed_at: float = 0.0  # when a wait of its own, or the operator's pause, last ended
    processes: tuple[str, ...] = ()  # those that have it, if it has no handler
    account: str | None = None  # the only one whose jobs it has started or been given; "" for many


@define
class Directory:
    members: dict[str, Member] = Factory(dict)
    picks: int = 0
    # These follow from the cards and the config.
    config: Config = field(factory=Config, init=False, eq=False)
    _groups: dict[str, dict[str, None]] = field(factory=dict, init=False, eq=False)
    _unsorted: set[str] = field(factory=set, init=False, eq=False)
    _groups_of: dict[str, tuple[str, ...]] = field(factory=dict, init=False, eq=False)
    _routes: dict[tuple[str, str], tuple[str, ...]] = field(factory=dict, init=False, eq=False)
    _routed: int = field(default=0, init=False, eq=False)

    def adopt(self, config: Config) -> None:
        self.config = config
        for alias, member in self.members.items():
            self._enrol(alias, member.card.groups)

    def put(self, alias: str, card: Card) -> Member:
        member = self.members.setdefault(alias, Member(card))
        member.card = card
        self._enrol(alias, card.groups)
        return member

    def remove(self, alias: str) -> None:
        self._enrol(alias, ())
        self.members.pop(alias, None)
        self._groups_of.pop(alias, None)

    def pick(self, alias: str) -> None:
        self.picks += 1
        self.members[alias].picked = self.picks

    def note_account(self, alias: str, account: str) -> None:
        if member := self.members.get(alias):
            member.account = account if member.account in (None, account) else ""

    def allows(self, alias: str, name: str) -> bool:
        group = self.config.group(name)
        return group is not None and (group.members is None or alias in group.members)

    def groups_of(self, alias: str) -> tuple[str, ...]:
        """The groups on its card that the config in force allows."""
        return self._groups_of.get(alias, ())

    def group_names(self) -> list[str]:
        return sorted({*self._groups, *self.config.groups})

    def group(self, name: str) -> Group | None:
        """A group exists once it is configured or declared."""
        return self.config.group(name) if name in self._groups else self.config.groups.get(name)

    def members_of(self, name: str) -> dict[str, None]:
        """In alias order, so that routing never depends on who joined first."""
        if name in self._unsorted:
            self._unsorted.remove(name)
            self._groups[name] = dict.fromkeys(sorted(self._groups[name]))
        return self._groups.get(name, {})

    def neighbours(self, name: str, group: Group, sender: str) -> tuple[str, ...]:
        found = self._routes.get((name, sender))
        if found is None:
            found = reach(group, self.members_of(name), sender)
            self._routed += len(found) + 1
            if self._routed > _MOST_CACHED_ALIASES:
                self._routes.clear()
                self._routed = len(found)
            self._routes[name, sender] = found
        return found

    def _enrol(self, alias: str, declared: tuple[str, ...]) -> None:
        self._routes.clear()
        for name in self.groups_of(alias):
            del self._groups[name][alias]
            if not self._groups[name]:
                del self._groups[name]
                self._unsorted.discard(name)
        self._groups_of[alias] = tuple(name for name in declared if self.allows(alias, name))
        for name in self._groups_of[alias]:
            self._groups.setdefault(name, {})[alias] = None
            self._unsorted.add(name)
