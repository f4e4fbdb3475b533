"""The what-if: the recorded commands, on a board with another config.

Sessions are taken to do just what they did, once they have had the mail that made them do it. So a
command waits until its cause reaches its session, and is dropped if that never happens.
"""

from collections import deque
from collections.abc import Hashable
from itertools import count
from typing import Any

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Board, Record
from callboard.actors.budgets import cost_of
from callboard.actors.config import Config
from callboard.actors.errors import BadArgument
from callboard.actors.messages import CALLBOARD, Letter
from callboard.actors.outcomes import Outcome
from callboard.actors.plain_json import Json
from callboard.actors.raised_budgets import keeping_raises
from callboard.actors.usage import UsageTable
from callboard.models.repricing import repriced

from ..compare import FEWEST_THREADS, decisions, difference
from ..recorded_tests import RecordedTests
from ..result import MOST_LISTED, Difference, WhatIf
from .answers import Answers
from .delays import Delays
from .delivery_diff import DeliveryDiff, RecordedCommand, root_of
from .event_queries import (
    Arrivals,
    Events,
    arrivals,
    departures,
    handed_over,
    has_send,
    is_duplicate,
    sent,
    verdict_key,
    verdicts,
    why_not,
)
from .held_mail import NewlyHeld
from .open_asks import OpenAsks
from .recorded_jobs import RecordedJobs
from .removed_mail import RemovedMail
from .rewrite import causes_of, conversations_kept, second_try, with_causes, without_state
from .stand_ins import StandIns
from .stopped_work import StoppedWork
from .suspended_mail import SuspendedMail
from .tighter_budgets import TighterBudgets

_MADE_LATER = (cmd.Relay, cmd.Charge, cmd.Cancel, cmd.ReportConflict)  # if their cause comes later
_ONE_NODE = (
    "this is the log of one node of a board, and a what-if cannot know what the other nodes "
    "would have decided: leave out the config"
)


