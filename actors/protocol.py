"""What the actors tell one another while a command runs. None of it is logged."""

from attrs import frozen

from .budgets import BudgetExceeded
from .commands import Fail, Finish
from .events import Decided, Verdict
from .messages import Letter, Reason
from .outcomes import Delivery

# From the router to a session, which replies to each.


@frozen
class Offer:
    """One ordinary send. The reply is a `Delivery`."""

    letter: Letter
    sender_groups: tuple[str, ...] = ()
    origin_groups: tuple[str, ...] = ()
    board_exceeded: BudgetExceeded | None = None
    awaited: bool = False
    recorded_as: type[Verdict] = Decided
    past_board_grace: bool = False
    moved: bool = False  # from another member of its pool, so its turn is paid
    ends_backlog: bool = False  # a notice with none of its kind to follow


@frozen
class WouldAccept:
    """What would become of this offer? The reply is a `Availability`."""

    offer: Offer


@frozen
class CountLoad:
    """The reply is the number of unacknowledged waking messages."""


@frozen
class Lookup:
    """The reply is a `LookupResult`."""

    id: str
    held: bool = False


@frozen
class WithdrawUnread:
    """Drop a message that nobody has seen. The reply is a `LookupResult`."""

    id: str


@frozen
class CheckDeadlines:
    """Bring expiry and pauses up to date. The reply is an empty `LookupResult`."""

    board_paused: bool
    charged: bool = False  # the session has just reported usage
    board_exceeded: BudgetExceeded | None = None


@frozen
class DeadLetterAll:
    """Dead-letter all mail. The reply is an empty `LookupResult`."""


@frozen
class DropMail:
    """Drop a message of a stopped job, whatever is being done with it. The reply is `None`."""

    id: str
    reason: Reason


@frozen
class WithdrawSent:
    """Drop the unread mail from this sender. The reply is a list of its letters."""

    sender: str


@frozen
class ListWaiting:
    """The reply is the ids of all waking mail, held mail too."""


@frozen
class ListMovable:
    """The reply is a list of the letters to groups that another member could handle instead."""


@frozen
class CheckHalt:
    """The reply is the `Refusal` that keeps the session from working on a message, or `None`."""

    id: str | None
    board_paused: bool


# A session's replies.


@frozen
class Availability:
    delivery: Delivery
    load: int
    last_resort: bool  # it is paused, or has failed lately


@frozen
class LookupResult:
    letter: Letter | None = None


# Work that a session hands to the router.


@frozen
class NotifySender:
    """Mail for `alias` is dead, dropped or paused, and its sender must hear."""

    alias: str
    letter: Letter
    reason: Reason
    detail: str
    last: bool = False  # `alias` has no more mail from that sender


@frozen
class TurnLost:
    """A model's turn has failed for good, so it will give no final text."""

    fail: Fail
    letter: Letter


@frozen
class HandlerReturned:
    """A handler returned, and there is a reply to send or an ask to end."""

    finish: Finish
    letter: Letter


@frozen
class EndIfSpent:
    """A message of this job was about to be handed over."""

    job: str


@frozen
class Review:
    """Something has changed that may pause `alias`, or let its pool mail move."""

    alias: str


@frozen
class MovePoolMail:
    alias: str


@frozen
class ReviewWork:
    """The command is otherwise over: end the jobs, and send the replies, that waited for quiet."""
