"""What a format yields: another system's messages and model calls, in the order they happened.

Names are as the file writes them. `to_records.py` makes aliases of them, infers what the file
leaves out, and says so in the notes.
"""

import heapq
import re
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from attrs import frozen

from callboard.actors.errors import BadArgument
from callboard.actors.model_call import ModelCall
from callboard.actors.tool_call import ToolCall
from callboard.core.base.times import moment_of
from callboard.models.usage import count_of

UNREADABLE_COUNTS = "token counts that are no whole number"
_COUNT_KEY = re.compile(r"tokens$|token_?count|^cache_(read|creation)$", re.IGNORECASE)


@frozen(kw_only=True)
class Message:
    """One send. With no `to` it goes to all the speakers, and wakes only the next to speak."""

    sender: str
    body: str
    to: tuple[str, ...] = ()  # each of these is woken
    data: Any = None  # plain JSON
    at: float | None = None
    id: str | None = None
    reply_to: str | None = None  # an earlier message's `id`; without it the cause is inferred
    line: int | None = None  # for errors


@frozen(kw_only=True)
class Spent:
    """A model call, counted once. Yield it before the message that it wrote.

    One whose tokens were not recorded has `uncounted` in its `call`.
    """

    speaker: str
    call: ModelCall
    cost: float | None = None  # in US dollars; without it the call is priced by its `model`
    at: float | None = None


@frozen
class NoUsage:
    """A reply with no tokens. It is taken to be a model's if its speaker has tokens elsewhere."""

    speaker: str


@frozen(kw_only=True)
class Remark:
    """Something said that is no send and starts no turn. `kind` is one word, such as "prompt"."""

    speaker: str
    kind: str
    text: str
    at: float | None = None


@frozen(kw_only=True)
class ToolUsed:
    """Yield it after the model call that asked for it, and before the speaker's next."""

    speaker: str
    tool: ToolCall
    at: float | None = None


@frozen(kw_only=True)
class ToolAsked:
    """Yield it after the rest of its reply. `tool_pairs.py` makes a `ToolUsed` of it."""

    speaker: str
    name: str
    arguments: Any = None
    id: str = ""
    at: float | None = None


@frozen(kw_only=True)
class ToolAnswered:
    """With no `id`, it answers the earliest call that is open."""

    id: str = ""
    result: str | None = None
    failed: bool | None = None
    at: float | None = None


@frozen
class Conversation:
    """What follows belongs to this one. Nothing in it is heard in another, or causes anything."""

    name: str


@frozen(kw_only=True)
class Member:
    """A member who may never speak, or one who is no model. It may be yielded at any point."""

    name: str
    is_model: bool = True  # false for a person or a code runner, whose mail costs no turn


@frozen
class Skipped:
    """`what` is a plural, such as "tool results". Equal ones are added up in the note."""

    what: str
    count: int = 1


@frozen
class Inferred:
    """`what` ends the sentence "Inferred: ...", as in "the first agent's name"."""

    what: str


Entry = (
    Message
    | Spent
    | NoUsage
    | Remark
    | ToolUsed
    | ToolAsked
    | ToolAnswered
    | Conversation
    | Member
    | Skipped
    | Inferred
)
_SHARED = Conversation("")


def time_of(value: object) -> float | None:
    """Epoch seconds from ISO 8601 or an epoch number. None for what is no time."""
    try:
        return None if value is None else moment_of(value).at
    except BadArgument:
        return None


def unreadable_counts(usage: object) -> list[Skipped]:
    """Notes each count in a call's usage, such as "N/A", that `count_of` can only take as 0."""
    if not isinstance(usage, dict):
        return [Skipped(UNREADABLE_COUNTS)] if usage and isinstance(usage, str) else []
    found = []
    for key, value in usage.items():
        if isinstance(value, dict):
            found += unreadable_counts(value)
        elif value and not count_of(value) and value != "0" and _COUNT_KEY.search(key):
            found.append(Skipped(UNREADABLE_COUNTS))
    return found


def by_time(streams: Iterable[Iterable[Entry]]) -> Iterator[Entry]:
    """Several files' entries as one stream. One with no time stays behind the one before it."""
    current = _SHARED
    for _, conversation, entry in heapq.merge(*map(_timed, streams), key=itemgetter(0)):
        if conversation is not current:
            yield (current := conversation)
        yield entry


def _timed(entries: Iterable[Entry]) -> Iterator[tuple[float, Conversation, Entry]]:
    latest, conversation = 0.0, _SHARED
    for entry in entries:
        if isinstance(entry, Conversation):
            conversation = entry
            continue
        latest = max(latest, getattr(entry, "at", None) or 0.0)
        yield latest, conversation, entry