class WhatIfReplay:
    def __init__(self, base: Board, config: Config) -> None:
        if base.view.identity:
            raise BadArgument(_ONE_NODE)
        self.board = base
        self._view = base.view
        self._config = config
        self._recorded = UsageTable(FEWEST_THREADS)
        self._now, self._position = base.view.at, base.view.n
        self._own_numbers = count(-1, -1)  # no recorded command has one of these
        self._queue: deque[cmd.Command | RecordedCommand] = deque()
        self._ticks: list[Record] = []
        self._deliveries = DeliveryDiff(self._acknowledge)
        self._answers = Answers(self._deliveries.why_missing)
        self._stand_ins = StandIns()
        self._delays = Delays(self._stand_ins.aliases)
        self._budgets = TighterBudgets(base.view)
        self._newly_held = NewlyHeld()
        self._asks = OpenAsks(base.view)
        self._jobs = RecordedJobs(base.view)
        self._tests = RecordedTests(base.view)
        self._removed = RemovedMail()
        self._suspended = SuspendedMail(base.view)
        self._stopped = StoppedWork(base.view, config)
        self._forbidden: dict[str, tuple[str, ...]] = {}
        self._differences: list[Difference] = []
        self._count = self._dropped = 0
        # A pruned log has none at its start.
        self._enqueue(cmd.Configure(CALLBOARD, keeping_raises(config, base.view.config)))
        self._run_queue()

    def feed(self, record: Record) -> None:
        memory, record = conversations_kept(record), without_state(record)
        command = record.command
        self._recorded.count(record.events)
        if isinstance(command, cmd.Enlist | cmd.Learn | cmd.Arrive | cmd.Settle):
            raise BadArgument(_ONE_NODE)
        if isinstance(command, cmd.ChangeState):  # no handler runs here to read it
            return
        if isinstance(command, cmd.Archive | cmd.Recall | cmd.EndErasure):
            if isinstance(command, cmd.Recall):  # a pruned log's base may lack these rows
                self.board.execute(command, self._now, record.n)
            return
        if record.erased and isinstance(command, cmd.Send):  # or all would be duplicates
            record = evolve(record, command=(command := evolve(command, body=f"{record.n}")))
        if isinstance(command, cmd.Remember):  # its name is all that a retry's `redo` needs
            if id := self._id_here(command.alias, command.id):
                self._execute(cmd.Remember(command.alias, id, command.name), record.n)
            return
        if isinstance(command, cmd.Tick):
            self._tests.note(record)
            self._ticks.append(record)
            return
        if isinstance(command, cmd.Restart):  # no alarm fires while the process is down
            self._run_alarms(self._ticks[-1].at if self._ticks else self._now)
            self.board = self.board.reopened()
        elif self._ticks or self.board.alarms:
            self._run_alarms(record.at)
        self._now = record.at
        self._tests.note(record)
        reworded = self._stand_ins.reword(record)
        adapted = self._adapt(reworded)
        result, events = self._execute(adapted, record.n) if adapted else (None, None)
        if adapted and (other := second_try(adapted, result, record.events, events or ())):
            if isinstance(result, Outcome) and getattr(other, "starts", False):
                self._enqueue(cmd.Cancel(CALLBOARD, result.id))
            result, more = self._execute(other, record.n)
            events = (*(events or ()), *more)
        if adapted and memory:
            kept = ev.StateChanged(self._now, adapted.alias, memory)
            self.board.restore(Record(self._view.n, self._now, cmd.Tick(adapted.alias), (kept,)))
        for reader, id in handed_over(reworded.events) if self._suspended.reasons else ():
            self._keep_back_suspended(reader, id)
        self._reconcile(record, record.events, events, result)
        is_refused = any(isinstance(event, ev.Refused) for event in events or ())
        if adapted and is_refused and isinstance(command, cmd.Send) and command.handling:
            self._keep_back_removed(adapted.alias, command.handling)  # the handler is halted
        self._answers.lose(self._delays.too_late())

    def finish(self) -> Json:
        self._run_alarms(self._ticks[-1].at if self._ticks else self._now)
        deliveries, answers = self._deliveries, self._answers
        answers.lose(self._delays.too_late(is_last=True))
        summary = WhatIf(
            lost=answers.close(),
            answers_lost=answers.lost_by.total(),
            asks_lost=answers.lost_by["ask"],
            jobs_lost=answers.lost_by["job"],
            answers_recorded=answers.recorded,
            lost_by_reason=dict(answers.reasons.most_common()),
            unheard=deliveries.close(),
            unheard_by=dict(sorted(deliveries.unheard_by.items())),
            unknown_by=dict(sorted((+deliveries.unknown_by).items())),
            dropped_sends=self._dropped + deliveries.dropped_sends,
            newly_held=self._newly_held.count,
            forbidden=self._forbidden,
            answers_delayed=self._delays.count,
            longest_delay=self._delays.longest,
            moved_tasks=self._stand_ins.moved_tasks,
            undone={
                "cost": cost_of(deliveries.undone["nanos"]),
                "tokens": deliveries.undone["tokens"],
                "turns": deliveries.undone["turns"],
            },
        )
        doubts = self._stopped.doubts(
            new_mail=bool(summary.unknown_answers),
            moved_tasks=bool(summary.moved_tasks),
            loses_answers=bool(summary.answers_lost),
        )
        return {
            "kind": "what_if",
            "differences": self._differences,
            "difference_count": self._count,
            "what_if": evolve(summary, doubts=doubts),
        }

    def recorded_usage(self, replayed: UsageTable) -> UsageTable:
        return self._recorded

    # Running commands

    def _execute(self, command: cmd.Command, n: int) -> tuple[Any, Events]:
        result, record = self.board.execute(command, self._now, n)
        events = record.events if record else ()
        if isinstance(command, cmd.Send) and command.ask and command.handling:
            mail = command.alias, command.handling
            if not (self._view.find_mail(*mail) or self._view.is_shelved(*mail)):
                self.board.forget_steps(*mail)  # it has left, so no ack will clear them
        self._removed.note(events)
        self._suspended.note(events)
        self._delays.note(events, self._now)
        due = (event.job for event in events if isinstance(event, ev.TestsDue))
        self._queue += filter(None, map(self._tests.take, due))
        return result, events

    def _enqueue(self, command: cmd.Command) -> None:
        self._queue.append(command)

    def _acknowledge(self, alias: str, id: str) -> None:
        if mail := self._view.find_mail(alias, id):
            self._enqueue(cmd.Finish(alias, id) if mail.in_handler else cmd.Ack(alias, (id,)))

    def _run_queue(self) -> None:
        """Run the what-if's own commands, and recorded ones whose cause has now arrived."""
        while self._queue:
            item = self._queue.popleft()
            if isinstance(item, RecordedCommand):
                events = self._run_late(item)
            elif isinstance(item, cmd.Ack) and self._is_kept_back(item.alias, item.ids[0]):
                continue
            else:
                events = self._execute(item, next(self._own_numbers))[1]
            self._queue += self._jobs.cancellations((), events)
            self._on_new_mail(events, arrivals(events))
            self._queue += self._asks.note((), events)
            self._answers.note((), events)
            self._stopped.note((), events)

    def _run_late(self, recorded: RecordedCommand) -> Events:
        """Mail that had to wait may meet a budget that others have spent meanwhile."""
        given = recorded.command
        if isinstance(given, cmd.Charge) and given.cause:
            self._halt_past_budget(given.alias, given.cause)
        command = self._adapt_to_causes(recorded)
        events = self._execute(command, recorded.n)[1] if command else ()
        if isinstance(given, cmd.Start):
            self._keep_back_suspended(given.alias, given.id)
        return events

    def _run_alarms(self, now: float) -> None:
        """Run this board's own alarms, and compare them with the recorded ones."""
        ticks, self._ticks = self._ticks, []
        events: list[ev.Event] = []
        while due := self.board.due(now):
            tick, self._now = due
            events += self._execute(tick, next(self._own_numbers))[1]
        if ticks or events:
            after = Record(self._position, self._now, cmd.Tick(CALLBOARD), ())
            recorded = [event for tick in ticks for event in tick.events]
            self._reconcile(ticks[0] if ticks else after, recorded, events, None)

    # Before a recorded command

    def _adapt(self, record: Record) -> cmd.Command | None:
        """What to run now in its place, if anything."""
        command = repriced(record.command, self._budgets.recorded.prices, self._config.prices)
        alias = command.alias
        session = self._view.session(alias)
        for reader, id in handed_over(record.events):
            self._keep_back_removed(reader, id)
            if session and session.paused:
                self._keep_back_paused(reader, id)
        if isinstance(command, cmd.Charge) and command.cause:
            self._halt_past_budget(alias, command.cause)
            charged = (event for event in record.events if isinstance(event, ev.Charged))
            if any(self._jobs.lacks_price_only_here(event.job) for event in charged):
                self._keep_back_removed(alias, command.cause)
        if isinstance(command, cmd.Finish) and command.turn:
            command = evolve(command, turn=self._turn_here(command, command.turn))
        if causes_of(command):
            is_send = has_send(record.events, alias)
            return self._adapt_to_causes(RecordedCommand(command, record.n, is_send))
        if isinstance(command, cmd.Withdraw):
            asked = (e.alias for e in record.events if isinstance(e, ev.AskEnded))
            here = self._asks.id_here(command.id, next(asked, ""))
            return evolve(command, id=here) if here else None
        if isinstance(command, cmd.ReportTests):
            return self._tests.take(command.job)
        if isinstance(command, cmd.Ack):
            ids = (self._id_here(alias, id) for id in command.ids)
            return cmd.Ack(alias, tuple(filter(None, ids)))
        if configure := record.as_configure():
            return evolve(configure, config=keeping_raises(self._config, configure.config))
        if isinstance(command, cmd.Update) and command.groups:
            return self._within_allowed_groups(command)
        if isinstance(command, cmd.Retry):
            return evolve(command, id=self._id_here(alias, command.id) or command.id)
        if isinstance(command, cmd.Release | cmd.Reject) and session:
            roots = [root_of(e.letter) for e in record.events if isinstance(e, ev.MailEvent)]
            held = (id for id, m in self._view.held_for(alias).items() if root_of(m) in roots[:1])
            return evolve(command, id=next(held, command.id))
        return command

    def _id_here(self, alias: str, id: str) -> str | None:
        missing = self._deliveries.find(alias, id)
        if missing is None or not missing.alias:
            return id
        return missing.came_as.message.id if missing.came_as else None

    def _turn_here(self, finish: cmd.Finish, first: str) -> str:
        """A turn whose first message has not come here begins with the one that it finishes."""
        return self._id_here(finish.alias, first) or finish.id

    def _adapt_to_causes(self, recorded: RecordedCommand) -> cmd.Command | None:
        command, alias = recorded.command, recorded.command.alias
        letters: dict[str, Letter] = {}
        for id in causes_of(command):
            missing = self._deliveries.find(alias, id)
            if missing and missing.came_as:
                letters[id] = missing.came_as
            elif missing:
                if recorded.is_send or isinstance(command, _MADE_LATER):
                    self._deliveries.postpone(missing, recorded)
                return None
            elif self._deliveries.may_be_forgotten(id) and not (
                self._view.has_had(alias, id) or isinstance(command, cmd.Cancel)
            ):
                self._dropped += recorded.is_send
                return None
        return with_causes(command, letters, self._view, is_send=recorded.is_send)

    def _keep_back_paused(self, alias: str, id: str) -> None:
        """Mail that the record handed over is not delivered while a budget pauses it here."""
        entry = self._view.find_mail(alias, self._id_here(alias, id) or "")
        if entry and entry.pausable and not entry.seen:
            self._deliveries.take_back(alias, id, entry.letter, "paused")

    def _keep_back_suspended(self, alias: str, id: str) -> None:
        """The recorded work on mail that is suspended here waits until that is resumed."""
        here = self._id_here(alias, id) or ""
        why, mail = self._suspended.reasons.get((alias, here)), self._view.find_mail(alias, here)
        if why and mail:
            self._deliveries.take_back(alias, id, mail.letter, "")
            self._answers.note_setback(id, why.value)
            self._start_when_resumed(alias, id)
            self._queue += self._jobs.in_the_way(mail.letter)

    def _start_when_resumed(self, alias: str, id: str) -> None:
        if missing := self._deliveries.find(alias, id):
            start = RecordedCommand(cmd.Start(alias, id), next(self._own_numbers), is_send=False)
            self._deliveries.postpone(missing, start)

    def _is_kept_back(self, alias: str, id: str) -> bool:
        mail = self._view.find_mail(alias, id) if (alias, id) in self._suspended.reasons else None
        return mail is not None and self._deliveries.awaits(alias, mail.letter)

    def _halt_past_budget(self, alias: str, id: str) -> None:
        """A handler is taken to `check()` before each model call that it is charged for."""
        mail = self._view.find_mail(alias, self._id_here(alias, id) or "")
        if mail and mail.in_handler and self._budgets.halts(alias, mail.letter, self._now):
            self._execute(cmd.Postpone(alias, mail.message.id), next(self._own_numbers))
            self._deliveries.take_back(alias, id, mail.letter, "")
            self._answers.note_setback(
                id, "unpriced" if self._view.pause_detail(alias) else "budget"
            )
            if self._budgets.halts_account(mail.letter, self._now):  # so this suspends it
                self._execute(cmd.Start(alias, mail.message.id), next(self._own_numbers))
                self._start_when_resumed(alias, id)

    def _keep_back_removed(self, alias: str, id: str) -> None:
        """Nothing more comes of mail that the record works on, if it has been removed here."""
        removal = self._removed.pop(alias, self._id_here(alias, id))
        if removal and not self._view.find_mail(alias, removal.letter.message.id):
            reason = "" if removal.was_read else removal.reason.value
            self._deliveries.take_back(alias, id, removal.letter, reason)

    def _within_allowed_groups(self, update: cmd.Update) -> cmd.Update:
        alias, allows = update.alias, self._view.may_declare
        groups = update.groups or ()
        if forbidden := {name for name in groups if not allows(alias, name)}:
            self._forbidden[alias] = tuple(sorted(forbidden.union(self._forbidden.get(alias, ()))))
        return evolve(update, groups=tuple(name for name in groups if name not in forbidden))

    # After it

    def _reconcile(
        self, record: Record, recorded: Events, replayed: Events | None, result: Any
    ) -> None:
        """`replayed` is `None` for a command that was not run."""
        self._position = record.n
        self._budgets.note(recorded)
        self._stopped.note(recorded, replayed or ())
        if recorded != replayed:
            self._note_difference(record, recorded, replayed or ())
        recorded, aligned = self._stand_ins.align(recorded, replayed or ())
        replayed = None if replayed is None else aligned
        self._jobs.note_starts(recorded, replayed or ())
        self._queue += self._jobs.cancellations(recorded, replayed or ())
        if recorded != replayed:
            events = replayed or ()
            theirs, ours = arrivals(recorded), arrivals(events)
            if _is_of_one_letter(record) and theirs and ours:
                ours = theirs  # the same dead letter, though its id may differ
            for key, letter in theirs.items():
                if key not in ours:
                    alias = key[0]
                    root: Hashable = None
                    if isinstance(result, Outcome) and result.repeated:
                        root = result.id
                    elif is_duplicate(events, alias):
                        root = self._deliveries.same_content(alias, letter)
                    reason = why_not(recorded, replayed, alias, letter)
                    self._deliveries.expect(alias, letter, reason, root)
            sent_here = sent(events)
            for id, letter in sent(recorded).items():
                if not (id in sent_here or self._view.has_had(letter.message.sender, id)):
                    self._deliveries.expect("", letter, "", id)
            self._on_new_mail(events, {k: v for k, v in ours.items() if k not in theirs}, recorded)
            self._mirror_departures(recorded)
        else:
            self._on_new_mail(recorded, {}, recorded)
        self._answers.note(recorded, replayed or ())
        for alias, id in departures(recorded):
            self._removed.pop(alias, self._id_here(alias, id))
        for alias, letter in self._jobs.release(recorded):
            if self._deliveries.is_extra(alias, letter):
                self._acknowledge(alias, letter.message.id)
        self._queue += self._asks.note(recorded, replayed or ())
        self._deliveries.trim()
        self._run_queue()

    def _note_difference(self, record: Record, recorded: Events, replayed: Events) -> None:
        theirs, ours = verdicts(recorded), verdicts(replayed)
        if list(map(verdict_key, theirs)) != list(map(verdict_key, ours)):
            self._count += 1
            if len(self._differences) < MOST_LISTED:
                sides = decisions(record.command, theirs), decisions(record.command, ours)
                self._differences.append(difference(record, *sides))

    def _on_new_mail(self, events: Events, new: Arrivals, recorded: Events = ()) -> None:
        """Deal with `new` mail, which the record did not deliver at this point."""
        letters = {key[:2]: letter for key, letter in new.items()}
        letters |= {("", id): letter for id, letter in sent(events).items()}
        for event in events:
            if isinstance(event, ev.Resumed):
                for entry in self._view.mail(event.alias):
                    if self._deliveries.awaits(event.alias, entry.letter):
                        letters[event.alias, entry.letter.message.id] = entry.letter
            elif isinstance(event, ev.MailResumed):
                mail = self._view.find_mail(event.alias, event.id)
                if mail and self._deliveries.awaits(event.alias, mail.letter):
                    letters[event.alias, event.id] = mail.letter
        for (alias, _), letter in letters.items():
            if missing := self._deliveries.arrive(alias, letter):
                self._queue += missing.waiting
                missing.waiting.clear()
            if alias and (missing.settled if missing else not self._jobs.keep(alias, letter)):
                self._acknowledge(alias, letter.message.id)
        self._newly_held.note(self.board, recorded, events)

    def _mirror_departures(self, recorded: Events) -> None:
        """Mail that left a recorded mailbox, in whatever way, does not stay in this one."""
        for alias, id in departures(recorded):
            missing = self._deliveries.find(alias, id)
            if missing and missing.alias and missing.came_as is None:
                missing.settled = True
            elif here := self._id_here(alias, id):
                self._acknowledge(alias, here)


def _is_of_one_letter(record: Record) -> bool:
    """It is the retry of a dead letter, and not of its whole job."""
    of_job = any(isinstance(event, ev.JobRetried) for event in record.events)
    return type(record.command) is cmd.Retry and not of_job
