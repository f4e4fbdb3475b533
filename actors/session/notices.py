"""How a session takes notices, so that they do not multiply with the mail that they report."""

from attrs import define, evolve

from ..messages import Letter, Reason, record_of
from ..names import listed
from .mailbox import Mailbox, MailboxEntry
from .recent_mail import MINUTE

PROMPT_PER_MINUTE = 3  # of one kind, about one backlog
_MOST_IDS = 100


@define
class Burst:
    """The waking notices of one kind that a session has had lately."""

    first: str  # its id
    at: float
    count: int = 1

    def covers(self, notice: Letter, now: float) -> bool:
        """The notice is about mail that was sent before this burst began."""
        about = notice.message.reply_to or ""
        return now < self.at + MINUTE and record_of(about) <= record_of(self.first)


def kind_of(notice: Letter) -> str:
    message = notice.message
    return f"{message.data['reason']} {message.data['alias']} {message.job or notice.audience}"


def unread_twin(mailbox: Mailbox, notice: Letter) -> MailboxEntry | None:
    """A waiting notice of the same kind, which this one can replace at no cost."""
    if notice.key and notice.message.data["reason"] == Reason.INTERRUPTED:
        return None  # asking again with that key withdraws this very notice
    kind = kind_of(notice)
    for id, entry in reversed(mailbox.queue.items()):
        unread = not entry.seen and not mailbox.is_in_handler(id)
        if unread and entry.letter.is_notice and kind_of(entry.letter) == kind:
            return entry
    return None


def merged(earlier: Letter, notice: Letter) -> Letter:
    """One notice for the mail of both."""
    before, message = earlier.message, notice.message
    count = before.data.get("count", 1) + 1
    others = before.data.get("ids", [before.reply_to])[-_MOST_IDS + 1 :]
    body = (
        f"{message.body} This stands for {count} notices. The earlier ones' reasons or details "
        f"may differ: see {listed(reversed(others))}."
    )
    data = {**message.data, "count": count, "ids": [*others, message.reply_to]}
    return evolve(notice, message=evolve(message, body=body, data=data))
