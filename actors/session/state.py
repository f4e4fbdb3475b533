"""What a session knows, and how each event changes it."""

from collections.abc import Iterable
from itertools import chain

from attrs import Factory, define, field

from .. import events as ev
from ..budgets import BudgetMeters
from ..card import Inbound
from ..config import Budget, Config, Limits
from ..dispatcher import TypeRegistry
from ..jobs import StateChange
from ..messages import CALLBOARD, HANDLER_FAILURES, Letter, Reason, Status
from ..outcomes import IN_MAILBOX
from .mailbox import Mailbox, MailboxEntry
from .notices import Burst, kind_of
from .recent_mail import MINUTE, RecentMail
from .store import Store

applies = TypeRegistry()


@define
class HeldMail:
    letter: Letter
    since: float


@define
class SessionState:
    alias: str
    online: bool = False
    own_inbound: Inbound | None = None
    default_budget: Budget | None = None
    path: str | None = None  # `None` is the catalog's start
    mailbox: Mailbox = Factory(Mailbox)
    held: dict[str, HeldMail] = Factory(dict)
    recent_mail: RecentMail = Factory(RecentMail)
    spending: BudgetMeters = Factory(BudgetMeters)
    last_read: Letter | None = None
    failed_at: float | None = None
    bursts: dict[str, Burst] = Factory(dict)  # by kind of notice
    store: Store = Factory(Store)
    changed_at: float = 0.0  # when it last became busy, idle, paused or offline
    # By key, the model and the cause of each request that has not been charged yet.
    requests: dict[str, tuple[str | None, str | None]] = Factory(dict)
    conversations: dict[str, Store] = Factory(dict)  # by `conversation_id`
    since: int = 0  # the record in which it joined, if it had left before or is new
    # These follow from the config.
    limits: Limits = field(default=Limits(), init=False)
    inbound: Inbound | None = field(default=None, init=False)
    budget: Budget | None = field(default=None, init=False)

    def adopt(self, config: Config) -> None:
        settings = config.sessions.get(self.alias)
        self.limits = config.limits_of(self.alias)
        self.inbound = (settings and settings.inbound) or self.own_inbound
        self.budget = (settings and settings.budget) or self.default_budget

    def store_of(self, conversation: str) -> Store:
        """With an empty `conversation`, that of `session.state`."""
        return (self.conversations.get(conversation) or Store()) if conversation else self.store

    def conflicts_with(self, changes: Iterable[StateChange]) -> bool:
        return any(self.store_of(each.conversation).conflicts_with(each) for each in changes)

    def all_mail(self) -> Iterable[MailboxEntry | HeldMail]:
        return chain(self.mailbox.everything(), self.held.values())

    def has_mail_from(self, sender: str) -> bool:
        waiting: Iterable[MailboxEntry | HeldMail] = chain(self.mailbox, self.held.values())
        return any(mail.letter.message.sender == sender for mail in waiting)

    @applies(ev.Joined)
    def _joined(self, event: ev.Joined) -> None:
        self.own_inbound = event.inbound or self.own_inbound
        self.default_budget = event.default_budget
        for entry in self.mailbox:  # also beside another process, which may have died unnoticed
            entry.redelivered |= entry.seen
        if event.beside:
            return
        self.online, self.changed_at = True, event.at
        self.mailbox.forget_handlers()

    @applies(ev.Closed)
    def _closed(self, event: ev.Closed) -> None:
        self.online, self.changed_at = False, event.at
        self.mailbox.reserved.clear()

    @applies(ev.Stopped, ev.Restarted)
    def _stopped(self, event: ev.Stopped | ev.Restarted) -> None:
        if self.online or not self.changed_at:
            self.online, self.changed_at = False, event.at
        crashed = isinstance(event, ev.Restarted) and self.alias not in event.spared
        waiting = event.waiting if isinstance(event, ev.Restarted) else ()
        if isinstance(event, ev.Restarted):  # their starts may have been lost in a crash
            for reserved in self.mailbox.find(self.mailbox.reserved):
                reserved.seen = reserved.redelivered = True
                reserved.interruptions += 1
        self.mailbox.reserved.clear()
        for id in list(self.mailbox.running):
            entry = self.mailbox.requeue(id)
            if entry and crashed and (self.alias, id) not in waiting:
                entry.interruptions += 1

    @applies(ev.Navigated)
    def _navigated(self, event: ev.Navigated) -> None:
        self.path = event.path

    @applies(ev.Decided)
    def _decided(self, event: ev.Decided) -> None:
        letter, status = event.letter, event.delivery.status
        if status in IN_MAILBOX:
            self._take(event)
        elif status is Status.HELD:
            self.held[letter.message.id] = HeldMail(letter, event.at)
        else:
            return
        if letter.message.sender != CALLBOARD:
            at = event.at if letter.judged_at is None else letter.judged_at
            self.recent_mail.record(letter, at, self.limits)
        elif event.turns:
            self._count_notice(letter, event.at)

    def _count_notice(self, notice: Letter, at: float) -> None:
        self.bursts = {kind: b for kind, b in self.bursts.items() if at < b.at + MINUTE}
        burst = self.bursts.get(kind_of(notice))
        if burst and burst.covers(notice, at):
            burst.count += 1
        else:
            self.bursts[kind_of(notice)] = Burst(notice.message.id, at)

    @applies(ev.Due)
    def _due(self, event: ev.Due) -> None:
        for id in event.ids:
            if entry := self.mailbox.get(id):
                entry.due = None

    @applies(ev.Released, ev.Retried)
    def _let_in(self, event: ev.Verdict) -> None:
        self.held.pop(event.message.id, None)
        self._take(event)
        if isinstance(event, ev.Retried) and (entry := self.mailbox.get(event.message.id)):
            entry.redelivered = True

    def _take(self, event: ev.Verdict) -> None:
        self.mailbox.add(event.letter)
        if event.turns:
            span = self.budget.per_seconds if self.budget else None
            self.spending.turns.add(event.at, event.turns, span)

    @applies(ev.Dropped, ev.DeadLettered)
    def _lost(self, event: ev.Dropped | ev.DeadLettered) -> None:
        self._remove(event.message.id, event.at)
        self.held.pop(event.message.id, None)
        self.recent_mail.digests.pop(event.letter.digest, None)  # sending it again is no duplicate
        if event.reason in HANDLER_FAILURES:
            self.failed_at = event.at

    @applies(ev.Seen)
    def _seen(self, event: ev.Seen) -> None:
        if not self.is_busy():
            self.changed_at = event.at
        self.mailbox.turn_charged = False
        for entry in self.mailbox.find(event.ids):
            entry.seen = True
            if entry.letter.wakes:
                self.last_read = entry.letter

    @applies(ev.MovedOn)
    def _moved_on(self, event: ev.MovedOn) -> None:
        self.last_read = None

    @applies(ev.Acked)
    def _acked(self, event: ev.Acked) -> None:
        self.mailbox.turn_charged = False
        was_handled = event.ids[-1] in self.mailbox.running
        self.mailbox.remove(*event.ids)
        if not (self.mailbox.running if was_handled else self.is_busy()):
            self.changed_at = event.at

    def _remove(self, id: str, at: float) -> None:
        was_running = id in self.mailbox.running
        self.mailbox.remove(id)
        if was_running and not self.mailbox.running:
            self.changed_at = at

    def is_busy(self) -> bool:
        """A handler is running, or mail that was read has not been acknowledged."""
        if self.mailbox.running:
            return True
        # Mail is read in order, so the first of each queue that could have been read tells.
        for queue in (self.mailbox.steer, self.mailbox.queue):
            for entry in queue.values():
                if entry.letter.wakes and not (entry.failures or entry.postponed):
                    if entry.seen:
                        return True
                    break
        return False

    @applies(ev.Started)
    def _started(self, event: ev.Started) -> None:
        mailbox = self.mailbox
        if not mailbox.running:
            self.changed_at = event.at
        mailbox.start(event.id, event.notes)
        if event.reserved:
            mailbox.reserved.update(dict.fromkeys(event.reserved))
        mailbox.reserved.pop(event.id, None)
        mailbox.turn_charged = False
        if entry := mailbox.get(event.id):
            entry.seen, entry.postponed, entry.halted = True, False, False
            self.last_read = entry.letter

    @applies(ev.Postponed)
    def _postponed(self, event: ev.Postponed) -> None:
        if entry := self.mailbox.requeue(event.id):
            entry.postponed, entry.due, entry.halted = True, event.until, event.why == "halted"
            if event.why == "conflict":
                self.mailbox.losers[event.id] = None
        if not self.mailbox.running:
            self.changed_at = event.at

    @applies(ev.MailSuspended)
    def _mail_suspended(self, event: ev.MailSuspended) -> None:
        if entry := self.mailbox.requeue(event.id):
            entry.postponed = True
            if not self.mailbox.running:
                self.changed_at = event.at
        self.mailbox.suspend(event.id)

    @applies(ev.MailResumed)
    def _mail_resumed(self, event: ev.MailResumed) -> None:
        self.mailbox.resume(event.id)

    @applies(ev.Remembered)
    def _remembered(self, event: ev.Remembered) -> None:
        if entry := self.mailbox.get(event.id):
            entry.interruptions = 0  # it gets further each time, so it is no poison

    @applies(ev.StateChanged)
    def _state_changed(self, event: ev.StateChanged) -> None:
        for name in dict.fromkeys(change.conversation for change in event.changes):
            store = self.conversations.setdefault(name, Store()) if name else self.store
            store.apply(change for change in event.changes if change.conversation == name)
            if store.archived_in:  # these were edits of texts that it lacks
                store.texts.clear()

    @applies(ev.Requeued)
    def _requeued(self, event: ev.Requeued) -> None:
        self.failed_at = event.at
        if entry := self.mailbox.requeue(event.id):
            entry.failures += 1
        if not self.mailbox.running:
            self.changed_at = event.at

    @applies(ev.RequestBegan)
    def _request_began(self, event: ev.RequestBegan) -> None:
        self.requests[event.key] = event.model, event.cause

    @applies(ev.RequestDropped)
    def _request_dropped(self, event: ev.RequestDropped) -> None:
        self.requests.pop(event.key, None)

    @applies(ev.Charged)
    def _charged(self, event: ev.Charged) -> None:
        self.requests.pop(event.key or "", None)
        self.spending.charge(event.at, event.tokens, event.cost, self.budget)
        self.mailbox.turns_while_paused += self.mailbox.paused and not self.mailbox.turn_charged
        self.mailbox.turn_charged = True

    @applies(ev.Paused)
    def _paused(self, event: ev.Paused) -> None:
        if not self.mailbox.paused:
            self.mailbox.paused, self.changed_at = True, event.at
        self.mailbox.wholly_paused |= event.wholly
        for id in event.ids:
            if entry := self.mailbox.get(id):
                entry.pause_told = True

    @applies(ev.Resumed)
    def _resumed(self, event: ev.Resumed) -> None:
        self.mailbox.paused = self.mailbox.wholly_paused = False
        self.mailbox.turns_while_paused, self.changed_at = 0, event.at

    @applies(ev.Answered)
    def _answered(self, event: ev.Answered) -> None:
        if event.awaited:
            self.mailbox.remove(event.message.id)

    @applies(ev.AskEnded)
    def _ask_ended(self, event: ev.AskEnded) -> None:
        if event.reason is not Reason.TIMEOUT:  # asking again is then no duplicate
            self.recent_mail.digests.pop(event.digest, None)
