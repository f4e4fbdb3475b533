"""A running board's sessions, handlers and subscribers, and how each event wakes them."""

from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from secrets import token_hex
from typing import Any, TypeVar

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.config import Config
from callboard.actors.dispatcher import TypeRegistry
from callboard.actors.errors import WouldDeadlock
from callboard.actors.jobs import Subject
from callboard.actors.messages import CALLBOARD, OPERATOR, Letter, Reason, Status
from callboard.actors.outcomes import Outcome
from callboard.actors.raised_budgets import keeping_raises
from callboard.actors.revisions import LATEST
from callboard.core.engine.effects import Driver, Operation, Signal
from callboard.core.engine.engine import Engine
from callboard.core.log.archive import ArchiveTable
from callboard.core.log.location import Location
from callboard.core.log.store import Reader
from callboard.core.log.tables import DatabaseAway
from callboard.core.views.mcp_servers import McpServers

from .approval_waits import ApprovalWaits
from .committed_cards import CommittedCards
from .feed_copies import FeedCopies
from .feeds import Feeds
from .handlers import HandlerRunner
from .live_session import PendingAsk, SessionHandle, Wait, handling_in
from .log_reads import read_log
from .model_requests import charge_open_requests
from .network import Network, NoNetwork
from .scheduler import Scheduler
from .spans import Tracer
from .subscribers import Subscribers
from .toolbox import Toolbox
from .tracing import Tracing
from .upkeep import Upkeep

_T = TypeVar("_T")
_reacts = TypeRegistry()


