"""The only way to read a board's state. Nothing that it returns can change the board.

On a live board, read it under the engine's lock.
"""

from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from functools import partial
from itertools import islice
from math import inf
from typing import Any

from attrs import frozen

from . import events as ev
from .activity import activity_of, job_status, waiting_on
from .budgets import BudgetExceeded, BudgetMeters
from .card import Card, Inbound, Policy
from .config import Budget, Config, Group
from .jobs import JobTerms, StateChange
from .messages import OPERATOR, Letter, Message, Reason, handed_out
from .oracle.bound_names import BoundNames
from .oracle.catalog import Catalog
from .outcomes import DeadLetter, Held, Peer, Pin, Refusal
from .router.recent_sends import key_name
from .router.replies import final_text_reaches
from .router.steps import Steps
from .session import handover
from .session.mailbox import Mailbox, MailboxEntry
from .session.store import Store
from .state import BoardState
from .usage import Counts, JobStatus, Usage, UsageTable

_NO_MAIL = Mailbox()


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


@frozen
class KeptReply:
    """`message` is `None` once only the log has it, in the record with this number."""

    id: str
    message: Message | None
    record: int


@frozen
class FinishedSteps:
    """The uses of `once` that have a result for one message, oldest first."""

    marks: dict[str, dict[str, str] | None]
    kept: tuple[str, ...]  # those that the operator said to use, although the code has changed
    by_order: bool  # they match by name and order alone


@frozen
class KeptResult:
    """With a `record`, only the log has the value."""

    value: Any
    record: int


@frozen(kw_only=True)
class Lineage:
    """What a message belongs to. It is empty for one that is not known."""

    thread: str | None = None
    job: str | None = None
    in_running_job: bool = False
    group: str | None = None  # as an address
    trace: str | None = None


@frozen
class SessionStatus:
    """A session that lives on this node, or the operator."""

    online: bool
    waiting: int
    held: int
    most_held: int | None
    paused: bool
    path: str | None
    inbound: Inbound | None


