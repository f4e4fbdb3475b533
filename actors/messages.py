"""Mail, and the words for what can happen to it."""

import re
from copy import deepcopy
from enum import StrEnum
from hashlib import blake2b
from typing import Any

from attrs import evolve, field, frozen

from .values import value

CALLBOARD = "callboard"
OPERATOR = "operator"
FORGOTTEN_TEXT = "[forgotten]"
STOPPED_WAITING = "the asker stopped waiting"
MOST_REPLY_BYTES = 16_000_000  # of the replies that are kept for keys and ended jobs, together
MOST_NOTED_CHARACTERS = 16_000
MOST_REFUSED_REPLY_BYTES = 262_144  # a reply refused for its size is kept only up to this
_HASHED = "\thash "
_RECORD_IN_ID = re.compile(r"m(\d+)")


class Mode(StrEnum):
    STEER = "steer"
    FOLLOWUP = "followup"
    CONTEXT = "context"


class Status(StrEnum):
    DELIVERED = "delivered"
    QUEUED = "queued"
    HELD = "held"
    REFUSED = "refused"
    PENDING = "pending"  # the recipient is on another node, which has not answered yet
    SCHEDULED = "scheduled"  # it is kept until its delay is over, or its sender is resumed


class Reason(StrEnum):
    # The whole send was refused.
    UNKNOWN_RECIPIENT = "unknown_recipient"
    UNKNOWN_GROUP = "unknown_group"
    NO_LEAD = "no_lead"
    NO_RECIPIENTS = "no_recipients"
    NOT_A_MEMBER = "not_a_member"
    SELF_SEND = "self_send"
    TOO_LARGE = "too_large"
    UNKNOWN_MESSAGE = "unknown_message"
    KEY_CONFLICT = "key_conflict"
    FANOUT = "fanout"
    HOP_LIMIT = "hop_limit"
    THREAD_LIMIT = "thread_limit"
    ASK_CYCLE = "ask_cycle"
    REPEAT = "repeat"
    CANNOT_PIN = "cannot_pin"
    PIN_LIMIT = "pin_limit"
    CANNOT_RETRY = "cannot_retry"
    UNSUPPORTED = "unsupported"
    # One recipient refused it.
    INBOUND = "inbound"
    DUPLICATE = "duplicate"
    RATE = "rate"
    BUDGET = "budget"
    MAILBOX_FULL = "mailbox_full"
    BACKLOG_FULL = "backlog_full"
    OUT_OF_STEP = "out_of_step"
    # It was taken, and then something happened to it.
    FAILED = "failed"
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"
    CHANGED = "changed"
    CLOSED = "closed"
    LEFT = "left"
    REJECTED = "rejected"
    EXPIRED = "expired"
    PAUSED = "paused"
    WITHDRAWN = "withdrawn"
    NO_ANSWER = "no_answer"
    COALESCED = "coalesced"
    MOVED = "moved"
    APPROVAL = "approval"  # its handler is halted until the operator has answered
    # Its job was stopped. A spent budget stops one as `budget`.
    CANCELLED = "cancelled"
    DEADLINE = "deadline"
    UNPRICED = "unpriced"
    FORGOTTEN = "forgotten"
    # Its job's branch is not fit to deliver.
    CONFLICT = "conflict"
    TESTS_FAILED = "tests_failed"


class WaitsFor(StrEnum):
    """Why mail is suspended: it is kept out of its mailbox's way until then."""

    CONVERSATION = "conversation"  # another job of its conversation is at work
    APPROVAL = "approval"
    BUDGET = "budget"  # its account's


HANDLER_FAILURES = (Reason.FAILED, Reason.TIMEOUT, Reason.INTERRUPTED, Reason.CHANGED)
LOOP_LIMITS = (Reason.HOP_LIMIT, Reason.THREAD_LIMIT, Reason.REPEAT)


@frozen
class Message:
    """One piece of mail. `sender` passed it on; `origin` wrote it."""

    id: str
    sender: str
    origin: str
    to: str
    body: str
    at: float
    thread: str
    hops: int = 0
    mode: Mode = Mode.FOLLOWUP
    data: Any = None
    reply_to: str | None = None
    notes: tuple["Message", ...] = ()
    redelivered: bool = False
    late: bool = False  # a reply whose `ask` had stopped waiting
    job: str | None = None
    pin: str | None = None  # the name that it pins its body under or, if that is blank, unpins
    question: bool = False  # a model asked it, and its job stays open until the reply
    uid: str = field(default="", eq=False)  # unlike `id`, no other board or restored log has it
    account: str | None = None
    conversation: str | None = None

    def __attrs_post_init__(self) -> None:
        if not self.uid:  # it was stored with none
            facts = f"{self.id} {self.at!r} {self.sender} {self.to}".encode(errors="replace")
            object.__setattr__(self, "uid", blake2b(facts, digest_size=12).hexdigest())


def handed_out(message: Message) -> Message:
    """Recipients share one stored message, so each gets its own copy of `data`."""
    return message if message.data is None else evolve(message, data=deepcopy(message.data))


