"""The one pass over a transcript's entries: it checks them, finds who is who, and prices calls."""

import reprlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from attrs import Factory, define, evolve

from callboard.actors.config import Limits, Price
from callboard.actors.errors import BadArgument
from callboard.actors.messages import CALLBOARD, OPERATOR
from callboard.actors.model_call import ModelCall
from callboard.core.base import validation
from callboard.core.base.times import shown

from .aliases import AliasMap
from .entries import (
    Conversation,
    Entry,
    Inferred,
    Member,
    Message,
    NoUsage,
    Remark,
    Skipped,
    Spent,
    ToolUsed,
)
from .input_file import InputFile
from .spool import TOOL_BYTES, Spool

NO_REPLY = -1
_MOST_SKEW = 60.0  # between the clocks of a transcript's writers

# A sender, the addresses that it wrote to, and if there are none, its conversation's number.
Addressing = tuple[str, tuple[str, ...], int]
# These are plain tuples because there may be millions, and each goes through the spool.
# A message: its time, addressing, body, data, and the index of the message that it replies to.
# A model call: its time, speaker, call, cost, and whether it has no price.
# A remark: its time, None, speaker, kind, and its text or its tool call.
# A change of conversation: None, and its number.
Row = tuple[Any, ...]


@define
class Talk:
    """One conversation."""

    number: int
    speakers: set[str] = Factory(set)
    has_tokens: bool = False
    without_usage: Counter[str] = Factory(Counter)  # replies, by speaker
    # Who sent the message whose next speaker is not known, and its place in `next_speakers`.
    waiting: tuple[str, int] | None = None
    addressings: dict[tuple[str, tuple[str, ...]], Addressing] = Factory(dict)  # as written


