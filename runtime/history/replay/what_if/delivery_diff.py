"""Who has had which message, where the record and a what-if disagree.

Mail that both gave to the same session at the same command needs no entry. Other mail is
`OnlyRecorded` or `OnlyReplayed`. The two are paired by their root, so a message counts as
delivered whether it comes directly, through a relay or on release.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable

from attrs import Factory, define, evolve, frozen

from callboard.actors.budgets import nanos
from callboard.actors.commands import Charge, Command
from callboard.actors.messages import OPERATOR, Letter

from ..result import MOST_LISTED, Unheard

# How much is remembered: one for each entry, each waiting command and each kilobyte of content.
WINDOW = 100_000
EXCERPT = 200
_TURN_PAID = ("paused", "expired", "moved")  # such mail was in a mailbox here too


@frozen
class RecordedCommand:
    command: Command
    n: int
    is_send: bool


def stem_of(id: str) -> str:
    """The id less the suffix that numbers one command's messages, in an order that may differ."""
    return id.partition(".")[0]


def root_of(letter: Letter) -> Hashable:
    """What stays the same about a message, whatever way it comes and whatever id it then has."""
    message = letter.message
    if letter.is_notice:
        return stem_of(message.reply_to or ""), message.data["reason"], message.data["alias"]
    return stem_of(letter.root or message.id)


@define(eq=False)
class OnlyRecorded:
    """Mail that `alias` had in the record. With no alias, a send that the record made."""

    alias: str
    id: str
    root: Hashable
    loss: Unheard | None  # what to report if it never comes
    wakes: bool = False
    weight: int = 1
    came_as: Letter | None = None
    waiting: list[RecordedCommand] = Factory(list)
    settled: bool = False  # in the record, it has left the mailbox


@define(eq=False)
class OnlyReplayed:
    alias: str
    letter: Letter
    weight: int


