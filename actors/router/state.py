"""What the router knows, and how each event changes it."""

from collections import OrderedDict
from heapq import heappush

from attrs import Factory, define, evolve, field

from .. import commands as cmd
from .. import events as ev
from ..budgets import BudgetMeters
from ..config import Config
from ..dispatcher import TypeRegistry
from ..jobs import Subject
from ..messages import (
    CALLBOARD,
    HANDLER_FAILURES,
    MOST_REPLY_BYTES,
    OPERATOR,
    Letter,
    Reason,
    Status,
    WaitsFor,
    record_of,
    step_of,
)
from ..oracle.bound_names import BoundNames
from ..outcomes import Pin
from ..revisions import FIRST
from ..usage import UsageTable, trim
from .archive_index import ArchiveIndex
from .directory import Directory
from .job_table import JobTable, RunningJob
from .keys import KeptReplies, UsedKey
from .pin_table import KeptPin, PinTable
from .recent_sends import OpenAsk, SendSummary, key_name
from .remote.state import RemoteState, note_arrival
from .send_lines import SendLines
from .steps import Question, Shelf, Steps
from .waiting import SuspendedMail
from .waiting_threads import WaitingThreads
from .work import ASK, OpenWork, recipient_in, thread_scope

MOST_JOB_SENDS = 100_000  # of all jobs together, beyond `limits.remember`
applies = TypeRegistry()
_REFUSED = Status.REFUSED


ACCOUNT_TIMER = "account:"  # with its name, the id of the timer for when its budget frees
_LONG_STEP_SECONDS = 86_400


@define
class ScheduleProgress:
    since: float  # its times up to this one are dealt with. It has no `clock_offset` in it
    job: str | None = None  # the latest that it started

    def follow_clock(self, reading: float, step: float) -> None:
        """No time comes twice after a short step. After a long one, it counts from the new date."""
        if max(step, self.since - reading) > _LONG_STEP_SECONDS:
            self.since = reading