class BoardView:
    def __init__(self, state: BoardState) -> None:
        self._state = state
        self._router = state.router
        self._directory = state.router.directory
        self._sessions = state.sessions

    @property
    def n(self) -> int:
        """The number of the last record."""
        return self._state.n

    @property
    def at(self) -> float:
        return self._state.at

    @property
    def clock_offset(self) -> float:
        return self._router.clock_offset

    @property
    def config(self) -> Config:
        return self._router.config

    @property
    def catalog(self) -> Catalog:
        return self.config.catalog or Catalog()

    @property
    def bound(self) -> BoundNames:
        return self._router.bound

    # Sessions and groups

    def aliases(self, *, local: bool = False) -> Collection[str]:
        """Every peer's or, if `local`, those of this node's sessions and the operator."""
        return (self._sessions if local else self._directory.members).keys()

    def peer(self, alias: str) -> Peer | None:
        member = self._directory.members.get(alias)
        if member is None:
            return None
        activity, since = activity_of(self._state, alias)
        return Peer(
            alias,
            member.card,
            member.online,
            len(self._mailbox(alias)),
            member.node,
            activity=activity,
            since=since,
            waiting_on=waiting_on(self._state, alias),
        )

    def node_of(self, alias: str) -> str | None:
        """The other node that it lives on."""
        member = self._directory.members.get(alias)
        return member.node if member else None

    def peers(self) -> list[Peer]:
        return [peer for alias in sorted(self.aliases()) if (peer := self.peer(alias))]

    def card(self, alias: str) -> Card | None:
        member = self._directory.members.get(alias)
        return member.card if member else None

    def session(self, alias: str) -> SessionStatus | None:
        session = self._sessions.get(alias)
        if session is None:
            return None
        return SessionStatus(
            online=session.online,
            waiting=len(session.mailbox),
            held=len(session.held),
            most_held=session.limits.held,
            paused=session.mailbox.paused or session.mailbox.operator_paused,
            path=session.path,
            inbound=session.inbound,
        )

    def group(self, name: str) -> Group | None:
        return self._directory.group(name)

    def group_names(self) -> list[str]:
        return self._directory.group_names()

    def groups_of(self, alias: str) -> tuple[str, ...]:
        return self._directory.groups_of(alias)

    def members_of(self, group: str) -> Collection[str]:
        return self._directory.members_of(group).keys()

    def reached_by(self, alias: str, name: str) -> tuple[str, ...]:
        group = self.group(name)
        return self._directory.neighbours(name, group, alias) if group else ()

    def may_declare(self, alias: str, group: str) -> bool:
        return self._directory.allows(alias, group)

    def pins(self, alias: str) -> list[Pin]:
        """Those of its groups that its inbound policy lets through, by group and then name.

        The operator sees them all.
        """
        table, session = self._router.pins, self._sessions.get(alias)
        inbound = session.inbound if session and alias != OPERATOR else None
        return [
            kept.pin
            for group in sorted(table.groups if alias == OPERATOR else self.groups_of(alias))
            for _, kept in sorted(table.of(group).items())
            if inbound is None
            or kept.forced
            or alias in (kept.pin.sender, *kept.released_to)
            or inbound.policy_for(kept.pin.sender, kept.sender_groups) is Policy.ACCEPT
        ]

    # Mail

    def mail(self, alias: str, *, readable: bool = False, most: int | None = None) -> list[Mail]:
        """In the order that it is handed over."""
        mailbox = self._mailbox(alias)
        return [_mail(mailbox, e) for e in islice(mailbox.visible() if readable else mailbox, most)]

    def mail_of_next_job(self, alias: str, most: int) -> list[Mail]:
        """What a `Read` of one job gives."""
        mailbox = self._mailbox(alias)
        entries = handover.of_next_job(mailbox, self._router.jobs.is_running)
        return [_mail(mailbox, entry) for entry in islice(entries, most)]

    def find_mail(self, alias: str, id: str) -> Mail | None:
        entry = (mailbox := self._mailbox(alias)).get(id)
        return _mail(mailbox, entry) if entry else None

    def lineage(self, alias: str, id: str | None) -> Lineage:
        """Of a message that is recent, is in `alias`'s mailbox, or began a running job."""
        jobs, thread, job, group = self._router.jobs, id, id, None
        if sent := self._router.sent(id):
            thread, job, group, trace = sent.thread, sent.job, sent.group, sent.trace
        elif entry := self._mailbox(alias).get(id or ""):
            letter, message = entry.letter, entry.letter.message
            thread, job, group, trace = message.thread, message.job, letter.group, letter.trace
        elif running := jobs.running.get(id or ""):
            trace = running.terms.trace
        else:
            return Lineage()
        return Lineage(
            thread=thread,
            job=job,
            in_running_job=jobs.is_running(job),
            group=group and f"#{group}",
            trace=trace,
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

    def last_read(self, alias: str) -> str | None:
        session = self._sessions.get(alias)
        return session.last_read.message.id if session and session.last_read else None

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

    # Handlers and asks

    def next_waking(self, alias: str) -> str | None:
        """The id of the message that the session is to be woken for."""
        entry = handover.next_waking(self._mailbox(alias))
        return entry.letter.message.id if entry else None

    def next_for_handler(
        self, alias: str, taken: Collection[str] = (), skipped_jobs: Collection[str] = ()
    ) -> str | None:
        mailbox, waits = self._mailbox(alias), partial(self.asks_of, alias)
        entry = handover.next_for_handler(mailbox, taken, skipped_jobs, waits)
        return entry.letter.message.id if entry else None

    def has_conflict_loser(self, alias: str) -> bool:
        return bool(self._mailbox(alias).losers)

    def may_join_turn(self, alias: str, id: str) -> Iterator[Mail]:
        """The mail that can go to a model in one turn with this message."""
        mailbox, is_running = self._mailbox(alias), self._router.jobs.is_running
        first = mailbox.get(id)

        def has_steps(id: str) -> bool:
            return key_name(alias, id) in self._router.steps

        if first:
            for entry in handover.may_join_turn(
                mailbox, first.letter.message, is_running, has_steps
            ):
                yield _mail(mailbox, entry)

    def notes_for(self, alias: str, id: str) -> list[Message]:
        """The notes that would go with this message if it were handed over now."""
        mailbox, is_running = self._mailbox(alias), self._router.jobs.is_running
        entry = mailbox.get(id)
        ids = handover.notes_for(mailbox, entry, is_running) if entry else ()
        return [mailbox.queue[each].handed_out() for each in ids]

    def is_reserved(self, alias: str, id: str) -> bool:
        return id in self._mailbox(alias).reserved

    def retry_delay(self, alias: str, id: str, retries: int) -> float | None:
        entry = self._mailbox(alias).get(id)
        return handover.retry_delay(entry, retries) if entry else None

    def is_suspect(self, alias: str, id: str) -> bool:
        entry = self._mailbox(alias).get(id)
        return entry is not None and handover.is_suspect(entry)

    def may_start(
        self, suspect: bool, calls: Iterable[tuple[str, str]], suspect_waits: bool
    ) -> bool:
        """`calls` are the running handlers, by alias and the id of their message."""
        working = ((alias, id) for alias, id in calls if not self.asks_of(alias, id))
        at_work = filter(None, (self._mailbox(alias).get(id) for alias, id in working))
        return handover.may_start(suspect, at_work, suspect_waits)

    def asks_of(self, alias: str, handling: str) -> dict[str, str]:
        """Whom the handler of one message waits for, by the id of each wait."""
        asks = self._router.asks_of.get(alias, {})
        return {id: ask.recipient for id, ask in asks.items() if ask.handling == handling}

    def asker_of(self, id: str) -> str | None:
        ask = self._router.asks.get(id)
        return ask.asker if ask else None

    def recipient_of(self, id: str) -> str | None:
        ask = self._router.asks.get(id)
        return ask.recipient if ask else None

    def job_awaited_by(self, id: str) -> str | None:
        """The job, if the wait with this id is for a job's result."""
        ask = self._router.asks.get(id)
        return ask.job if ask else None

    def kept_reply(self, alias: str, key: str | None) -> KeptReply | None:
        used = self._router.used_key(alias, key)
        if used is None or used.reply is None:
            return None
        if used.reply.stored_in is None:
            return KeptReply(used.reply.message.id, handed_out(used.reply.message), 0)
        return self._kept(used.reply.message.id, used.reply.stored_in)

    def replies_by_record(self) -> Iterator[KeptReply]:
        """Every reply that is, or will be, known only by its record. A prune must keep these."""
        router = self._router
        for running in router.jobs.running.values():
            if running.answer:
                answer = handed_out(running.answer.message)
                yield KeptReply(answer.id, answer, running.answer_record)
        for ended in router.jobs.ended.values():
            if ended.answer:
                yield self._kept(ended.answer, ended.answer_record)
        for keys in (
            router.keys,
            router.job_keys,
            *(steps.used for steps in router.steps.values()),
        ):
            for used in keys.values():
                if used.reply and used.reply.stored_in is not None:
                    yield self._kept(used.reply.message.id, used.reply.stored_in)

    def results_by_record(self) -> Iterator[int]:
        """The records of the results that waiting mail needs, and that only the log has."""
        for name, steps in self._router.steps.items():
            if name not in self._router.shelf.jobs:
                yield from (result.record for result in steps.results.values() if result.in_log)

    def _kept(self, id: str, record: int) -> KeptReply:
        letter = self._router.kept_replies.letters.get(id)
        return KeptReply(id, handed_out(letter.message) if letter else None, record)

    def is_paused(self, alias: str) -> bool:
        """By the operator, alone or with the whole board."""
        return self._router.is_paused(alias)

    def is_anyone_paused(self) -> bool:
        return bool(self._router.operator_paused)

    def paused_by_operator(self) -> list[str]:
        """`callboard` stands for the whole board."""
        return sorted(self._router.operator_paused)

    def finished_steps(self, alias: str, id: str) -> FinishedSteps:
        steps = self._router.steps.get(key_name(alias, id)) or Steps()
        marks = {use: result.mark for use, result in steps.results.items()}
        kept = tuple(use for use, result in steps.results.items() if result.kept)
        return FinishedSteps(marks, kept, steps.by_order)

    def step_result(self, alias: str, id: str, use: str) -> KeptResult | None:
        steps = self._router.steps.get(key_name(alias, id))
        if steps is None or (result := steps.results.get(use)) is None:
            return None
        return KeptResult(deepcopy(result.value), result.record if result.in_log else 0)

    def result_bytes(self, alias: str, id: str) -> int:
        steps = self._router.steps.get(key_name(alias, id))
        return steps.result_bytes if steps else 0

    def is_shelved(self, alias: str, id: str) -> bool:
        """The message has left the mailbox, and its steps are kept for a retry."""
        return key_name(alias, id) in self._router.shelf.jobs

    def final_text_reaches(self, alias: str, id: str) -> list[str]:
        """Who would get the final text of a model's turn on this message."""
        entry = self._mailbox(alias).get(id)
        return final_text_reaches(self._router, alias, entry.letter) if entry else []

    # A session's state

    def state_keys(self, alias: str) -> list[str]:
        return list(self._store(alias).texts)

    def state_text(self, alias: str, key: str) -> tuple[str | None, int]:
        """A value as JSON, and its version."""
        store = self._store(alias)
        return store.texts.get(key), store.versions.get(key, 0)

    def state_change(self, alias: str, key: str, text: str | None, read: int | None) -> StateChange:
        return self._store(alias).change_to(key, text, read)

    def state_excess(self, alias: str, texts: dict[str, str | None]) -> str | None:
        return self._store(alias).excess(texts)

    def _store(self, alias: str) -> Store:
        session = self._sessions.get(alias)
        return session.store if session else Store()

    # Jobs

    def job(self, id: str) -> JobStatus | None:
        return job_status(self._state, id)

    def jobs(self, *, ended: bool = True) -> list[JobStatus]:
        """Those that were started on this node, oldest first."""
        table = self._router.jobs
        ids = [id for id, job in table.ended.items() if not job.home] if ended else []
        ids += [id for id, job in table.running.items() if not job.terms.home]
        statuses = filter(None, map(self.job, ids))
        return sorted(statuses, key=lambda status: (status.started, len(status.id), status.id))

    def job_terms(self, id: str) -> JobTerms | None:
        """What a running job was started with."""
        running = self._router.jobs.running.get(id)
        return running.terms if running else None

    def stopped_job_terms(self, id: str) -> JobTerms | None:
        """Those of a job that has failed or was cancelled, while it may yet go on."""
        stopped = self._router.jobs.remains_of(id)
        return stopped.job.terms if stopped else None

    def running_job_with_key(self, starter: str, prefix: str) -> str | None:
        """The latest that was started with a key that begins so."""
        name, keys = (
            key_name(starter, prefix),
            reversed((self._router.job_keys | self._router.keys).items()),
        )
        ids = (used.outcome.id for key, used in keys if key.startswith(name))
        return next(filter(self._router.jobs.is_running, ids), None)

    def job_home(self, id: str) -> str | None:
        """The other node that it was started on."""
        running, ended = self._router.jobs.running.get(id), self._router.jobs.ended.get(id)
        return running.terms.home if running else ended.home if ended else None

    def job_ending(self, id: str | None, otherwise: Reason = Reason.CANCELLED) -> Refusal | None:
        """Why work on this job must stop, if it must. `otherwise` is for one that is forgotten."""
        jobs = self._state.router.jobs
        if id is None or jobs.is_running(id):
            return None
        if ended := jobs.stopped(id):
            return Refusal(
                Reason(ended.reason or otherwise), f"the job {id} has ended. {ended.detail}"
            )
        return Refusal(otherwise, f"the job {id} has ended.")

    def job_may_go_on(self, id: str) -> bool:
        """It is running, or what a retry of it needs is kept."""
        return self._router.jobs.unfinished(id) is not None

    def job_is_settled(self, id: str) -> bool:
        """It has its answer, or is not running."""
        running = self._router.jobs.running.get(id)
        return running is None or running.answer is not None

    def job_result(self, id: str) -> KeptReply | Refusal | None:
        """Its answer, or why it has none. `None` while that is open, or if the job is unknown."""
        running, ended = self._router.jobs.running.get(id), self._router.jobs.ended.get(id)
        if running and running.answer:
            return KeptReply(running.answer.message.id, handed_out(running.answer.message), 0)
        if ended and ended.answer:
            return self._kept(ended.answer, ended.answer_record)
        return Refusal(Reason(ended.reason), ended.detail) if ended and ended.reason else None

    def running_job_of(self, id: str | None) -> str | None:
        """The job that a message belongs to."""
        sent = self._router.sent(id)
        return sent.job if sent and self._router.jobs.is_running(sent.job) else None

    # Usage

    def usage(self) -> Usage:
        return self._router.usage.usage()

    def total(self) -> Counts:
        return Counts(**self._router.usage.total.fields())

    def usage_table(self, most: int | None = None) -> UsageTable:
        """A copy, which can go on counting events."""
        return self._router.usage.copy(most)

    def budget(self, alias: str | None, now: float) -> tuple[Budget, Budget] | None:
        """A session's budget, or with no alias the board's, and how much of it is used."""
        budget, spending = self._budget_and_spending(alias)
        return (budget, spending.used(budget, now)) if budget else None

    def budget_use_falls_at(self, alias: str | None, now: float) -> float:
        """When less of a rolling budget will be used than now. It is infinite for any other."""
        budget, spending = self._budget_and_spending(alias)
        return spending.falls_at(budget, now) if budget else inf

    def spent_budget(self, alias: str | None, now: float) -> BudgetExceeded | None:
        """A session's budget, or with no alias the board's, if it is spent."""
        budget, spending = self._budget_and_spending(alias)
        return spending.exceeded(budget, now) if budget else None

    def sizes(self) -> dict[str, int]:
        members, sessions = self._directory.members, self._sessions.values()
        return {
            "sessions": len(members),
            "sessions_online": sum(member.online for member in members.values()),
            "mail_waiting": sum(len(session.mailbox) for session in sessions),
            "mail_held": sum(len(session.held) for session in sessions),
            "dead_letters": len(self._router.dead),
        }

    # Other nodes

    @property
    def identity(self) -> ev.Enlisted | None:
        """Set if this is a node of a cluster."""
        return self._router.remote.identity

    def is_unused(self) -> bool:
        return not (self._directory.members or self._router.recent_sends)

    def pending_counts(self) -> dict[str, int]:
        """For each node that has ever been sent to, the sends that have no verdict yet."""
        return {node: len(queue.pending) for node, queue in self._router.remote.outgoing.items()}

    def pending(self, node: str) -> Iterator[ev.Forwarded]:
        return iter(self._router.remote.queue_for(node).pending.values())

    def find_pending(self, node: str, seq: int) -> ev.Forwarded | None:
        return self._router.remote.queue_for(node).pending.get(str(seq))

    def last_forwarded(self, node: str) -> int:
        return self._router.remote.queue_for(node).last

    def _budget_and_spending(self, alias: str | None) -> tuple[Budget | None, BudgetMeters]:
        if alias is None:
            return self.config.budget, self._router.spending
        session = self._sessions[alias]
        return session.budget, session.spending

    def _mailbox(self, alias: str) -> Mailbox:
        session = self._sessions.get(alias)
        return session.mailbox if session else _NO_MAIL


def _mail(mailbox: Mailbox, entry: MailboxEntry) -> Mail:
    readable = not mailbox.hides(entry)
    return Mail(
        letter=entry.letter,
        message=entry.handed_out(),
        seen=entry.seen,
        pausable=entry.pausable,
        readable=readable,
        wakes=readable and entry.letter.wakes and entry.due is None,
        in_handler=entry.letter.message.id in mailbox.running,
    )