def conversation_id(account: str | None, conversation: str | None) -> str:
    """A conversation is known by both names. It is empty if there is neither."""
    return f"{account or ''}\n{conversation or ''}" if account or conversation else ""


def record_of(id: str) -> int:
    """The number of the record that made a message, in the log of its own node."""
    found = _RECORD_IN_ID.match(id)
    return int(found[1]) if found else 0


def step_key(handling: str, step: str) -> str:
    """The key of a send that a handler makes without one."""
    return f"\t{handling}\t{step}"


def hashed(name: str) -> str:
    """What stands for a key or a step's name once it is forgotten. A step key stays one."""
    if handling := step_of(name):
        return step_key(handling, hashed(name.split("\t", 2)[2]))
    if name.startswith(_HASHED):
        return name
    return _HASHED + blake2b(name.encode(errors="replace"), digest_size=12).hexdigest()


def step_of(key: str | None) -> str | None:
    """For a step key, the id of the message being handled."""
    return key.split("\t", 2)[1] if key and key.startswith("\tm") else None


@value
class Letter:
    """A message with what the router worked out about it. All its recipients share one.

    `paid`, `again`, `unmetered`, `forced` and `waited` are stored facts about it. Which checks
    those let it skip is decided in one place: the `skips_` properties.
    """

    message: Message
    size: int
    digest: str  # of sender, body, data and cause: equal digests are duplicates
    starter: str  # who began its thread
    wakes: bool = True
    group: str | None = None
    cause: str | None = None
    answer: bool = False
    paid: bool = False  # a first answer: its question has paid for its turn
    ask: bool = False
    key: str | None = None
    root: str | None = None  # for a relay, the message first sent
    blocks: bool = False  # an ask whose sender deals with no other mail until it ends
    returned: bool = False  # a handler's return value
    node: str | None = None  # the other node that it came from
    again: bool = False  # meant as a repeat: an ask whose cause is handled anew, or a pin's change
    due: float | None = None  # it wakes nobody before this time
    judged_at: float | None = None  # for rates and duplicates, if not the time of the verdict
    starts: bool = False  # it is the first message of its job
    parent_job: str | None = None  # for such a message, the job that it was sent from
    led_by: str | None = None  # the message being handled, where no step key or cause shows that
    gist: str | None = None  # in a job, a digest of its sender and words, for the `repeat` rule
    unmetered: bool = False  # no sender chose to send it here, or it starts a job from outside
    forced: bool = False  # the operator sent it with `force`
    expires_at: float | None = None
    part: int = 0  # for a question of an `ask_all`, its place among them, from 1
    concurrent: bool = False  # an ask whose sender may handle other mail meanwhile
    stored_in: int | None = None  # it was emptied, and the record with this number has it whole
    trace: str | None = None  # the context of the span that sent it, or else its cause's
    wakes_only: tuple[str, ...] | None = None  # its other recipients get it as context
    waited: bool = False  # it was accepted earlier, and kept until now
    approval: bool = False  # see `router/approvals.py`
    sender_account: str | None = None  # it has no account, but its sender has served only this one
    forgotten: bool = False  # its content was erased

    def emptied(self) -> "Letter":
        return evolve(self, digest="", gist=None, message=evolve(self.message, body="", data=None))

    def unstarted(self) -> "Letter":
        """A job's first message that was refused, and so started nothing."""
        message = evolve(self.message, job=self.parent_job)
        if self.parent_job is None:
            message = evolve(message, account=None, conversation=None)
        return evolve(self, starts=False, message=message)

    def outside_its_job(self) -> "Letter":
        return evolve(self, starts=False, message=evolve(self.message, job=None))

    @property
    def audience(self) -> str:
        """Mail of different accounts or conversations is never shown together, or merged."""
        return conversation_id(self.message.account, self.message.conversation)

    @property
    def skips_duplicate(self) -> bool:
        return self.again or self.unmetered

    @property
    def skips_rate(self) -> bool:
        return self.paid or self.unmetered or self.waited

    @property
    def skips_budget(self) -> bool:
        """A session's or the board's, and the pause that comes of it."""
        return self.paid or self.forced

    @property
    def skips_controls(self) -> bool:
        """Inbound policies, the limits of a thread, a job's budget and the operator's pause."""
        return self.forced

    @property
    def handling(self) -> str | None:
        """The message that its sender was working on, as far as that is known."""
        return step_of(self.key) or self.cause or self.led_by

    @property
    def sent_from_job(self) -> str | None:
        """Its job or, for a job's first message, that job's parent."""
        return self.parent_job if self.starts else self.message.job

    @property
    def rate_key(self) -> str:
        """Whose rate it counts towards. Each job has its own."""
        job = self.sent_from_job
        return self.message.sender if job is None else f"{self.message.sender} {job}"

    def with_mode(self, mode: Mode) -> "Letter":
        return evolve(self, wakes=mode is not Mode.CONTEXT, message=evolve(self.message, mode=mode))

    @property
    def waits_for_budget(self) -> bool:
        """It is an answer or a notice, kept as a note because a budget's turns are spent."""
        return not self.wakes and (self.paid or self.is_notice)

    @property
    def is_notice(self) -> bool:
        return self.message.sender == CALLBOARD