@define
class RouterState:
    config: Config = Factory(Config)
    directory: Directory = Factory(Directory)
    recent_sends: OrderedDict[str, SendSummary] = Factory(OrderedDict)
    keys: OrderedDict[str, UsedKey] = Factory(OrderedDict)
    limited_threads: OrderedDict[str, bool] = Factory(OrderedDict)
    asks: dict[str, OpenAsk] = Factory(dict)
    dead: OrderedDict[str, ev.DeadLettered] = Factory(OrderedDict)  # by `key_name(alias, id)`
    usage: UsageTable = Factory(UsageTable)
    spending: BudgetMeters = Factory(BudgetMeters)
    paused: bool = False
    remote: RemoteState = Factory(RemoteState)
    # Who has heard of each pause that still lasts, by the paused alias or `callboard`.
    pause_told: dict[str, dict[str, bool]] = Factory(dict)
    kept_replies: KeptReplies = Factory(KeptReplies)
    revision: int = FIRST
    clock_offset: float = 0.0
    charge_keys: OrderedDict[str, bool] = Factory(OrderedDict)  # by `key_name`
    steps: dict[str, Steps] = Factory(dict)  # by `key_name(alias, the message being handled)`
    jobs: JobTable = Factory(JobTable)
    work: OpenWork = Factory(OpenWork)
    deferred: dict[str, ev.Deferred] = Factory(dict)  # by id
    operator_paused: dict[str, float] = Factory(dict)  # since when, by alias or `callboard`
    pins: PinTable = Factory(PinTable)
    bound: BoundNames = Factory(BoundNames)
    run_id: str = field(default="", eq=False)
    send_lines: SendLines = Factory(SendLines)
    job_keys: dict[str, UsedKey] = Factory(dict)  # too old for `keys`, but their jobs need them
    job_sends: OrderedDict[str, SendSummary] = Factory(OrderedDict)  # likewise, of `recent_sends`
    shelf: Shelf = Factory(Shelf)
    pause_details: dict[str, str] = Factory(dict)  # why, for pauses that callboard itself made
    suspended: SuspendedMail = Factory(SuspendedMail)
    schedules: dict[str, ScheduleProgress] = Factory(dict)
    archive: ArchiveIndex = Factory(ArchiveIndex)
    erasing: dict[str, Subject] = Factory(dict)  # by the number of the record that forgot each
    has_forgotten: bool = False
    # The number of the record being applied, and the ids of each session's open asks.
    record: int = field(default=0, init=False, eq=False)
    asks_of: dict[str, dict[str, OpenAsk]] = field(factory=dict, init=False, eq=False)
    # Those that handlers wait on, by alias, the message being handled, and id.
    waits_of: dict[str, dict[str, dict[str, OpenAsk]]] = field(factory=dict, init=False, eq=False)
    waiting_threads: dict[str, WaitingThreads] = field(factory=dict, init=False, eq=False)
    # The mail, by alias and id, that the command in hand may have left in a deadlock.
    maybe_stuck: list[tuple[str, str]] = field(factory=list, init=False, eq=False)

    # What handlers that the command in hand has ended left unanswered: asker, id and question.
    stale_questions: list[tuple[str, str, Question]] = field(factory=list, init=False, eq=False)
    # The suspended mail, by alias and id, whose approvals the command in hand has ended.
    approved: list[tuple[str, str]] = field(factory=list, init=False, eq=False)
    # The conversations, by id, in which it may have let the next job start.
    touched_conversations: dict[str, None] = field(factory=dict, init=False, eq=False)
    # A heap of the times of deadlines and delayed sends, each with its id. Some may be stale.
    timers: list[tuple[float, str]] = field(factory=list, init=False, eq=False)
    # It includes every member of a pool that is closed or paused, and has mail from that pool.
    maybe_stranded: set[str] = field(factory=set, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        self.jobs.usage, self.jobs.accounts.config = self.usage, self.config
        self.jobs.suspended = self.suspended
        self.work.watched = {id for id, job in self.jobs.running.items() if job.terms.conversation}
        self.rebuild_timers()
        self.maybe_stranded = set(filter(self.is_unavailable, self.directory.members))
        for id, ask in self.asks.items():
            self._index_ask(id, ask)

    def rebuild_timers(self) -> None:
        times = [(job.terms.deadline, id) for id, job in self.jobs.running.items()]
        queued = self.send_lines.places
        times += [
            (queued[id].until if id in queued else e.due, id) for id, e in self.deferred.items()
        ]
        halted_until = self.jobs.accounts.mail_halted_until
        times += [(halted_until(name), ACCOUNT_TIMER + name) for name in self.suspended.halted]
        self.timers = sorted((at, id) for at, id in times if at is not None)

    def add_timer(self, at: float | None, id: str) -> None:
        if at is not None:
            heappush(self.timers, (at, id))
        in_use = len(self.jobs.running) + len(self.deferred) + len(self.suspended.halted)
        if len(self.timers) > 2 * in_use + 64:
            self.rebuild_timers()

    def needs_review(self) -> bool:
        """The command in hand has left something for `ReviewWork`."""
        return bool(
            self.work.touched
            or self.send_lines.touched
            or self.stale_questions
            or self.maybe_stuck
            or self.approved
            or self.touched_conversations
            or self.suspended.touched
        )

    def skip_review(self) -> None:
        self.work.touched.clear()
        self.send_lines.touched.clear()
        self.stale_questions.clear()
        self.maybe_stuck.clear()
        self.approved.clear()
        self.touched_conversations.clear()
        self.suspended.touched.clear()

    def sent(self, id: str | None) -> SendSummary | None:
        return (self.recent_sends.get(id) or self.job_sends.get(id)) if id else None

    def is_paused(self, alias: str) -> bool:
        """By the operator."""
        paused = self.operator_paused
        return bool(paused) and alias != OPERATOR and (alias in paused or CALLBOARD in paused)

    def is_left_to(self, waiters: tuple[str, ...], holder: str, id: str) -> bool:
        """Whether an item of work is mail that one of these sessions reads only after its wait."""
        if recipient_in(holder) not in waiters:
            return False
        sent = self.sent(id)
        return not (sent and sent.question)

    def is_unavailable(self, alias: str) -> bool:
        """Its pool mail should go to another member."""
        member = self.directory.members.get(alias)
        stopped = member is not None and (member.closed or member.budget_paused)
        return stopped or alias in self.operator_paused

    @applies(ev.Configured)
    def _configured(self, event: ev.Configured) -> None:
        for name, schedule in event.config.schedules.items():
            old = self.config.schedules.get(name)
            if not old or (old.cron, old.timezone) != (schedule.cron, schedule.timezone):
                reading = event.at - self.clock_offset
                self.schedules.setdefault(name, ScheduleProgress(reading)).since = reading
        self.adopt(event.config)
        self.run_id = event.run_id or self.run_id
        self._drop_pins_of_gone_groups()
        self.maybe_stranded.update(filter(self.is_unavailable, self.directory.members))

    def adopt(self, config: Config) -> None:
        self.config = self.jobs.accounts.config = config
        self.directory.adopt(config)
        self.usage.most = config.limits.remember

    @applies(ev.ScheduleRan)
    def _schedule_ran(self, event: ev.ScheduleRan) -> None:
        progress = self.schedules[event.name]
        progress.since, progress.job = event.due, event.job or progress.job

    @applies(ev.Bound)
    def _bound(self, event: ev.Bound) -> None:
        self.bound.add(event.names, event.at)

    @applies(ev.ClockOffset)
    def _clock_offset(self, event: ev.ClockOffset) -> None:
        for progress in self.schedules.values():
            progress.follow_clock(event.at - event.offset, self.clock_offset - event.offset)
        self.clock_offset = event.offset

    @applies(ev.StateChanged)
    def _state_changed(self, event: ev.StateChanged) -> None:
        for change in event.changes:
            if change.conversation:
                self.archive.note_use(change.conversation)

    # Sessions

    @applies(ev.Joined)
    def _joined(self, event: ev.Joined) -> None:
        member = self.directory.put(event.alias, event.card)
        member.online, member.closed, member.concurrency = True, False, event.concurrency
        self._drop_pins_of_gone_groups()
        if not event.beside:
            self._end_session(event.alias)
        if event.process and event.process not in member.processes:
            member.processes += (event.process,)

    def _end_session(self, alias: str) -> None:
        """Standbys keep their side of a handler's session, and so their asks as it."""
        member = self.directory.members[alias]
        self._drop_asks_of(alias, but_for_processes=not member.processes)
        member.processes = ()

    @applies(ev.Attached)
    def _attached(self, event: ev.Attached) -> None:
        self.asks[event.ask].processes += (event.process,)

    @applies(ev.Detached)
    def _detached(self, event: ev.Detached) -> None:
        member = self.directory.members.get(event.alias)
        if member and not event.ask:
            member.processes = tuple(each for each in member.processes if each != event.process)
        for id in [event.ask] if event.ask else list(self.asks_of.get(event.alias, ())):
            if event.process in (ask := self.asks[id]).processes:
                ask.processes = tuple(each for each in ask.processes if each != event.process)
                if not ask.processes:
                    self.drop_ask(id, event.at)

    @applies(ev.Updated)
    def _updated(self, event: ev.Updated) -> None:
        self.directory.put(event.alias, event.card)
        self._drop_pins_of_gone_groups()

    @applies(ev.Closed)
    def _closed(self, event: ev.Closed) -> None:
        member = self.directory.members[event.alias]
        member.online, member.closed = False, True
        self.maybe_stranded.add(event.alias)
        self._end_session(event.alias)

    @applies(ev.Left)
    def _left(self, event: ev.Left) -> None:
        self.pause_told.pop(event.alias, None)
        self.maybe_stranded.discard(event.alias)
        self.directory.remove(event.alias)
        self._drop_asks_of(event.alias)
        self._drop_pins_of_gone_groups()

    @applies(ev.Stopped, ev.Restarted)
    def _stopped(self, event: ev.Stopped | ev.Restarted) -> None:
        if isinstance(event, ev.Restarted):
            self.run_id = event.run_id
        for ask in self.asks.values():
            ask.processes = tuple(each for each in ask.processes if each in event.staying)
        for alias in list(self.asks_of):
            self._drop_asks_of(alias, but_for_processes=True)
        for member in self.directory.members.values():
            member.processes = tuple(each for each in member.processes if each in event.staying)
            member.online, member.closed = bool(member.processes), False

    def _index_ask(self, id: str, ask: OpenAsk) -> None:
        if ask.approval:  # nobody is waiting in it, so it outlasts its session and the process
            return
        self.asks_of.setdefault(ask.asker, {})[id] = ask
        if ask.blocks and ask.handling:
            self.waits_of.setdefault(ask.asker, {}).setdefault(ask.handling, {})[id] = ask
            threads = self.waiting_threads.get(ask.asker) or WaitingThreads()
            self.waiting_threads[ask.asker], sent = threads, self.sent(ask.handling)
            threads.add(ask.handling, sent.thread if sent else None)

    def _drop_wait(self, id: str, alias: str, handling: str) -> None:
        calls = self.waits_of[alias]
        del calls[handling][id]
        if calls[handling]:
            self.maybe_stuck.append((alias, handling))
        elif len(calls) > 1:
            del calls[handling]
            self.waiting_threads[alias].remove(handling)
        else:
            del self.waits_of[alias], self.waiting_threads[alias]

    def _drop_asks_of(self, alias: str, *, but_for_processes: bool = False) -> None:
        self.waits_of.pop(alias, None)
        self.waiting_threads.pop(alias, None)
        for id, ask in self.asks_of.pop(alias, {}).items():
            if but_for_processes and ask.processes:
                self._index_ask(id, ask)
            else:
                del self.asks[id]
                self.work.remove(ASK, id)

    def drop_ask(self, id: str, at: float) -> OpenAsk | None:
        if ask := self.asks.pop(id, None):
            if not ask.approval:
                del self.asks_of[ask.asker][id]
            elif self.suspended.reason(ask.asker, ask.handling or "") is WaitsFor.APPROVAL:
                self.approved.append((ask.asker, ask.handling or ""))
            if ask.blocks and ask.handling:
                self._drop_wait(id, ask.asker, ask.handling)
            self.work.remove(ASK, id)
            if member := self.directory.members.get(ask.asker):
                member.changed_at = at
        return ask

    # Sends

    @applies(ev.Sent)
    def _sent(self, event: ev.Sent) -> None:
        letter, message = event.letter, event.letter.message
        self.usage.count_send(event)
        if letter.root and (root := self.sent(letter.root)):
            root.relayed_to += event.recipients
        elif event.alias == CALLBOARD:
            about = self.sent(message.reply_to)
            if message.data["reason"] == Reason.PAUSED:
                paused = CALLBOARD if self.paused else message.data["alias"]
                self.pause_told.setdefault(paused, {})[message.to] = True
            elif about:
                about.reported += (message.data["alias"],)
            if used := self.unanswered_key(message.to, letter.key, message.reply_to or ""):
                used.notice = message.id
        if letter.cause and (cause := self.sent(letter.cause)):
            cause.led_on = True
        if event.pooled:
            self._pick(event.recipients[0])
        if letter.starts and message.account and not letter.parent_job:
            for alias in (event.alias, *(() if event.pooled else event.recipients)):
                self.directory.note_account(alias, message.account)
        self.recent_sends[message.id] = SendSummary.of(letter, event.recipients)
        self._trim_sends()

    def _trim_sends(self) -> None:
        """A job needs its own, to tell what each reply waits for and who is to hear of a loss."""
        most = self.config.limits.remember
        while most is not None and len(self.recent_sends) > most:
            id, summary = self.recent_sends.popitem(last=False)
            if job := self.jobs.unfinished(summary.job):
                self.job_sends[id], job.sends[id] = summary, True
        while len(self.job_sends) > MOST_JOB_SENDS:
            id, summary = self.job_sends.popitem(last=False)
            if job := self.jobs.unfinished(summary.job):
                job.sends.pop(id, None)

    def _pick(self, alias: str) -> None:
        self.directory.pick(alias)
        if self.is_unavailable(alias):
            self.maybe_stranded.add(alias)

    @applies(ev.Refused)
    def _refused(self, event: ev.Refused) -> None:
        self.usage.apply(event)

    @applies(ev.Decided)
    def _decided(self, event: ev.Decided) -> None:
        self._count(event)
        if event.delivery.status is _REFUSED:
            self._forget_recipient(event.letter, event.alias)
        elif event.letter.answer:
            self._note_answer(event)

    def _note_answer(self, event: ev.Decided) -> None:
        if event.letter.paid and (cause := self.sent(event.letter.cause)):
            cause.answered_by += (event.message.sender,)
        if event.status is Status.HELD and (ask := self.asks.get(event.message.reply_to or "")):
            ask.reply_held = True

    @applies(ev.Released, ev.Retried)
    def _let_in(self, event: ev.Verdict) -> None:
        self._count(event)
        self.maybe_stranded.add(event.alias)
        self.dead.pop(key_name(event.alias, event.message.id), None)
        kept = self.pins.of(event.letter.group or "").get(event.message.pin or "")
        if kept and kept.pin.id == event.message.id and event.alias not in kept.released_to:
            kept.released_to += (event.alias,)
        summary = self.sent(event.message.id)
        if summary and event.alias not in summary.had:
            summary.had += (event.alias,)
        if summary:  # a dead letter is retried outside its job, if that has ended
            summary.job = event.message.job

    def _count(self, event: ev.Verdict) -> None:
        self.usage.count_verdict(event)
        if event.turns:
            budget = self.config.budget
            self.spending.turns.add(event.at, event.turns, budget.per_seconds if budget else None)
            if account := event.letter.message.account:
                self.jobs.accounts.count(account, event.at, turns=event.turns)

    def _forget_recipient(self, letter: Letter, refuser: str) -> None:
        if summary := self.sent(letter.message.id):
            summary.had = tuple(alias for alias in summary.had if alias != refuser)
        if root := self.sent(letter.root):
            root.relayed_to = tuple(alias for alias in root.relayed_to if alias != refuser)

    @applies(ev.Keyed)
    def _keyed(self, event: ev.Keyed) -> None:
        used = UsedKey(event.digest, event.outcome)
        if not step_of(event.key) and (sent := self.sent(event.outcome.id)):
            used.job = self.jobs.outermost(sent.job)
            used.account, used.conversation = sent.account, sent.conversation
        self.put_key(event.alias, event.key, used)

    def put_key(self, alias: str, key: str, used: UsedKey) -> None:
        if handling := step_of(key):
            name = key_name(alias, handling)
            (self.steps.get(name) or self.steps.setdefault(name, Steps())).used[key] = used
        else:
            self.job_keys.pop(name := key_name(alias, key), None)
            self.keys[name] = used
            self._trim_keys()

    def _trim_keys(self) -> None:
        most = self.config.limits.remember
        while most is not None and len(self.keys) > most:
            name, used = self.keys.popitem(last=False)
            if job := self.jobs.unfinished(used.job):
                self.job_keys[name] = used
                job.keys.append(name)

    def release_keys(self, job: RunningJob) -> None:
        for name in job.keys:
            if name in self.job_keys and self.job_keys[name].job == job.terms.id:
                self.keys[name] = self.job_keys.pop(name)
        self._trim_keys()

    def used_key(self, alias: str, key: str | None) -> UsedKey | None:
        if steps := self._steps_of(alias, key):
            return steps.used.get(key or "")
        if not key:
            return None
        return self.keys.get(name := key_name(alias, key)) or self.job_keys.get(name)

    def keys_of(self, send: cmd.Send) -> list[str]:
        """Those that it may use. An `ask_all` has one for each recipient."""
        if not (send.key and isinstance(send, cmd.AskAll)):
            return [send.key] if send.key else []
        aliases = send.aliases or (send.to, *self.directory.members_of(send.to[1:]))
        return [f"{send.key}\t{alias}" for alias in aliases]

    def _steps_of(self, alias: str, key: str | None) -> Steps | None:
        return self.steps.get(key_name(alias, step_of(key) or "")) if self.steps else None

    def _free_key(self, alias: str, key: str) -> None:
        if steps := self._steps_of(alias, key):
            del steps.used[key]
        elif not self.keys.pop(name := key_name(alias, key), None):
            del self.job_keys[name]

    @applies(ev.Postponed)
    def _postponed(self, event: ev.Postponed) -> None:
        self.maybe_stranded.add(event.alias)

    @applies(ev.Dropped)
    def _dropped(self, event: ev.Dropped) -> None:
        if event.reason is Reason.MOVED:
            self._forget_recipient(event.letter, event.alias)

    @applies(ev.ThreadLimited)
    def _thread_limited(self, event: ev.ThreadLimited) -> None:
        self.limited_threads[event.thread] = True
        trim(self.limited_threads, self.config.limits.remember)

    # Pins

    @applies(ev.Pinned)
    def _pinned(self, event: ev.Pinned) -> None:
        message = event.message
        pin = Pin(message.to, message.pin or "", message.body, event.alias, message.id, event.at)
        size, groups = len(message.body.encode()), self.directory.groups_of(event.alias)
        names = message.job, message.account, message.conversation
        self.pins.put(message.to[1:], KeptPin(pin, size, groups, event.letter.forced, (), *names))

    @applies(ev.Unpinned)
    def _unpinned(self, event: ev.Unpinned) -> None:
        self.pins.remove(event.message.to[1:], event.message.pin or "")

    def _drop_pins_of_gone_groups(self) -> None:
        for group in [name for name in self.pins.groups if self.directory.group(name) is None]:
            for name in list(self.pins.of(group)):
                self.pins.remove(group, name)

    # Asks

    @applies(ev.Asked)
    def _asked(self, event: ev.Asked) -> None:
        ask = OpenAsk(event.alias, event.recipient, event.digest, event.blocks, event.key)
        ask.handling, ask.job, ask.at = event.handling, event.job, event.at
        ask.processes, ask.approval = (event.process,) if event.process else (), event.approval
        if job := self.jobs.running.get(event.job or ""):
            job.waits = (*(id for id in job.waits if id in self.asks), event.id)
        self.asks[event.id] = ask
        self._index_ask(event.id, ask)
        # A new question can move, unless its recipient waits. Another node sees to that on arrival.
        is_new = not event.job and record_of(event.id) == self.record
        if event.blocks and event.handling and (not is_new or event.recipient in self.waits_of):
            self.maybe_stuck.append((event.alias, event.handling))

    @applies(ev.Started)
    def _started(self, event: ev.Started) -> None:
        if ask := self.asks.get(event.id):
            ask.started = True

    @applies(ev.Answered)
    def _answered(self, event: ev.Answered) -> None:
        id = event.message.reply_to or ""
        self.drop_ask(id, event.at)
        if event.awaited and (question := self.sent(id)):
            question.unanswered_ask = False
        if used := self.unanswered_key(event.alias, event.key, id):
            steps = self._steps_of(event.alias, event.key)
            if steps and steps.reply_bytes + event.letter.size <= MOST_REPLY_BYTES:
                steps.reply_bytes += event.letter.size
                used.reply = event.letter
            else:
                used.reply = self.kept_replies.keep_for_key(event.letter, self.record)

    @applies(ev.AskEnded)
    def _ask_ended(self, event: ev.AskEnded) -> None:
        awaited = self.drop_ask(event.id, event.at)
        if event.key and (used := self.unanswered_key(event.asker, event.key, event.id)):
            if event.final:
                used.ended, used.failure = event.reason, event.detail
            # With the key free, an asker that was interrupted too would send the poison afresh.
            elif event.reason is Reason.INTERRUPTED and not (awaited or used.failure):
                used.failure = event.detail
            else:
                self._free_key(event.asker, event.key)

    def unanswered_key(self, alias: str, key: str | None, id: str) -> UsedKey | None:
        used = self.used_key(alias, key)
        return used if used and used.outcome.id == id and not (used.reply or used.ended) else None

    # Dead letters and spending

    @applies(ev.DeadLettered)
    def _dead_lettered(self, event: ev.DeadLettered) -> None:
        self.dead[key_name(event.alias, event.message.id)] = event

    @applies(ev.Discarded)
    def _discarded(self, event: ev.Discarded) -> None:
        self._drop_dead_letter(key_name(event.alias, event.id))

    def _drop_dead_letter(self, name: str) -> None:
        self.dead.pop(name, None)
        self.forget_shelved(name)

    def forget_shelved(self, name: str) -> None:
        """Unless a retry of the dead letter, or of its job, may still need these steps."""
        jobs = self.shelf.jobs
        if name in jobs and name not in self.dead and not self.jobs.unfinished(jobs[name]):
            self.shelf.remove(name)
            self.steps.pop(name, None)

    @applies(ev.Charged)
    def _charged(self, event: ev.Charged) -> None:
        self.usage.apply(event)
        self.spending.charge(event.at, event.tokens, event.cost, self.config.budget)
        if event.account:
            self.jobs.accounts.count(event.account, event.at, 0, event.tokens, event.cost)
        if event.key is not None:
            self.charge_keys[key_name(event.alias, event.key)] = True
            trim(self.charge_keys, self.config.limits.remember)
            if job := self.jobs.unfinished(event.job):
                job.charge_keys[key_name(event.alias, event.key)] = True

    def was_charged(self, alias: str, key: str, job: str | None) -> bool:
        name, unfinished = key_name(alias, key), self.jobs.unfinished(job)
        return name in self.charge_keys or (
            unfinished is not None and name in unfinished.charge_keys
        )

    @applies(ev.Paused, ev.Resumed)
    def _paused(self, event: ev.Event) -> None:
        if event.alias == CALLBOARD:
            self.paused = isinstance(event, ev.Paused)
        elif member := self.directory.members.get(event.alias):
            member.budget_paused = isinstance(event, ev.Paused)
            self.maybe_stranded.add(event.alias)
        if isinstance(event, ev.Resumed):
            self.pause_told.pop(event.alias, None)

    @applies(ev.OperatorPaused)
    def _operator_paused(self, event: ev.OperatorPaused) -> None:
        self.operator_paused[event.alias] = event.at
        if event.detail:
            self.pause_details[event.alias] = event.detail
        self.maybe_stranded.add(event.alias)

    @applies(ev.OperatorResumed)
    def _operator_resumed(self, event: ev.OperatorResumed) -> None:
        del self.operator_paused[event.alias]
        self.pause_details.pop(event.alias, None)
        for alias, member in self.directory.members.items():
            if event.alias in (alias, CALLBOARD):
                member.changed_at = event.at

    def told_of_pause(self, sender: str, alias: str) -> bool:
        return any(sender in self.pause_told.get(paused, ()) for paused in (CALLBOARD, alias))

    # Other nodes

    @applies(ev.Enlisted)
    def _enlisted(self, event: ev.Enlisted) -> None:
        self.remote.enlist(event)

    @applies(ev.Learned)
    def _learned(self, event: ev.Learned) -> None:
        if event.node is None:
            self.directory.remove(event.alias)
        else:
            member = self.directory.put(event.alias, event.card)
            member.node, member.online = event.node, event.online
        self._drop_pins_of_gone_groups()

    @applies(ev.Forwarded)
    def _forwarded(self, event: ev.Forwarded) -> None:
        self.remote.forward(event)
        if event.waybill.tracked and event.waybill.job is None:
            self.work.scopes.setdefault(thread_scope(event.message.thread), {})
        if event.letter.paid and (cause := self.sent(event.letter.cause)):
            cause.answered_by += (event.alias,)

    @applies(ev.Arrived)
    def _arrived(self, event: ev.Arrived) -> None:
        letter, message = event.letter, event.message
        note_arrival(self.recent_sends, event)
        self._trim_sends()
        if letter.blocks:
            self.maybe_stuck += [(a, message.id) for a in event.had if a in self.waits_of]
        failed = letter.is_notice and message.data["reason"] in HANDLER_FAILURES
        if failed and (member := self.directory.members.get(message.data["alias"])):
            member.failed_at = event.at

    @applies(ev.Receipted)
    def _receipted(self, event: ev.Receipted) -> None:
        self.remote.receipt(event)

    @applies(ev.Rerouted)
    def _rerouted(self, event: ev.Rerouted) -> None:
        self._pick(event.alias)
        if job := self.jobs.running.get(event.id):
            job.terms = evolve(job.terms, recipient=event.alias)
        if summary := self.sent(event.id):
            summary.had += (event.alias,)
        if ask := self.asks.get(event.id):
            ask.recipient = event.alias

    @applies(ev.Settled)
    def _settled(self, event: ev.Settled) -> None:
        letter = self.remote.outgoing[event.node].pending.pop(str(event.seq)).letter
        self.usage.apply(event)
        for delivery in event.deliveries:
            if delivery.reason:
                self._forget_recipient(letter, delivery.alias)
            # A retry has ended. A returned reply that was refused is dead-lettered anew.
            if self.dead and (letter.returned or not delivery.reason):
                self._drop_dead_letter(key_name(delivery.alias, event.id))
        if (used := self.used_key(event.alias, letter.key)) and used.outcome.id == event.id:
            used.outcome = event.applied_to(used.outcome)
            if all(delivery.reason for delivery in used.outcome.deliveries):
                self._free_key(event.alias, letter.key or "")