class LiveBoard:
    def __init__(
        self,
        engine: Engine,
        driver: Driver,
        session_classes: tuple[Any, Any],
        tracer: Tracer | None = None,
    ) -> None:
        """`session_classes` holds the public class for plain functions, then for async ones."""
        self.engine = engine
        self.driver = driver
        self.session_classes = session_classes
        self.work_finished = Signal()  # a handler or a subscriber has run out of work
        self.branches_changed = Signal()
        self.first_runs: dict[str, str] = {}  # by commit, words for a lead if its tests fail
        self.tracing = Tracing(engine, tracer)
        self.feeds = Feeds(engine)
        self.feed_copies = FeedCopies(engine, self.feeds)
        self.scheduler = Scheduler(engine)
        self.handlers = HandlerRunner(engine, driver, self.work_finished, self.tracing, self.feeds)
        self.subscribers = Subscribers(engine, self.work_finished)
        self.cards = CommittedCards(engine)
        self.network: Network = NoNetwork()
        self.log: Location | None = None
        self.own_config: Config | None = None  # the last that this process was given
        # With the log, these are kept out of the reach of agent programs.
        self.config_files: set[Path] = set()
        self.state_folders: set[Path] = set()
        self.upkeep = Upkeep(engine)
        self.handles: dict[str, SessionHandle] = {}
        self.job_waits: dict[str, list[Wait]] = {}  # by job
        # The asks that the latest record ended, by id: a caller may not have begun to wait.
        self.ended_at_once: dict[str, ev.AskEnded] = {}
        self.approval_waits = ApprovalWaits(engine)
        self.tools = Toolbox(engine)
        self.mcp_servers: list[McpServers] = []  # of every mount, until they have ended
        self.mounted_servers: McpServers | None = None
        # Each ask that a record has ended, until that is committed: a shared log may refuse it.
        self.ended_asks: deque[tuple[int, SessionHandle, str, PendingAsk]] = deque()
        engine.in_handler = lambda: self.calling_handler() is not None
        engine.on_record.append(self._react)
        engine.on_stop += [self.handlers.stop_all, driver.stop]

    def begin_run(self, staying: tuple[str, ...] = ()) -> None:
        """Log the start of this run. With no `own_config`, the log's stays."""
        engine, config = self.engine, self.own_config
        run_id = "" if engine.timers.virtual else token_hex(8)  # a scenario runs alike each time
        with engine.lock:
            self.scheduler.stop()  # until the config is this run's
            if reopened := engine.view.n > 0:
                engine.execute(cmd.Restart(CALLBOARD, LATEST, run_id, staying))
                charge_open_requests(engine)
                config = self.tools.reopen(config and keeping_raises(config, engine.view.config))
            if not reopened or config != engine.view.config:
                engine.execute(cmd.Configure(CALLBOARD, config or Config(), LATEST, run_id))
            self.scheduler.plan()
            self.upkeep.plan()

    def use_log(self, log: Location) -> None:
        self.log = self.upkeep.log = log
        self.engine.archive_in(log)

    def read_archive(
        self, read: Callable[[ArchiveTable], _T], erasing: Mapping[int, Subject]
    ) -> Operation[_T]:
        """Outside the lock, after a read that has found what is `erasing`."""
        assert self.log

        def read_in(log: Reader) -> _T:
            return read(ArchiveTable(log.tables.read, log.tables.damaged, dict, lambda: erasing))

        return read_log(self.engine, self.log, read_in)

    def send(self, command: cmd.Command) -> Operation[Outcome]:
        """Call it under the lock, and run what it gives outside."""
        if not self.engine.is_forwarding():
            return self.send_here(command)

        def begin(outcome: Outcome) -> tuple[Outcome, Operation[Outcome] | None]:
            return outcome, self.network.wait_for_verdicts(outcome) if _is_pending(
                outcome
            ) else None

        def give_up(begun: tuple[Outcome, object]) -> None:
            if begun[1]:
                self.network.stop_waiting(begun[0])

        return _with_verdicts(self.engine.submit(command, begin, give_up))

    def send_here(self, command: cmd.Command) -> Operation[Outcome]:
        """`send`, where this process decides it."""
        try:
            return self.wait_for_outcome(self.engine.execute(command))
        except DatabaseAway:
            return self.engine.when_log_is_back(lambda: self.send_here(command))

    def close_session(self, handle: SessionHandle) -> None:
        """Under the lock. Other processes that have the session keep it."""
        engine = self.engine
        if handle.ending or engine.stopped:
            return
        if not handle.handler:
            engine.post(cmd.Close(handle.alias, engine.process))
        elif not handle.stands_by:
            engine.execute(cmd.Close(handle.alias))
        if self.handles.get(handle.alias) is handle:
            self.handles.pop(handle.alias).end(_ENDINGS[ev.Closed])

    def forbid_in_handler(self, call: str, instead: str) -> None:
        if handling_in(self.engine):
            raise WouldDeadlock(f"{call} inside a handler or subscriber could never end: {instead}")

    def wait_for_outcome(self, outcome: Outcome) -> Operation[Outcome]:
        """Wait until a send's outcome may be shown. Call it under the send's lock."""
        if self.engine.view.identity and _is_pending(outcome):
            return self.network.wait_for_verdicts(outcome)
        return self._once_committed(outcome)

    def _once_committed(self, outcome: Outcome) -> Operation[Outcome]:
        if self.engine.journal or self.engine.sharing:
            yield from self.engine.confirmed()
        return outcome

    def calling_handler(self) -> str | None:
        """The alias of the session whose handler is the caller."""
        call = handling_in(self.engine)
        return call.handle.alias if call and call.handle else None

    def _react(self, record: Record) -> None:
        if self.ended_at_once:
            self.ended_at_once = {}
        if type(record.command) is cmd.Depart and record.command.process == self.engine.process:
            gone = (e.alias for e in record.events if isinstance(e, ev.Closed | ev.Detached))
            self._come_back(set(gone))
            return
        if self.feeds.readers:
            self._wake_readers(record)
        for event in record.events:
            if react := _reacts.get(type(event)):
                react(self, event)
        self.handlers.tell_watchers()

    @_reacts(ev.Stopped, ev.Restarted)
    def _run_ended(self, event: ev.Stopped | ev.Restarted) -> None:
        if self.engine.sharing and self.engine.process not in event.staying:
            self._come_back(set(self.handles))

    def recover_from_gap(self) -> None:
        """The records that this process never saw may have ended its asks, or given it up."""
        view = self.engine.view
        if self.engine.process not in view.processes():
            self._come_back(set(self.handles))
        for handle in self.handles.values():
            for id in [id for id in handle.asks if not view.asker_of(id)]:
                self.interrupt_ask(handle, id, _WAS_AWAY)

    def _come_back(self, given_up: set[str]) -> None:
        """This process was silent for so long that its sessions and asks were given up."""
        for handle in filter(None, map(self.handles.get, sorted(given_up))):
            for id in list(handle.asks):
                self.interrupt_ask(handle, id, _WAS_AWAY)
            if handle.join and not handle.handler:
                join = cmd.Join(handle.alias, default_budget=handle.join.default_budget)
                self.engine.post(evolve(join, process=self.engine.process))
                handle.rejoins = True

    def interrupt_ask(self, handle: SessionHandle, id: str, why: str) -> None:
        ended = ev.AskEnded(self.engine.now, "", handle.alias, id, "", Reason.INTERRUPTED, why)
        (ask := handle.asks.pop(id)).result = ended
        for wait in ask.waits:
            wait.signal.fire()

    def _wake_readers(self, record: Record) -> None:
        """Those of the streams that may have a new question."""
        for event in record.events:
            if isinstance(event, ev.Forwarded) or (
                isinstance(event, ev.Verdict) and (event.letter.ask or event.message.question)
            ):
                for job in self.engine.view.job_with_ancestors(event.message.job):
                    self.feeds.wake(job)

    @_reacts(ev.Decided, ev.Released, ev.Retried, ev.Resumed, ev.Due, ev.MailResumed)
    def _mail(self, event: ev.Event) -> None:
        if handle := self.handles.get(event.alias):
            if handle.mail:
                handle.mail.fire()
            if handle.handler:
                self.handlers.start_if_mail(handle)

    @_reacts(ev.Dropped)
    def _dropped(self, event: ev.Dropped) -> None:
        if why := self.engine.view.job_ending(event.message.job, event.reason):
            self.handlers.halt(event.alias, event.message.id, why)
        self._mail(event)  # other mail of its thread may have been waiting behind it

    @_reacts(ev.OperatorPaused, ev.OperatorResumed)
    def _pauses_changed(self, event: ev.Event) -> None:
        for handle in self.handles.values():
            self.handlers.note_pauses(handle.alias)
            for wait in handle.waits:
                wait.note_change()
            handle.mail.fire()
            self.handlers.start_if_mail(handle)

    @_reacts(ev.JobAnswered, ev.JobEnded)
    def _job_settled(self, event: ev.JobAnswered | ev.JobEnded) -> None:
        id = event.id if isinstance(event, ev.JobEnded) else event.message.reply_to
        self._branch_changed(event)
        if isinstance(event, ev.JobEnded):
            self.feeds.note_end(event.id)
        for wait in self.job_waits.get(id or "", ()):
            wait.signal.fire()
            if wait.call and wait.call.handle:
                self._waits_changed(wait.call.handle.alias)

    @_reacts(ev.BranchOpened, ev.TestsDue, ev.TestsEnded, ev.BranchClosed, ev.JobStarted)
    def _branch_changed(self, event: ev.Event) -> None:
        if self.branches_changed:
            self.branches_changed.fire()

    @_reacts(ev.JobRetried)
    def _job_retried(self, event: ev.JobRetried) -> None:
        self.feeds.forget_end(event.terms.id)
        self._branch_changed(event)

    def _waits_changed(self, alias: str) -> None:
        if self.handlers.attended or self.engine.view.is_anyone_paused():
            self.handlers.note_pauses(alias)

    @_reacts(ev.Joined, ev.Closed, ev.Left)
    def _handle_ended(self, event: ev.Event) -> None:
        if (handle := self.handles.get(event.alias)) and not self._outlasts(handle, event):
            self.handles.pop(event.alias).end(_ENDINGS[type(event)])
        self.handlers.stop(event.alias, running_too=not isinstance(event, ev.Closed))
        self.cards.note_change(event.alias)
        if isinstance(event, ev.Left):
            self._rates_changed(event)

    def _outlasts(self, handle: SessionHandle, event: ev.Event) -> bool:
        """What happens to the session in another process leaves this one's as it is."""
        if isinstance(event, ev.Joined) and event.process and not handle.handler:
            if event.process != self.engine.process:
                return event.beside or handle.rejoins
            was_rejoining, handle.rejoins = handle.rejoins, False
            return was_rejoining
        return handle.stands_by and not isinstance(event, ev.Left)

    @_reacts(ev.ClockOffset)
    def _clock_stepped(self, event: ev.ClockOffset) -> None:
        self.scheduler.note_clock_step()

    @_reacts(ev.Configured)
    def _configured(self, event: ev.Configured) -> None:
        self.scheduler.plan()
        self.upkeep.plan()
        self._rates_changed(event)

    @_reacts(ev.Forgotten)
    def _forgotten(self, event: ev.Forgotten) -> None:
        self.feeds.drop_forgotten()
        self.upkeep.plan()

    @_reacts(ev.ErasureEnded)
    def _erasure_ended(self, event: ev.ErasureEnded) -> None:
        self.upkeep.changed.fire()

    def _rates_changed(self, event: ev.Event) -> None:
        for handle in self.handles.values():
            for queue in handle.rate_queues.values():
                next(iter(queue)).signal.fire()

    @_reacts(ev.Updated)
    def _card_changed(self, event: ev.Updated) -> None:
        self.cards.note_change(event.alias)

    @_reacts(ev.Asked)
    def _asked(self, event: ev.Asked) -> None:
        self.handlers.unpark()
        self._waits_changed(event.alias)
        if event.recipient == OPERATOR:
            self.approval_waits.note_change()
        if self.engine.view.has_conflict_loser(event.alias):  # it keeps others out no longer
            self._mail(event)
        if recipient := self.handles.get(event.recipient):
            self.handlers.note_awaited(event.alias, event.handling, recipient)

    @_reacts(ev.MailSuspended)
    def _suspended(self, event: ev.MailSuspended) -> None:
        if event.job is None:  # a job's approval counts from when it is asked for
            self.approval_waits.note_change()

    @_reacts(ev.Answered)
    def _answered(self, event: ev.Answered) -> None:
        if event.awaited:
            self._end_ask(event.alias, event.message.reply_to or "", event.letter)

    @_reacts(ev.AskEnded)
    def _ask_failed(self, event: ev.AskEnded) -> None:
        self.ended_at_once[event.id] = event
        self._end_ask(event.asker, event.id, event)

    def _end_ask(self, asker: str, id: str, result: Letter | ev.AskEnded) -> None:
        if (result.message.sender if isinstance(result, Letter) else result.alias) == OPERATOR:
            self.approval_waits.note_change()
        handle = self.handles.get(asker)
        if handle and (ask := handle.asks.pop(id, None)):
            ask.result = result
            if self.engine.sharing and (journal := self.engine.journal):
                while self.ended_asks and self.ended_asks[0][0] <= journal.committed:
                    self.ended_asks.popleft()
                self.ended_asks.append((self.engine.view.n, handle, id, ask))
            for wait in ask.waits:
                wait.note_change()
            self._waits_changed(asker)


def _is_pending(outcome: Outcome) -> bool:
    return any(each.status is Status.PENDING for each in outcome.deliveries)


def _with_verdicts(
    sending: Operation[tuple[Outcome, Operation[Outcome] | None]],
) -> Operation[Outcome]:
    outcome, verdicts = yield from sending
    return (yield from verdicts) if verdicts else outcome


_WAS_AWAY = (
    "This process was cut off from the database for too long. Ask again with the same key, or "
    "look for the reply in the inbox."
)
_ENDINGS: dict[type, str] = {
    ev.Joined: "was taken over by a later join",
    ev.Closed: "is closed",
    ev.Left: "has left",
}
