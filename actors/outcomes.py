"""What callers get back: the outcome of a send, and the operator's listings."""

from enum import StrEnum
from typing import Any

from attrs import field, frozen

from .card import Card
from .errors import AskFailed
from .messages import Message, Reason, Status

IN_MAILBOX = (Status.DELIVERED, Status.QUEUED)
_TAKEN = (*IN_MAILBOX, Status.SCHEDULED)


@frozen
class Delivery:
    """One recipient's verdict. `retry_after` is in seconds, where waiting alone would help."""

    alias: str
    status: Status
    reason: Reason | None = None
    detail: str | None = None
    retry_after: float | None = None
    answered: bool = field(default=False, eq=False)  # see `Outcome`


@frozen
class Refusal:
    """Why a whole send delivered nothing, and what to do instead."""

    reason: Reason
    detail: str


@frozen
class Outcome:
    id: str
    to: str
    deliveries: tuple[Delivery, ...] = ()
    turns: int = 0
    topology: str | None = None
    refusal: Refusal | None = None
    repeated: bool = False
    pinned: str | None = None  # the name of the pin that it set
    unpinned: str | None = None
    answered: bool = False  # it is a reply, and a question that was waiting for it took it

    @property
    def ok(self) -> bool:
        """It had a recipient or changed a pin, and every recipient has it, or it is scheduled."""
        had_effect = bool(self.deliveries or self.pinned or self.unpinned)
        return had_effect and all(d.status in _TAKEN for d in self.deliveries)

    def __str__(self) -> str:
        if self.refusal:
            return f"refused ({self.refusal.reason}): {self.refusal.detail}"
        parts = []
        for status, words in _PHRASES.items():
            if aliases := [d.alias for d in self.deliveries if d.status is status]:
                parts.append(f"{words} {', '.join(aliases)}")
        parts += [
            f"refused by {d.alias} ({d.reason}): {d.detail}"
            for d in self.deliveries
            if d.status is Status.REFUSED
        ]
        if self.pinned or self.unpinned:
            parts.insert(0, f"pinned {self.pinned}" if self.pinned else f"unpinned {self.unpinned}")
        address = f"{self.to} ({self.topology}): " if self.topology else ""
        repeat = " (repeated)" if self.repeated else ""
        return address + ("; ".join(parts) or "nobody is left to pass it to") + repeat


_PHRASES = {
    Status.DELIVERED: "delivered to",
    Status.QUEUED: "queued for",
    Status.HELD: "held for",
    Status.PENDING: "pending for",
    Status.SCHEDULED: "scheduled for",
}


@frozen
class Reply:
    """What a handler may return in place of a `str`.

    One that is not `final` is kept, and sent when all that the message caused is quiet. The
    session's later provisional replies in that job or thread replace it.
    """

    body: str
    data: Any = None
    final: bool = True


@frozen
class FinalText:
    """What a model's turn ended with, as its handler returns it. Not public.

    `wrote_to` has the aliases that the turn's last tool call sent to.
    """

    text: str
    wrote_to: frozenset[str] = frozenset()
    data: Any = None  # a structured output


@frozen
class Update:
    """One item of a job's stream. `kind` is `text`, `tool`, `question` or `reset`."""

    kind: str
    alias: str
    text: str = ""
    data: Any = None


@frozen(kw_only=True)
class Answers:
    """What came of an `ask_all`, by alias. `missing` had neither answered nor failed."""

    replies: dict[str, Message]
    failed: dict[str, AskFailed]
    missing: tuple[str, ...]


class Activity(StrEnum):
    IDLE = "idle"
    BUSY = "busy"
    WAITING = "waiting"
    PAUSED = "paused"
    OFFLINE = "offline"


@frozen
class Peer:
    """`node` is set for a session on another node of a cluster, whose mail is counted there.

    `activity` has held `since` that time. It is `None` for a session online on another node.
    `pause_detail` says why callboard has paused it, as for a model with no price.
    """

    alias: str
    card: Card
    online: bool
    waiting: int
    node: str | None = None
    # Left out of comparisons, which programs made before there were these fields.
    activity: Activity | None = field(default=None, eq=False, kw_only=True)
    since: float | None = field(default=None, eq=False, kw_only=True)
    waiting_on: tuple[str, ...] = field(default=(), eq=False, kw_only=True)
    pause_detail: str = field(default="", eq=False, kw_only=True)


@frozen
class Pin:
    """A text that is kept for `group`, such as `#team`. `id` is the message that pinned it."""

    group: str
    name: str
    body: str
    sender: str
    id: str
    at: float


@frozen
class Held:
    """A message that waits for the operator. `alias` is its recipient."""

    id: str
    alias: str
    message: Message


@frozen
class DeadLetter:
    """A message that `alias`, its recipient, did not deal with."""

    id: str
    alias: str
    message: Message
    reason: Reason
    detail: str
    at: float


@frozen(kw_only=True)
class Node:
    """A node as this one sees it. `pending` counts the sends that wait for its verdict."""

    name: str
    online: bool
    sessions: int
    pending: int
    differences: tuple[str, ...]  # between its config and this node's
