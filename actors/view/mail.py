"""Reading the mailboxes, the held mail and the dead letters."""

from collections import Counter
from itertools import islice

from attrs import frozen

from .. import events as ev
from ..archive.rows import ArchivedThread, Kind
from ..jobs import JobTerms
from ..messages import Letter, Message, WaitsFor, handed_out
from ..outcomes import DeadLetter, Held
from ..router.recent_sends import SendSummary, key_name
from ..session import handover
from ..session.expiry import unread_from
from ..session.mailbox import Mailbox, MailboxEntry
from .base import BaseView


@frozen
class Mail:
    """An unacknowledged message in one mailbox."""

    letter: Letter
    message: Message  # the session's own copy
    seen: bool
    pausable: bool
    readable: bool  # no pause hides it
    wakes: bool  # it is readable, due, and no note
    in_handler: bool


@frozen(kw_only=True)
class Lineage:
    """What a message belongs to. It is empty for one that is not known."""

    thread: str | None = None
    job: str | None = None
    in_running_job: bool = False
    group: str | None = None  # as an address
    trace: str | None = None
    account: str | None = None
    conversation: str | None = None


class MailView(BaseView):
    def mail(self, alias: str, *, readable: bool = False, most: int | None = None) -> list[Mail]:
        """In the order that it is handed over."""
        mailbox = self._mailbox(alias)
        return [
            mail_of(mailbox, e) for e in islice(mailbox.visible() if readable else mailbox, most)
        ]

    def letters(self, alias: str) -> list[Letter]:
        """Those of `mail`, without the cost of copying each one's data."""
        return [entry.letter for entry in self._mailbox(alias)]

    def mail_of_next_job(self, alias: str, most: int) -> list[Mail]:
        """What a `Read` of one job gives."""
        mailbox = self._mailbox(alias)
        entries = handover.of_next_job(mailbox, self._router.jobs.is_running)
        return [mail_of(mailbox, entry) for entry in islice(entries, most)]

    def find_mail(self, alias: str, id: str) -> Mail | None:
        entry = (mailbox := self._mailbox(alias)).get(id)
        return mail_of(mailbox, entry) if entry else None

    def lineage(self, alias: str, id: str | None) -> Lineage:
        """Of a message that is remembered, is in `alias`'s mailbox, or began a running job."""
        jobs, thread, job, group = self._router.jobs, id, id, None
        names: SendSummary | Message | JobTerms
        if sent := self._router.sent(id):
            thread, job, group, trace, names = sent.thread, sent.job, sent.group, sent.trace, sent
        elif entry := self._mailbox(alias).get(id or ""):
            letter, message = entry.letter, entry.letter.message
            thread, job, group, trace = message.thread, message.job, letter.group, letter.trace
            names = message
        elif running := jobs.running.get(id or ""):
            trace, names = running.terms.trace, running.terms
        elif id and (older := self._archived(Kind.MAIL, id)) and (sent := older.sends.get(id)):
            thread, job, group, trace, names = sent.thread, sent.job, sent.group, sent.trace, sent
        else:
            return Lineage()
        return Lineage(
            thread=thread,
            job=job,
            in_running_job=jobs.is_running(job),
            group=group and f"#{group}",
            trace=trace,
            account=names.account,
            conversation=names.conversation,
        )

    def is_redelivered(self, alias: str, id: str | None) -> bool:
        entry = self._mailbox(alias).get(id or "")
        return entry is not None and entry.redelivered

    def count_readable(self, alias: str) -> int:
        mailbox = self._mailbox(alias)
        return (
            sum(1 for _ in mailbox.visible())
            if mailbox.paused or mailbox.operator_paused
            else len(mailbox)
        )

    def unread(self, alias: str, *, steer: bool = False) -> list[Letter]:
        """The mail that would wake the session, and that it has not seen."""
        mailbox = self._mailbox(alias)
        unseen = (e for e in (mailbox.steer.values() if steer else mailbox) if not e.seen)
        return [
            e.letter
            for e in unseen
            if e.letter.wakes and not (e.due is not None or mailbox.hides(e))
        ]

    def withdrawable(self, sender: str) -> list[tuple[str, Letter]]:
        """What a `WithdrawFrom` would remove now, each with its recipient."""
        unread = [
            (alias, letter)
            for alias, session in self._sessions.items()
            for letter in unread_from(session, sender)
        ]
        deferred = self._router.deferred.values()
        return unread + [(e.message.to, e.letter) for e in deferred if e.alias == sender]

    def unsent_by_paused(self) -> Counter[str]:
        """By paused sender, how many of its sends wait to go out."""
        deferred, is_paused = self._router.deferred.values(), self._router.is_paused
        return Counter(e.alias for e in deferred if not e.provisional and is_paused(e.alias))

    def may_be_forgotten(self, id: str) -> bool:
        """The message is, or the state no longer knows whose it was."""
        sent = self._router.sent(id)
        return sent is None or sent.forgotten

    def has_used_key(self, alias: str, key: str) -> bool:
        if self._router.used_key(alias, key):
            return True
        thread = self._archived(Kind.KEY, name := key_name(alias, key))
        return thread is not None and name in thread.keys

    def _archived(self, kind: Kind, name: str) -> ArchivedThread | None:
        archive = self._archive_with(kind)
        return archive.thread_with(kind, name) if archive else None

    def last_read(self, alias: str) -> str | None:
        session = self._sessions.get(alias)
        return session.last_read.message.id if session and session.last_read else None

    def last_read_message(self, alias: str) -> Message | None:
        session = self._sessions.get(alias)
        return handed_out(session.last_read.message) if session and session.last_read else None

    def suspended(self) -> list[ev.MailSuspended]:
        """The mail that waits for its turn, an approval or its account's budget, oldest first."""
        return list(self._router.suspended.mail.values())

    def awaits_approval(self, alias: str, id: str) -> bool:
        return self._router.suspended.reason(alias, id) is WaitsFor.APPROVAL

    def has_had(self, alias: str, id: str) -> bool:
        """It sent that message, or it was let into its mailbox."""
        session, sent = self._sessions.get(alias), self._router.sent(id)
        if session is None or id in session.held:
            return False
        return bool(session.mailbox.get(id) or (sent and alias in (sent.sender, *sent.had)))

    def held_for(self, alias: str) -> dict[str, Letter]:
        session = self._sessions.get(alias)
        return {id: held.letter for id, held in session.held.items()} if session else {}

    def held(self) -> list[Held]:
        found = [
            Held(id, alias, handed_out(held.letter.message))
            for alias, session in self._sessions.items()
            for id, held in session.held.items()
        ]
        return sorted(found, key=lambda item: (item.message.at, len(item.id), item.id, item.alias))

    def dead_lettered(self) -> list[ev.DeadLettered]:
        return list(self._router.dead.values())

    def dead_letters(self) -> list[DeadLetter]:
        return [
            DeadLetter(e.message.id, e.alias, handed_out(e.message), e.reason, e.detail, e.at)
            for e in self._router.dead.values()
        ]


def mail_of(mailbox: Mailbox, entry: MailboxEntry) -> Mail:
    readable = not (mailbox.hides(entry) or entry.letter.message.id in mailbox.suspended)
    return Mail(
        letter=entry.letter,
        message=entry.handed_out(),
        seen=entry.seen,
        pausable=entry.pausable,
        readable=readable,
        wakes=readable and entry.letter.wakes and entry.due is None,
        in_handler=entry.letter.message.id in mailbox.running,
    )
