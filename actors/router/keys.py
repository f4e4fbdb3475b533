"""Used keys, and the replies that are kept for them.

Each send of a handler that has no key of the user's gets a step key. It lasts only while the
message being handled is in its mailbox, so that a handler which is run again repeats nothing.
"""

from collections import OrderedDict

from attrs import Factory, define, evolve

from ..messages import MOST_REPLY_BYTES, Letter, Reason
from ..outcomes import Outcome

_SMALL_REPLY_BYTES = 256
_LETTER_BYTES = 1024  # what a letter takes in memory, beside its content


@define
class UsedKey:
    digest: str
    outcome: Outcome
    reply: Letter | None = None
    failure: str | None = None  # its ask kept killing the process, and the asker has yet to hear
    notice: str | None = None  # the id of the notice that says so
    ended: Reason | None = None  # for a step key: how its ask ended, with `failure` as the detail
    late: Letter | None = None  # the reply that came after that ending, which a retry uses
    job: str | None = None  # for a user's key: it is not forgotten while this job can go on
    # Whose a user's key is. It may outlast all else that says so.
    account: str | None = None
    conversation: str | None = None


@define
class KeptReplies:
    """The latest replies, whole. Whatever refers to one holds an emptied copy."""

    letters: OrderedDict[str, Letter] = Factory(OrderedDict)
    size: int = 0

    def keep(self, reply: Letter) -> None:
        if reply.message.id not in self.letters:
            self.letters[reply.message.id] = reply
            self.size += reply.size + _LETTER_BYTES
        while self.size > MOST_REPLY_BYTES and len(self.letters) > 1:
            self.size -= self.letters.popitem(last=False)[1].size + _LETTER_BYTES

    def drop(self, id: str | None) -> None:
        if letter := self.letters.pop(id or "", None):
            self.size -= letter.size + _LETTER_BYTES

    def keep_for_key(self, reply: Letter, record: int) -> Letter:
        """What the key is to hold: a small reply itself, or else an emptied copy."""
        if reply.size <= _SMALL_REPLY_BYTES:
            return reply
        self.keep(reply)
        return evolve(reply.emptied(), stored_in=record)