class DeliveryDiff:
    def __init__(self, on_forget: Callable[[str, str], None]) -> None:
        self.unheard_by: Counter[str] = Counter()
        self.unknown_by: Counter[str] = Counter()
        self.dropped_sends = 0
        self.undone: Counter[str] = Counter()  # turns, tokens and nanos
        self._on_forget = on_forget
        self._unheard: dict[tuple[str, str], Unheard] = {}
        self._by_id: dict[tuple[str, str], OnlyRecorded] = {}
        self._by_root: dict[tuple[str, Hashable], OnlyRecorded] = {}
        self._extra: dict[tuple[str, Hashable], OnlyReplayed] = {}
        self._by_digest: dict[tuple[str, str], OnlyReplayed] = {}
        self._window: OrderedDict[OnlyRecorded | OnlyReplayed, None] = OrderedDict()
        self._weight = 0
        self._latest_forgotten = (0, "")

    def find(self, alias: str, id: str) -> OnlyRecorded | None:
        """The entry for a recorded id that `alias` refers to, if the two sides disagree on it."""
        return self._by_id.get((alias, id)) or self._by_id.get(("", id))

    def why_missing(self, alias: str, id: str) -> str | None:
        missing = self._by_id.get((alias, id))
        return missing.loss.reason if missing and missing.loss else None

    def may_be_forgotten(self, id: str) -> bool:
        return _age(id) <= self._latest_forgotten

    def same_content(self, alias: str, letter: Letter) -> Hashable | None:
        """The root of mail with the same content that only the what-if delivered."""
        extra = self._by_digest.get((alias, letter.digest))
        return root_of(extra.letter) if extra else None

    def expect(self, alias: str, letter: Letter, reason: str, root: Hashable = None) -> None:
        """The record gave `alias` this mail, and for `reason` the what-if did not.

        With no reason, it is not reported as unheard.
        """
        message, root = letter.message, root or root_of(letter)
        if (alias, message.id) in self._by_id:  # the operator retried it
            return
        loss = None
        if alias and reason and not letter.is_notice:
            loss = Unheard(
                id=letter.root or message.id,
                origin=message.origin,
                to=message.to,
                body=message.body[:EXCERPT],
                aliases=(alias,),
                reason=reason,
            )
        missing = OnlyRecorded(alias, message.id, root, loss, letter.wakes and alias != OPERATOR)
        self._by_id[alias, message.id] = missing
        self._keep(missing)
        if extra := self._extra.get((alias, root)):
            self._forget(extra)
            self.unknown_by[alias] -= extra.letter.wakes
            self._pair(missing, extra.letter)
        else:
            self._by_root[alias, root] = missing

    def arrive(self, alias: str, letter: Letter) -> OnlyRecorded | None:
        """The what-if gave `alias` this mail: the entry that waited for it, if one did."""
        root = root_of(letter) if alias else letter.message.id
        if missing := self._by_root.pop((alias, root), None):
            self._pair(missing, letter)
        elif alias:
            extra = OnlyReplayed(alias, letter, _weight(letter.size))
            self._extra[alias, root] = self._by_digest[alias, letter.digest] = extra
            self.unknown_by[alias] += letter.wakes
            self._keep(extra)
        return missing

    def take_back(self, alias: str, id: str, letter: Letter, reason: str) -> None:
        """Mail that the record has as `id` came here too, but is paused or has been removed."""
        if missing := self._by_id.get((alias, id)):
            self._forget(missing, for_good=False)
        self.expect(
            alias,
            evolve(letter, message=evolve(letter.message, id=id)),
            reason,
            root_of(letter),
        )
        if missing:
            self._by_id[alias, id].settled = missing.settled

    def awaits(self, alias: str, letter: Letter) -> bool:
        return (alias, root_of(letter)) in self._by_root

    def is_extra(self, alias: str, letter: Letter) -> bool:
        """It came here, and the record has not had it so far."""
        return (alias, root_of(letter)) in self._extra

    def postpone(self, missing: OnlyRecorded, recorded: RecordedCommand) -> None:
        command = recorded.command
        size = len(getattr(command, "body", None) or getattr(command, "reply", None) or "")
        missing.waiting.append(recorded)
        self._add_weight(missing, _weight(size))

    def trim(self) -> None:
        while self._weight > WINDOW:
            self._forget(next(iter(self._window)))

    def close(self) -> tuple[Unheard, ...]:
        """Mail that is still missing will never come."""
        for entry in self._window:
            if isinstance(entry, OnlyRecorded) and entry.came_as is None:
                self._count_as_lost(entry)
        return tuple(self._unheard.values())

    def _pair(self, missing: OnlyRecorded, letter: Letter) -> None:
        missing.came_as, missing.loss = letter, None
        self._add_weight(missing, _weight(letter.size) - missing.weight)

    def _keep(self, entry: OnlyRecorded | OnlyReplayed) -> None:
        self._window[entry] = None
        self._weight += entry.weight

    def _add_weight(self, missing: OnlyRecorded, more: int) -> None:
        missing.weight += more
        self._weight += more

    def _forget(self, entry: OnlyRecorded | OnlyReplayed, *, for_good: bool = True) -> None:
        del self._window[entry]
        self._weight -= entry.weight
        alias = entry.alias
        if isinstance(entry, OnlyReplayed):
            if self._extra.get(key := (alias, root_of(entry.letter))) is entry:
                del self._extra[key]
            if self._by_digest.get((alias, entry.letter.digest)) is entry:
                del self._by_digest[alias, entry.letter.digest]
            return
        del self._by_id[alias, entry.id]
        if self._by_root.get((alias, entry.root)) is entry:
            del self._by_root[alias, entry.root]
        if not for_good:
            return
        if entry.came_as is None:
            self._count_as_lost(entry)
        elif alias and entry.came_as.message.id != entry.id:
            self._on_forget(alias, entry.came_as.message.id)
        self._latest_forgotten = max(self._latest_forgotten, _age(entry.id))

    def _count_as_lost(self, missing: OnlyRecorded) -> None:
        self.dropped_sends += sum(each.is_send for each in missing.waiting)
        loss = missing.loss
        if not (loss and loss.reason == "not_routed"):  # only that spares work on purpose
            self.undone["turns"] += bool(loss and missing.wakes and loss.reason not in _TURN_PAID)
            for each in missing.waiting:
                if isinstance(charge := each.command, Charge):
                    self.undone.update(tokens=charge.tokens, nanos=nanos(charge.cost))
        if loss:
            self.unheard_by[missing.alias] += 1
            if listed := self._unheard.get(key := (loss.id, loss.reason)):
                self._unheard[key] = evolve(listed, aliases=(*listed.aliases, missing.alias))
            elif len(self._unheard) < MOST_LISTED:
                self._unheard[key] = loss


def _weight(size: int) -> int:
    return 1 + size // 1024


def _age(id: str) -> tuple[int, str]:
    """Ids are a prefix and a command's number, so the longer is the later."""
    stem = stem_of(id)
    return len(stem), stem
