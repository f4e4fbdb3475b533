"""The values that describe a job: one request, and everything that it causes."""

import re
from enum import StrEnum
from typing import Any

from attrs import frozen

from .config import Budget
from .messages import Reason, conversation_id

_KEY_OF_JOB = re.compile(r"callboard\.\w+\.job\.([^#]+)")


class JobState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class TestResult(StrEnum):
    __test__ = False  # pytest would take it for a class of tests

    PASSED = "passed"
    FAILED = "failed"


@frozen(kw_only=True)
class JobTerms:
    """What a job was started with. On another node, `budget` is what was left of it."""

    id: str
    starter: str
    recipient: str
    started: float
    budget: Budget | None = None
    deadline: float | None = None  # a time, not a duration
    parent: str | None = None
    home: str | None = None  # the node that it was started on, if that is another
    trace: str | None = None  # that of its first message
    account: str | None = None
    conversation: str | None = None
    schedule: str | None = None  # the name of the one that started it

    @property
    def audience(self) -> str:
        return conversation_id(self.account, self.conversation)


class Standing(StrEnum):
    """A top-level job's place in its conversation. See `router/conversations.py`."""

    ACTIVE = "active"
    QUEUED = "queued"
    ASIDE = "aside"


@frozen
class Piece:
    """Part of what a handler has said to a job's stream.

    Its `kind` is `text`, `tool`, or `step`: what the step named in `text` said belongs here.
    """

    kind: str
    text: str
    data: Any = None


def job_wait_id(job: str, alias: str, handling: str) -> str:
    """Among the open asks, the id of a handler's wait for a job's answer."""
    return f"{job}/{alias}/{handling}"


@frozen
class LostWork:
    """Something that another node's send caused got nowhere, and nobody has made up for it."""

    seq: int
    reason: Reason
    detail: str


@frozen(kw_only=True)
class Probe:
    """A search for a deadlock, as far as it has come. See `router/deadlocks.py`."""

    seen: tuple[str, ...]  # the first is where it began
    ahead: tuple[str, ...] = ()
    is_ring: bool = False  # it has come back to where it began
    waiters: tuple[str, ...] = ()
    newest: str = ""  # the id of the newest wait that it has met
    newest_at: float = 0.0
    newest_node: str = ""


@frozen(kw_only=True)
class JobReport:
    """What one node tells another about a job that they share, or a thread outside any job."""

    id: str
    finished: int = 0  # how many of the receiver's sends need not be waited for any longer
    quiet: bool = False  # the reporting node has no more work in it
    sends: int = 0  # from here to `uncounted`, what was used since the last report
    turns: int = 0
    bytes: int = 0
    tokens: int = 0
    nanos: int = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0
    unpriced: int = 0
    uncounted: int = 0
    spent: Budget | None = None  # 0 for each allowance that the nodes together have used up
    answered: bool = False  # so its first recipient need not
    state: JobState = JobState.RUNNING
    reason: Reason | None = None
    detail: str = ""
    handled: tuple[int, ...] = ()  # the receiver's sends, by `seq`, whose effects are now quiet
    lost: tuple[LostWork, ...] = ()
    probe: Probe | None = None  # with this, it says nothing else


@frozen
class StateChange:
    """A change to one key of a session's state, as an edit of its JSON text.

    The new text is the first `keep_start` characters of the old, then `text`, then its last
    `keep_end`. `copies` puts more of the old into `text`. With no `text`, the key goes.
    """

    key: str
    text: str | None = None
    keep_start: int = 0
    keep_end: int = 0
    read: int | None = None  # the version that the handler read, if it did; 0 for no value
    conversation: str = ""  # with a `conversation_id`, the key is in `session.conversation`
    # Each a place in `text`, and the start and length of the old text that goes there.
    copies: tuple[tuple[int, int, int], ...] = ()


@frozen
class Subject:
    """Whose texts are to be forgotten: an account's, a conversation's, or those of `jobs`."""

    account: str | None = None
    conversation: str | None = None
    jobs: tuple[str, ...] = ()  # one, and its children
    memories: tuple[str, ...] = ()  # the conversations of those jobs, by `conversation_id`


def job_of_key(key: str) -> str | None:
    """For a key of `session.state` that callboard keeps for one job, and forgets with it."""
    found = _KEY_OF_JOB.match(key)
    return found[1] if found else None