class Survey:
    """With `is_plain`, what is doubtful is an error: that form is written for callboard."""

    def __init__(self, file: InputFile, prices: Mapping[str, Price], *, is_plain: bool) -> None:
        self._prices = prices
        self.file, self.is_plain = file, is_plain
        self.rows = Spool[Row](file.scratch)
        self.aliases = AliasMap(() if is_plain else (CALLBOARD, OPERATOR))
        self.addressings: Counter[Addressing] = Counter()
        self.first_lines: dict[Addressing, int | None] = {}
        self.not_models: set[str] = set()
        self.last_reply = array("q")  # for each message, the index of the last that replies to it
        self.next_speakers: list[str | None] = []  # for each message that names no recipient
        self.remember = Limits().remember or 0  # sends, so that no reply's cause is forgotten
        self.first_at: float | None = None
        self.shares_times = False
        self.calls = self.remarks = self.replies = self.priced = 0
        self.unpriced: Counter[str] = Counter()  # calls, by why
        self.skipped: Counter[str] = Counter()
        self.inferred: dict[str, None] = {}
        self._indexes: dict[str, int] = {}  # by id
        self._places = array("q")  # for each message, how many sends came before its thread's last
        self._sends = 0
        self._latest: float | None = None
        self.talks = {"": Talk(0)}  # by name
        self.counted: set[str] = set()  # the speakers that have tokens
        self.has_cost = False
        self._talk = self.talks[""]

    def read(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Spent):
                self._call(entry)
            elif isinstance(entry, Message):
                try:
                    self._message(entry)
                except BadArgument as error:
                    raise self.file.error(error, entry.line) from None
            elif isinstance(entry, ToolUsed):
                self._note(entry.at, entry.speaker, "tool", entry.tool, TOOL_BYTES)
            elif isinstance(entry, Remark):
                self._note(entry.at, entry.speaker, entry.kind, _whole(entry.text), len(entry.text))
            elif isinstance(entry, NoUsage):
                self._talk.without_usage[self._speaker(entry.speaker)] += 1
            elif isinstance(entry, Member):
                alias = self._speaker(entry.name)
                if not entry.is_model:
                    self.not_models.add(alias)
            elif isinstance(entry, Skipped):
                self.skipped[entry.what] += entry.count
            elif isinstance(entry, Conversation):
                self._talk = self.talks.setdefault(entry.name, Talk(len(self.talks)))
                self.rows.add((None, self._talk.number))
            elif isinstance(entry, Inferred):
                self.inferred[entry.what] = None
        self._indexes.clear()

    def _speaker(self, name: str) -> str:
        self._talk.speakers.add(alias := self.aliases[name.lstrip("# ") or "unnamed"])
        return alias

    def _message(self, message: Message) -> None:
        talk = self._talk
        addressing = talk.addressings.get((message.sender, message.to)) or self._address(message)
        sender, to, _ = addressing
        self.addressings[addressing] += 1
        if talk.waiting:
            self._note_speaker(sender)
        talk.waiting = None if to else (sender, len(self.next_speakers))
        if not to:
            self.next_speakers.append(None)
        self._note_time(message)
        body, data = (message.body, message.data) if self.is_plain else self._content(message)
        answered = self._link(message, len(to) or 1, is_to_self=to == (sender,))
        size = len(body) if data is None else len(body) + len(repr(data))
        self.rows.add((message.at, addressing, body, data, answered), size)

    def _address(self, message: Message) -> Addressing:
        if self.is_plain and message.sender.startswith("#"):
            raise BadArgument(
                f"`from` is the group {reprlib.repr(message.sender)}: name who sent it"
            )
        sender = self._speaker(message.sender)
        to = tuple(dict.fromkeys(self.aliases[name] for name in message.to))
        if CALLBOARD in (sender, *to):
            raise BadArgument(f"the name {CALLBOARD!r} is reserved: rename it")
        if len(to) > 1 or not self.is_plain:
            to = tuple(address for address in to if address != sender)
        talk = self._talk
        talk.speakers.update(to)
        addressing = sender, to, 0 if to else talk.number
        talk.addressings[message.sender, message.to] = addressing
        self.first_lines.setdefault(addressing, message.line)
        return addressing

    def _note_speaker(self, alias: str) -> None:
        talk = self._talk
        if talk.waiting and alias != talk.waiting[0]:
            self.next_speakers[talk.waiting[1]], talk.waiting = alias, None

    def _note_time(self, message: Message) -> None:
        at, latest = message.at, self._latest
        if self.first_at is None:
            self.first_at = at
        if latest is None or (at is not None and at > latest):
            self._latest = at
            return
        self.shares_times = True
        if at is None or at == latest:
            return
        if not self.is_plain:
            self.inferred["a later time for each message that is out of order"] = None
            return
        problem = f"its time, {shown(at)}, is {latest - at:g} s before an earlier line's"
        if latest - at > _MOST_SKEW:
            advice = "Sort the lines by time, give each time a zone, or leave the times out."
            raise BadArgument(f"{problem}. {advice}")
        self.file.warn("order", f"{problem}. Such a line takes that later time.", message.line)

    def _content(self, message: Message) -> tuple[str, Any]:
        body = _whole(message.body)
        try:
            return body, None if message.data is None else validation.plain_json(message.data)
        except BadArgument:
            self.skipped["attachments that are not plain JSON"] += 1
            return body, None

    def _link(self, message: Message, sends: int, *, is_to_self: bool) -> int:
        """Returns the index of the message that this one replies to."""
        index, place, answered = len(self._places), self._sends, NO_REPLY
        self._sends += sends
        if message.reply_to is not None:
            answered = self._indexes.get(message.reply_to, NO_REPLY)
            if answered != NO_REPLY:
                self.replies += 1
                self.last_reply[answered] = index
                if (distance := self._sends - self._places[answered]) > self.remember:
                    self.remember = distance
                if is_to_self:  # a reply to it will go to its cause
                    place = self._places[answered]
            elif self.is_plain:
                raise BadArgument(
                    f"`reply_to` is {reprlib.repr(message.reply_to)}, which is the `id` of no "
                    "earlier line. Put that message first, or leave `reply_to` out."
                )
        if message.id is not None:
            if self.is_plain and message.id in self._indexes:
                problem = f"an earlier line has the `id` {reprlib.repr(message.id)} too"
                raise BadArgument(f"{problem}: give each line its own")
            self._indexes[message.id] = index
        self._places.append(place)
        self.last_reply.append(NO_REPLY)
        return answered

    def _note(self, at: float | None, speaker: str, kind: str, said: object, size: int) -> None:
        if self.first_at is None:
            self.first_at = at
        self.remarks += 1
        self.rows.add((at, None, self._speaker(speaker), kind, said), size)

    def _call(self, spent: Spent) -> None:
        speaker, call, cost = self._speaker(spent.speaker), spent.call, spent.cost
        if self._talk.waiting:
            self._note_speaker(speaker)
        if tokens := call.tokens:
            self.counted.add(speaker)
            self._talk.has_tokens = True
        elif not (cost or call.uncounted):
            return
        if self.first_at is None:
            self.first_at = spent.at
        self.calls += 1
        if not f"{call.provider}{call.model}{call.tier}".isascii():
            names = (name and _whole(name) for name in (call.provider, call.model, call.tier))
            call = evolve(call, provider=next(names), model=next(names), tier=next(names))
        if tokens and self._cost_of and (cost is None or self._prices):
            cost = self._cost_of(call, self._prices, speaker, cost)
        if cost is None:
            self.unpriced[self._why_unpriced(call)] += 1
        else:
            self.has_cost = True
            self.priced += cost != spent.cost
        self.rows.add((spent.at, speaker, call, cost or 0.0, cost is None))

    @cached_property
    def _cost_of(self) -> Callable[..., float | None] | None:
        if find_spec("genai_prices") is None:
            return None
        from callboard.models.prices import cost_of

        return cost_of

    def _why_unpriced(self, call: ModelCall) -> str:
        if not call.tokens:
            return "tokens are not recorded"
        if call.model is None:
            return "no model is named"
        if call.unsplit == call.tokens:
            return "input and output are not told apart"
        if self._cost_of is None:
            return "prices need the extra `prices`"
        return f"{reprlib.repr(call.model)} has no known price"


def _whole(text: str) -> str:
    """Programs that cut text short leave half of a surrogate pair."""
    return text if text.isascii() else text.encode(errors="replace").decode()
