"""What a replay found."""

from collections.abc import Mapping
from typing import Any, Literal

from attrs import asdict, field, frozen

from callboard.actors.messages import Message
from callboard.actors.outcomes import DeadLetter, Held, Peer
from callboard.actors.plain_json import Json
from callboard.actors.usage import Usage

MOST_LISTED = 100
Verdict = Literal["loses_answers", "cannot_tell", "saves", "costs_more", "no_change"]


@frozen(kw_only=True)
class Compared:
    """One figure, as it was recorded and as it came out in the replay."""

    recorded: float = 0
    replayed: float = 0


@frozen(kw_only=True)
class Range:
    """An estimate of a figure that a what-if cannot know exactly."""

    low: float
    high: float


@frozen(kw_only=True)
class Comparison:
    """Turns count for the recipient; sends and refusals for the sender."""

    turns: Compared = Compared()
    sends: Compared = Compared()
    refusals: Compared = Compared()
    tokens: Compared = Compared()
    cost: Compared = Compared()
    reasons: Mapping[str, Compared] = field(factory=dict)  # the refusals, by reason


@frozen(kw_only=True)
class Difference:
    """The decisions of command number `position` that only one side made."""

    position: int
    at: float
    command: str
    alias: str
    recorded: tuple[Json, ...]
    replayed: tuple[Json, ...]


@frozen(kw_only=True)
class Unheard:
    """A message that `aliases` would not have had. `body` is its first 200 characters."""

    id: str
    origin: str
    to: str
    body: str
    aliases: tuple[str, ...]
    reason: str


@frozen(kw_only=True)
class LostAnswer:
    """An ask or a job that `answerer` answered in the record. `body` is the question's start."""

    kind: Literal["ask", "job"]
    id: str
    asker: str
    to: str
    answerer: str
    body: str
    reason: str
    needs: str | None = None  # for `ask_failed`, the lost ask or job that its handler waited for


@frozen(kw_only=True)
class WhatIf:
    """What another config changes. The counts are exact, and each list has the first 100."""

    answers_lost: int = 0  # asks and jobs that were answered in the record, and would not be now
    verdict: Verdict = "cannot_tell"
    summary: str = ""  # the verdict in words
    doubts: Mapping[str, str] = field(factory=dict)  # by kind: why the log cannot tell
    stops_only_waste: bool = False  # mail goes unheard, and the audit flags all of it
    asks_lost: int = 0
    jobs_lost: int = 0
    answers_recorded: int = 0
    lost: tuple[LostAnswer, ...] = ()
    lost_by_reason: Mapping[str, int] = field(factory=dict)
    answers_delayed: int = 0  # by a second or more, in the queue of a pool's member
    longest_delay: float = 0
    moved_tasks: int = 0  # pool tasks that another member would do
    ranges: Mapping[str, Range] = field(factory=dict)  # of `cost`, `tokens` and `turns`
    undone: Mapping[str, float] = field(factory=dict)  # the same, of work that is dropped or stuck
    unheard: tuple[Unheard, ...]
    unheard_by: Mapping[str, int]  # by alias: the messages it would not have had
    unknown_by: Mapping[str, int]  # by alias: new waking mail, whose answers nobody can know
    dropped_sends: int
    newly_held: int
    forbidden: Mapping[str, tuple[str, ...]]  # by alias: the groups it could not have declared

    @property
    def unheard_count(self) -> int:
        return sum(self.unheard_by.values())

    @property
    def unknown_answers(self) -> int:
        return sum(self.unknown_by.values())


@frozen(kw_only=True)
class ReplayState:
    """The replayed board at one point. `usage` is over all time, pruned history included."""

    at: float
    peers: tuple[Peer, ...]
    mailboxes: Mapping[str, tuple[Message, ...]]
    paused: tuple[str, ...]
    held: tuple[Held, ...]
    dead_letters: tuple[DeadLetter, ...]
    usage: Usage


@frozen(kw_only=True)
class Replay(Comparison):
    """`differences` lists the first 100 of `difference_count`, less those that are `knock_on`."""

    kind: Literal["exact", "what_if"]
    commands: int
    position: int  # the number of the last command
    sessions: Mapping[str, Comparison]
    groups: Mapping[str, Comparison]
    differences: list[Difference]
    difference_count: int
    knock_on: int = 0
    applied: int = 0  # commands that cannot be decided again, and are taken as recorded
    what_if: WhatIf | None = None
    state: ReplayState | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    names: Mapping[str, str] = field(factory=dict)  # a transcript's names as written, by alias

    @property
    def ok(self) -> bool:
        """False if an exact replay found a difference. A what-if is expected to."""
        return self.kind == "what_if" or not self.difference_count

    @property
    def checked(self) -> int:
        """The commands that were decided again and compared. A what-if checks none."""
        return self.commands - self.applied if self.kind == "exact" else 0

    def to_json(self) -> Json:
        """What `callboard replay --json` prints."""
        fields = asdict(self, filter=lambda attribute, _: attribute.name != "threads")
        fields["checked"] = self.checked
        if not self.names:
            del fields["names"]
        if self.what_if:
            fields["what_if"]["unheard_count"] = self.what_if.unheard_count
            fields["what_if"]["unknown_answers"] = self.what_if.unknown_answers
        return {"ok": self.ok, "what_if": None} | dict(plain(fields))  # what breaks comes first


def plain(value: Any) -> Any:
    """With lists for tuples and text for enums, so that it equals its own trip through JSON."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, str) else value
