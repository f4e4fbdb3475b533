"""What the audit keeps about one message, and the waste that it may be counted under."""

from collections import OrderedDict
from typing import Literal, TypeVar

from attrs import Factory, define, frozen

Kind = Literal[
    "cache_miss", "failed_tools", "repeated_tool", "loop", "repeat", "empty", "unanswered_broadcast"
]
OF_CALLS = ("cache_miss", "failed_tools", "repeated_tool")  # the other kinds are of messages
K = TypeVar("K")
V = TypeVar("V")

WINDOW = 20_000  # messages, and entries in each table
PEOPLE = frozenset(("operator", "user", "human"))
# The estimate for a log with no tokens: each turn reads a prompt and its message.
PROMPT_TOKENS = 1000
BYTES_PER_TOKEN = 4
EXAMPLE_CHARACTERS = 200


class Recent(OrderedDict[K, V]):
    """A table that forgets what was stored longest ago."""

    def put(self, key: K, value: V, most: int = WINDOW) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > most:
            self.popitem(last=False)


@frozen
class Waste:
    """Messages or calls with equal values make one finding. `subject` tells like findings apart."""

    kind: Kind
    variety: str
    subject: tuple[object, ...]


@define
class Spent:
    turns: int = 0
    tokens: int = 0
    nanos: int = 0
    estimate: int = 0  # of the tokens, for a log that has none

    def add(self, other: "Spent") -> None:
        self.turns += other.turns
        self.tokens += other.tokens
        self.nanos += other.nanos
        self.estimate += other.estimate

    def less(self, other: "Spent") -> "Spent":
        return Spent(
            self.turns - other.turns,
            self.tokens - other.tokens,
            self.nanos - other.nanos,
            self.estimate - other.estimate,
        )


@define(eq=False, kw_only=True)
class Mail:
    """One waking message. It has one `waste` at most, so no turn is in two findings."""

    id: str
    number: int  # its place among the log's messages
    at: float
    sender: str
    to: str
    job: str | None
    hops: int
    start: str  # of its text
    digest: str  # equal for messages that `limits.duplicate_seconds` takes for the same
    gist: int  # equal for messages that say the same
    data: int
    length: int  # in words
    needs_answer: bool  # an ask, a job's first message, a question or a request for approval
    idle: str | None  # how it says nothing, if it does
    cause: str | None
    names_cause: bool
    in_chat: bool  # its log names no recipients, and wakes only the next speaker
    by_model: bool
    by_person: bool
    conversation: tuple[str | None, str] | None  # its account and its name
    delivered: bool = False
    prompt: "Mail | None" = None  # its cause, or else the mail that most likely led to it
    earlier: "Mail | None" = None  # the last one with its sender, address and gist
    answer: tuple[int, str] | None = None  # the gist and the start of the first reply to it
    last_answer: tuple[int, str] | None = None  # the same, that `earlier` had when this was sent
    looped: int = 0  # how many messages in a row, up to this one, went round a cycle again
    lost: bool = False  # a recipient never dealt with it, or its step was to be redone
    read: bool = False
    acted_on: bool = False
    waste: Waste | None = None
    spent: dict[str, Spent] = Factory(dict)  # by recipient
    written: Spent | None = None  # in a transcript, the model call that wrote it
    claimed: Spent = Factory(Spent)  # the part of those two that is in a model call's finding
    is_counted: bool = False  # its cost is in a finding, and can no longer be claimed

    @property
    def key(self) -> tuple[str, str, int]:
        return self.sender, self.to, self.gist
