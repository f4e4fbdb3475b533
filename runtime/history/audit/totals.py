"""Adding up messages and model calls, once nothing more can be charged to them."""

from collections import Counter
from heapq import nlargest

from attrs import Factory, define

from .mail import EXAMPLE_CHARACTERS, WINDOW, Mail, Spent, Waste

MOST_IDS = 1000
_MOST_FINDINGS = 5000
_MOST_ALIASES = 100


@define
class Tally:
    """The messages of one finding."""

    waste: Waste
    example: str
    to: str
    count: int = 0
    ids: list[str] = Factory(list)
    senders: dict[str, None] = Factory(dict)
    recipients: dict[str, None] = Factory(dict)
    spent: Spent = Factory(Spent)
    turns_by_hops: Counter[int] = Factory(Counter)
    duplicate_turns: int = 0  # of exact copies, which a recipient can be set to refuse
    duplicate_seconds: float = 0  # how long it must remember a message to refuse them all


@define
class CallTally:
    """The cache misses or the tool calls of one finding."""

    waste: Waste
    count: int = 0
    model_calls: int = 0  # that it has the cost of
    repeats: int = 0
    ids: dict[str, None] = Factory(dict)  # of the messages that were being worked on
    aliases: dict[str, None] = Factory(dict)
    spent: Spent = Factory(Spent)
    example: str = ""
    _rank: tuple[int, ...] = ()

    def add(self, alias: str, cause: str | None, spent: Spent | None) -> None:
        self.count += 1
        if spent:
            self.model_calls += 1
            self.spent.add(spent)
        if len(self.aliases) < _MOST_ALIASES:
            self.aliases[alias] = None
        if cause and len(self.ids) < MOST_IDS:
            self.ids[cause] = None

    def offer(self, example: str, rank: tuple[int, ...]) -> None:
        if rank > self._rank:
            self.example, self._rank = example[:EXAMPLE_CHARACTERS], rank


@define
class Totals:
    tallies: dict[Waste, Tally] = Factory(dict)
    call_tallies: dict[Waste, CallTally] = Factory(dict)
    pairs: dict[tuple[str, ...], Spent] = Factory(dict)
    wasted_turns: Counter[str] = Factory(Counter)  # by recipient
    useful_hops: int = 0  # the deepest message that is in no finding
    _first_copy: dict[Waste, float] = Factory(dict)

    def add(self, mail: Mail) -> None:
        for alias, spent in mail.spent.items():
            self.pair(mail.sender, alias).add(spent)
        if mail.written:
            answered = mail.prompt.sender if mail.prompt and mail.in_chat else None
            self.pair(mail.sender, answered or next(iter(mail.spent), mail.to)).add(mail.written)
        if mail.waste is None:
            self.useful_hops = max(self.useful_hops, mail.hops)
        elif mail.spent or mail.written:
            self._add_waste(mail, mail.waste)

    def of_calls(self, waste: Waste) -> CallTally:
        if waste not in self.call_tallies and len(self.call_tallies) >= _MOST_FINDINGS:
            waste = Waste(waste.kind, waste.variety, ())
        if waste not in self.call_tallies:
            self.call_tallies[waste] = CallTally(waste)
        return self.call_tallies[waste]

    def pair(self, one: str, other: str) -> Spent:
        key = (one, other) if one < other else (other, one)
        if key not in self.pairs:
            if len(self.pairs) >= WINDOW:
                busiest = nlargest(WINDOW // 2, self.pairs.items(), key=lambda item: item[1].turns)
                self.pairs = dict(busiest)
            self.pairs[key] = Spent()
        return self.pairs[key]

    def _add_waste(self, mail: Mail, waste: Waste) -> None:
        if waste not in self.tallies and len(self.tallies) >= _MOST_FINDINGS:
            waste = Waste(waste.kind, waste.variety, ())
        if waste not in self.tallies:
            self.tallies[waste] = Tally(waste, mail.start, mail.to)
        tally = self.tallies[waste]
        tally.count += 1
        if len(tally.ids) < MOST_IDS:
            tally.ids.append(mail.id)
        if len(tally.senders) < _MOST_ALIASES:
            tally.senders[mail.sender] = None
        if mail.written:
            tally.spent.add(mail.written)
        for alias, spent in mail.spent.items():
            if len(tally.recipients) < _MOST_ALIASES:
                tally.recipients[alias] = None
            tally.spent.add(spent)
            self.wasted_turns[alias] += spent.turns
        tally.spent, mail.is_counted = tally.spent.less(mail.claimed), True
        turns = sum(spent.turns for spent in mail.spent.values())
        tally.turns_by_hops[min(mail.hops, MOST_IDS)] += turns
        if mail.earlier and mail.earlier.digest == mail.digest:
            tally.duplicate_turns += turns
            tally.duplicate_seconds = mail.at - self._first_copy.setdefault(waste, mail.earlier.at)
