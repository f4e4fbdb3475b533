"""What the actors tell one another while a command runs. None of it is logged."""

from attrs import define

from .budgets import BudgetExceeded
from .commands import Fail, Finish
from .events import Decided, Verdict
from .messages import Letter, Reason
from .outcomes import Delivery
from .values import value

# From the router to a session, which replies to each.


@define
class Offer:
    """One ordinary send. The reply is a `Delivery`, unless that is to be added to `verdicts`."""

    letter: Letter
    sender_groups: tuple[str, ...] = ()
    origin_groups: tuple[str, ...] = ()
    board_exceeded: BudgetExceeded | None = None
    awaited: bool = False
    recorded_as: type[Verdict] = Decided
    past_board_grace: bool = False
    turn_paid: bool = False  # it was in a mailbox before, and was not handled
    restored: bool = False  # by a retry of its job, so nothing refuses it
    ends_backlog: bool = False  # a notice with none of its kind to follow
    queues: bool = False  # its job waits for its turn, so it takes no room in the mailbox
    verdicts: list[Delivery] | None = None  # while it is with several sessions at once


@value
class WouldAccept:
    """What would become of this offer? The reply is a `Availability`."""

    offer: Offer


@value
class IsInHandler:
    """The reply is a `bool`."""

    id: str


@value
class CountLoad:
    """The reply is the number of unacknowledged waking messages."""


@value
class Lookup:
    """The reply is a `LookupResult`."""

    id: str
    held: bool = False
    or_last_read: bool = True  # even if that has been acknowledged


@value
class WithdrawUnread:
    """Drop a message that nobody has seen. The reply is a `LookupResult`."""

    id: str
    read_too: bool = False  # or any that is not in a handler


@value
class AckAnswered:
    """The session has replied to this question. The reply is `None`."""

    id: str


@value
class CheckDeadlines:
    """Bring expiry and pauses up to date. The reply is an empty `LookupResult`."""

    board_paused: bool
    charged: bool = False  # the session has just reported usage
    board_exceeded: BudgetExceeded | None = None
    only_pauses: bool = False  # no mail has a new time, so the mailbox need not be gone through


@value
class DeadLetterAll:
    """Dead-letter all mail. The reply is an empty `LookupResult`."""


@value
class DropMail:
    """Drop a message of a stopped job, whatever is being done with it. The reply is `None`."""

    id: str
    reason: Reason


@value
class WithdrawSent:
    """Drop the unread mail from this sender. The reply is a list of its letters."""

    sender: str


@value
class ListWaiting:
    """The reply is the ids of all waking mail, held mail too."""


@value
class ListForgotten:
    """The reply is the ids of the mail whose content was erased, held mail too."""


@value
class ListMovable:
    """The reply is a list of the letters to groups that another member could handle instead."""


@value
class GetBudget:
    """The reply is the session's own `Budget`, or `None`."""

    default: bool = False  # the one that it joined with, whatever the config says


@value
class CheckHalt:
    """The reply is the `Refusal` that keeps the session from working on a message, or `None`."""

    id: str | None
    board_paused: bool


# A session's replies.


@value
class Availability:
    delivery: Delivery
    load: int
    last_resort: bool  # it is paused, or has failed lately
    remembers: bool = False  # it has memory of the letter's conversation


@value
class LookupResult:
    letter: Letter | None = None


# Work that a session hands to the router.


@value
class NotifySender:
    """Mail for `alias` is dead, dropped or paused, and its sender must hear."""

    alias: str
    letter: Letter
    reason: Reason
    detail: str
    last: bool = False  # `alias` has no more mail from that sender


@value
class LeftUnanswered:
    """`alias` acknowledged a model's question, or an approval, without replying."""

    alias: str
    letter: Letter


@value
class TurnLost:
    """A model's turn has failed for good, so it will give no final text."""

    fail: Fail
    letter: Letter


@value
class HandlerReturned:
    """A handler returned, and there is a reply to send or an ask to end."""

    finish: Finish
    letter: Letter


@value
class EndIfSpent:
    """A message of this job was about to be handed over."""

    job: str


@value
class PassLeader:
    """A handler wants the first mail of a budget's line, and will not take that line's leader."""

    alias: str
    id: str


@value
class SetAlarm:
    """Mail was suspended until an account's budget frees."""


@value
class Review:
    """Something has changed that may pause `alias`, or let its pool mail move."""

    alias: str


@value
class MovePoolMail:
    alias: str


@value
class ReviewWork:
    """The command is otherwise over: end the jobs, and send the replies, that waited for quiet."""
