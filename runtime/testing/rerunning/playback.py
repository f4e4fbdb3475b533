"""Goes through the log, and decides for each record whether the log or today's code supplies it."""

from collections import deque
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.config import Config
from callboard.actors.errors import CallboardError
from callboard.actors.jobs import StateChange
from callboard.actors.messages import CALLBOARD, OPERATOR, Letter, Message, Reason, WaitsFor
from callboard.actors.outcomes import IN_MAILBOX
from callboard.actors.raised_budgets import keeping_raises
from callboard.actors.view import KeptReply
from callboard.core.engine.drivers.virtual_code import VirtualDriver
from callboard.core.operations.live_board import LiveBoard
from callboard.core.operations.live_session import SessionHandle
from callboard.history import History
from callboard.history.replay.recorded_tests import RecordedTests
from callboard.history.streams import joined, standing_text
from callboard.models.repricing import repriced

from .board import RerunBoard
from .call import RerunCall
from .calls import Calls
from .clock import RerunClock
from .findings import Findings
from .numbered_engine import NumberedEngine
from .recorded_text import say_again
from .recording import Ending, Mail, Recording, Step, action, action_of, is_imposed, sends_mail
from .session import AsyncRerunSession, RerunSession

_LINGER_SECONDS = 30.0
_SECONDS_AFTER_THE_LOG = 86_400.0
_MOST_NEW_CALLS = 2_000


class Playback:
    def __init__(
        self,
        history: History,
        recording: Recording,
        handlers: Mapping[str, Callable[..., Any]],
        driver: VirtualDriver,
        *,
        job: str | None,
        config: Config | None,
    ) -> None:
        self.findings = Findings()
        self.recorded = history.base()  # the board as it was at the record that has been reached
        self.jobs: dict[str, None] = {job: None} if job else {}  # with children, or else all
        self._job, self._config, self._handlers = job, config, handlers
        self._recording, self._driver = recording, driver
        first, last = recording.records[0], recording.records[-1]
        self._board = board = RerunBoard.of(history.base(), recording.records)
        board.is_on_record = config is None
        self.engine = engine = NumberedEngine(
            board, driver.timers, last.n, lambda command: self._calls.execute(command)
        )
        engine.now = first.at
        self._live = LiveBoard(engine, driver, (RerunSession, AsyncRerunSession))
        self._live.handles[OPERATOR] = SessionHandle(OPERATOR)
        self._calls: Calls = Calls(self._live, engine, board, recording, handlers, self.findings)
        self._clock = RerunClock(driver, engine, self._settle)
        self._delivered: set[Mail] = set()
        self._unrecorded: deque[tuple[str, Letter]] = deque()
        self._tests = RecordedTests(engine.view)
        self._newly_due: deque[str] = deque()  # jobs, for their tests
        self._new_calls = 0
        engine.on_record.append(self._observe)
        if config and history.pruned:
            self._configure(None, cmd.Configure(CALLBOARD, engine.view.config))

    @property
    def _has_diverged(self) -> bool:
        return bool(self.findings.differences or self._config)

    def play(self) -> None:
        records = self._recording.records
        for record in records:
            if record is records[-1] and isinstance(record.command, cmd.Shutdown):
                break
            self._move_to(record.at)
            self._calls.reached = record.n
            self._board.reach(record)
            self.recorded.restore(record)
            self._tests.note(record)
            if record.n not in self._calls.taken:
                self._play(record)
                self._settle()
            self._board.leave(record)
            if self._job and record.n % 100 == 0 and self._job_is_over():
                return
        self._calls.reached = records[-1].n
        if self._has_diverged:
            self._run_on()
            for job in self._tests.rounds_due() if self.findings.differences else ():
                self._note_of(job, "waits for tests that the log lacks, and a rerun runs none.")
            for mail in self.engine.view.suspended() if self.findings.differences else ():
                if mail.job and mail.waits_for is WaitsFor.APPROVAL:
                    self._note_of(mail.job, "waits for an approval that the log does not give.")

    def stream_of(self, job: str) -> str:
        return joined(standing_text(self._live.feeds.of(job).entries))

    def _job_is_over(self) -> bool:
        if any(self._recording.retried.get(id, 0) > self._calls.reached for id in self.jobs):
            return False
        views = self.engine.view, self.recorded.view
        statuses = (view.job(id) for view in views for id in self.jobs)
        return all(status and status.ended is not None for status in statuses)

    def _play(self, record: Record) -> None:
        command, calls = record.command, self._calls
        step = self._recording.step_at.get(record.n)
        mail = step.mail if step else (command.alias, getattr(command, "id", ""))
        if isinstance(command, cmd.Archive):  # a rerun's board keeps all
            pass
        elif step and mail in calls.latest:
            self._play_step(calls.latest[mail], step)
        elif isinstance(command, cmd.Start) and command.alias in self._handlers:
            self._play_start(record, mail)
        elif isinstance(command, Ending) and mail in calls.latest:
            if run := calls.running.get(mail):
                self._play_ending(run, record)
            return  # its number stays free for a call that ends later
        elif record.n in calls.withdrawn:
            self._replay(record)
        elif isinstance(command, cmd.Withdraw) and self._is_asking(mail):
            self._clock.linger(lambda: self._is_asking(mail), _LINGER_SECONDS)
        elif self._config and (configure := record.as_configure()):
            self._configure(record.n, configure)
        elif isinstance(command, cmd.ReportTests):
            self._play_tests(command.job, record.n)
        else:
            self._replay(record)
        calls.taken.add(record.n)

    def _play_tests(self, job: str, n: int | None) -> None:
        if report := self._tests.take(job):
            if any(each.job == job for each in self.findings.differences):
                self._note_of(job, "has the log's test results, although its work now differs.")
            self.engine.execute_as(n, report)

    def _play_late_tests(self) -> bool:
        """Tests may fall due only after the log has had their result."""
        if not self._newly_due:
            return False
        self._play_tests(self._newly_due.popleft(), None)
        return True

    def _note_of(self, job: str, text: str) -> None:
        if job in self.jobs:
            self.findings.note(f"The job {job} {text}")

    def _is_asking(self, ask: Mail) -> bool:
        handle = self._live.handles.get(ask[0])
        return handle is not None and ask[1] in handle.asks

    def _configure(self, n: int | None, command: cmd.Configure) -> None:
        assert self._config
        config = evolve(self._config, catalog=self._config.catalog or command.config.catalog)
        self.engine.execute_as(n, evolve(command, config=keeping_raises(config, command.config)))

    def _replay(self, record: Record) -> None:
        command = record.command
        if self._config:
            command = repriced(command, self.recorded.view.config.prices, self._config.prices)
        if self._has_diverged:
            causes = (getattr(command, key, None) or "" for key in ("handling", "cause"))
            if any(self._never_came((command.alias, id)) for id in causes):
                return
        if isinstance(command, cmd.Finish | cmd.ChangeState) and command.changes:
            if not _had_conflict(record):
                command = evolve(command, changes=self._whole_values(command))
            elif self._has_diverged:
                return
            else:
                command = evolve(command, changes=_conflicting(command.changes))
        self.engine.execute_as(record.n, command)

    def _never_came(self, mail: Mail) -> bool:
        return mail in self._recording.delivered and mail not in self._delivered

    def _whole_values(self, command: cmd.Finish | cmd.ChangeState) -> tuple[StateChange, ...]:
        """A recorded change is an edit of a text that may now be another."""
        text_of = self.recorded.view.state_text
        return tuple(
            StateChange(
                c.key, text_of(command.alias, c.key, c.conversation)[0], conversation=c.conversation
            )
            for c in command.changes
        )

    def _play_start(self, record: Record, mail: Mail) -> None:
        recorded = next(
            (call for call in self._recording.calls.get(mail, ()) if call.start == record.n), None
        )
        if run := self._calls.running.get(mail):  # today's code did not fail, and is still at it
            run.recorded = recorded
            return
        message: Message | None = self.engine.execute_as(record.n, record.command)[0]
        view = self.recorded.view
        if not (isinstance(message, Message) and self._is_wanted(message)):
            return
        if (found := view.find_mail(*mail)) and found.letter.forgotten:
            self.findings.note("Mail that was forgotten is not handled again.")
        elif found and view.lacks_memory(mail[0], found.letter.audience):
            self.findings.note("Mail whose conversation's memory was pruned is not handled again.")
        else:
            self.findings.calls += 1
            self._calls.launch(mail[0], message, recorded)

    def _is_wanted(self, message: Message) -> bool:
        return self._job is None or message.job in self.jobs

    def _play_step(self, run: RerunCall, step: Step) -> None:
        record, calls, kind = step.record, self._calls, step.action.kind
        if self._has_missed_an_answer(run):
            run = self._run_again(run)
            if record.n in calls.taken:
                return
        if kind == "once":
            self._replay(record)
        run.signal.fire()
        self._settle()
        if kind == "once":
            return
        self._clock.linger(
            lambda: record.n not in calls.taken and self._may_be_asleep(run), _LINGER_SECONDS
        )
        if record.n in calls.taken:
            return
        is_foreign = isinstance(record.command, cmd.Send) and not record.command.handling
        if not step.own and (run.in_once or is_foreign):
            self._replay(record)
        elif sends_mail(record):
            self.findings.add(run, step.action, None)

    def _may_be_asleep(self, run: RerunCall) -> bool:
        return run.call.active and run.call.current and not (run.parked or run.awaited)

    def _play_ending(self, run: RerunCall, record: Record) -> None:
        findings, recorded = self.findings, record.command
        assert isinstance(recorded, Ending)
        if is_imposed(recorded) and not (run.ending and findings.has_left_the_record(run)):
            is_timeout = getattr(recorded, "reason", None) is Reason.TIMEOUT
            did = "timed out" if is_timeout else "failed as `changed`"
            findings.note(f"{run.mail[0]} {did} on {run.mail[1]} in the log, and so does here.")
            self._end_as_recorded(run, record)
            return
        self._clock.linger(lambda: self._may_be_asleep(run), _LINGER_SECONDS)
        if self._has_read_stale_state(run) and not _had_conflict(record):
            # The recorded call read it later. On a live board this one would be run again too.
            run = self._run_again(run)
            self._clock.linger(lambda: self._may_be_asleep(run), _LINGER_SECONDS)
        if self._calls.running.get(run.mail) is not run:
            return
        ending = run.ending
        if ending is None and isinstance(recorded, cmd.AwaitApproval):  # a step of its has asked
            self._end_as_recorded(run, record)
            return
        # The log does not say where a call failed, and a `once` that raised left no result.
        failed_in_once = run.missing_result and not isinstance(ending, cmd.Finish | None)
        if (failed_in_once and not isinstance(recorded, cmd.Finish)) or _had_conflict(record):
            self._end_as_recorded(run, record)
            return
        actual = action_of(ending) if ending else action("wait")
        withheld = isinstance(recorded, cmd.Finish) and recorded.withheld
        if actual != action_of(recorded) and not (withheld or run.ending_compared):
            findings.add(run, action_of(recorded), actual)
            run.ending_compared = True
        is_last = self._recording.calls[run.mail][-1].ending is record
        if isinstance(ending, cmd.Fail) and isinstance(recorded, cmd.Fail):
            self._end(run, record.n, evolve(ending, final=recorded.final))
        elif ending and (is_last or not isinstance(ending, cmd.Finish)):
            self._end(run, record.n, ending)

    def _has_read_stale_state(self, run: RerunCall) -> bool:
        changes = run.ending.changes if isinstance(run.ending, cmd.Finish) else ()
        version = self.engine.view.state_text
        return any(
            c.read not in (None, version(run.mail[0], c.key, c.conversation)[1]) for c in changes
        )

    def _has_missed_an_answer(self, run: RerunCall) -> bool:
        """It waits for an approval that came before the recorded call got as far."""
        asks = run.ending.asks if isinstance(run.ending, cmd.AwaitApproval) else ()
        is_answered = not all(map(self.engine.view.asker_of, asks))
        return is_answered and self._calls.running.get(run.mail) is run

    def _run_again(self, run: RerunCall) -> RerunCall:
        self._calls.stop(run.mail)
        run = self._calls.launch(run.mail[0], run.message, run.recorded)
        self._settle_code()
        return run

    def _end_as_recorded(self, run: RerunCall, record: Record) -> None:
        self._calls.stop(run.mail)
        command = record.command
        if isinstance(command, cmd.Finish):  # it met a conflict, whatever the versions are now
            command = evolve(command, changes=_conflicting(command.changes))
        self._calls.taken.add(record.n)
        self.engine.execute_as(record.n, command)

    def _end(self, run: RerunCall, n: int | None, ending: Ending) -> None:
        del self._calls.running[run.mail]
        run.call.current = False
        self._calls.taken.update([n] if n else [])
        self.engine.execute_as(n, ending)

    def _settle_code(self) -> None:
        while self._driver.run_next():
            for ban in self._calls.bans.values():
                ban.raise_if_refused()

    def _settle(self) -> None:
        self._settle_code()
        while self._has_diverged and (
            self._end_unrecorded_call()
            or self._answer_unrecorded()
            or self._start_unrecorded()
            or self._play_late_tests()
        ):
            self._settle_code()

    def _end_unrecorded_call(self) -> bool:
        """End a call that has returned, and for whose ending the log has no place to come."""
        for run in self._calls.running.values():
            calls = self._recording.calls.get(run.mail, [])
            last = calls[-1].ending if calls and run.recorded else None
            if last and last.n >= self._calls.reached and not run.ending_compared:
                continue
            if run.recorded and not self.findings.has_left_the_record(run):
                continue
            if run.ending and not (last and last.n > self._calls.reached):
                if not run.ending_compared:
                    self.findings.add(run, None, action_of(run.ending))
                is_free = last and last.n not in self._calls.taken
                self._end(run, last.n if last and is_free else None, run.ending)
                return True
            if run.parked:
                run.signal.fire()
                self._settle_code()
                return True
        return False

    def _answer_unrecorded(self) -> bool:
        """A session that answers from the record fails a question that it was never asked."""
        if not self._unrecorded:
            return False
        alias, letter = self._unrecorded.popleft()
        id, execute = letter.message.id, self.engine.execute_as
        if letter.ask or letter.starts:
            detail = f"the log has no answer of {alias} to this: {self._advice_about(alias)}"
            self.findings.note(f"{id}: {detail}.")
            execute(None, cmd.Start(alias, id))
            execute(None, cmd.Fail(alias, id, Reason.FAILED, detail))
        else:
            self.findings.note(f"{alias} answers from the log, which has nothing on {id}.")
            execute(None, cmd.Ack(alias, (id,)))
        return True

    def _start_unrecorded(self) -> bool:
        """Hand over mail that the log will not."""
        recording, calls, view = self._recording, self._calls, self.engine.view
        for alias in self._handlers:
            session, id = view.session(alias), view.next_for_handler(alias)
            if not (id and session and session.online):
                continue
            mail, found = (alias, id), view.find_mail(alias, id)
            starts = [call.start for call in recording.calls.get(mail, ())]
            was_left = mail in recording.delivered and not (starts or mail in recording.dropped)
            is_to_come = any(n >= calls.reached and n not in calls.taken for n in starts)
            if was_left or is_to_come or any(other == alias for other, _ in calls.running):
                continue
            if found and self._is_wanted(found.message):
                self._start_anew(alias, id)
                return True
        return False

    def _start_anew(self, alias: str, id: str) -> None:
        self._new_calls += 1
        if self._new_calls > _MOST_NEW_CALLS:
            raise CallboardError(
                f"stopped after {_MOST_NEW_CALLS} handler calls that the log does not have, the "
                f"last of {alias}. The first difference:\n{self.findings.differences[:1]}"
            )
        if message := self.engine.execute_as(None, cmd.Start(alias, id))[0]:
            self.findings.calls += 1
            self._calls.launch(alias, message, None)

    def _move_to(self, at: float) -> None:
        """The log has a `tick` for each of its own alarms, so only others are run from here."""
        board = self.engine.board
        while self._has_diverged and board.alarms and board.alarms[0][0] < at:
            self._clock.move_to(board.alarms[0][0])
            if due := board.due(self.engine.now):
                self.engine.execute_as(None, due[0])
                self._settle()
        self._clock.move_to(at)

    def _run_on(self) -> None:
        """Let the work that today's code began come to its end."""
        engine, end = self.engine, self.engine.now + _SECONDS_AFTER_THE_LOG
        self._settle()
        for _ in range(_MOST_NEW_CALLS):
            alarms = engine.board.alarms
            at = min(self._clock.next_timer(), alarms[0][0] if alarms else inf)
            if at > end or not self.findings.differences or (self._job and self._job_is_over()):
                return
            self._move_to(max(at, engine.now) + 0.001)

    def _observe(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, ev.JobStarted | ev.JobRetried):
                if self._job is None or event.terms.parent in self.jobs:
                    self.jobs[event.terms.id] = None
            elif isinstance(event, ev.Sent | ev.Refused):
                letter = event.letter
                is_wanted = self._is_wanted(event.message) or letter.parent_job in self.jobs
                if event.message.sender in self._handlers and is_wanted:
                    self.findings.sends[event.message.id] = event.message
            elif isinstance(event, ev.Verdict) and event.status in IN_MAILBOX:
                self._delivered.add((event.alias, event.message.id))
                self._observe_mail(event.alias, event.letter)
            elif isinstance(event, ev.Configured):
                self._live.scheduler.stop()  # the log says when each schedule came due
            elif isinstance(event, ev.Said):
                say_again(self._live, record.command, event)
            elif isinstance(event, ev.TestsDue) and self._has_diverged:
                self._newly_due.append(event.job)
            elif isinstance(event, ev.JobAnswered):
                self._observe_answer(event.alias, event.message.reply_to or "", event.message)
            elif isinstance(event, ev.AskEnded) and event.reason is not Reason.TIMEOUT:
                self._observe_answer(event.asker, event.id, None)
            elif isinstance(event, ev.JobEnded):
                job, result = self.engine.view.job(event.id), self.engine.view.job_result(event.id)
                if job and not isinstance(result, KeptReply):
                    self._observe_answer(job.starter, event.id, None)

    def _observe_answer(self, asker: str, id: str, answer: Message | None) -> None:
        """An asker that answers from the log hides a broken handler: its job still ends well."""
        recorded = self._recording.answers.get((asker, id))
        if not (recorded and self._has_diverged) or asker in self._handlers or asker == OPERATOR:
            return
        if answer is None and (id, self._calls.reached) in self._recording.failures:
            return  # the recorded answer came only after a retry
        if answer is None or (answer.body, answer.data) != recorded:
            self.findings.note(
                f"{asker} does as it did in the log, although {id} now gets "
                f"{'another' if answer else 'no'} answer: {self._advice_about(asker)}."
            )

    def _advice_about(self, alias: str) -> str:
        """How to learn what a session that answers from the log would do now."""
        if alias in self._recording.programs:
            return "it is a program, so only a real run can show what it would do"
        return "give the rerun its handler too"

    def _observe_mail(self, alias: str, letter: Letter) -> None:
        message = letter.message
        if alias in self._handlers or alias == OPERATOR:
            return
        recorded = self._recording.delivered.get((alias, message.id))
        if recorded is None:
            self._unrecorded.append((alias, letter))
        elif recorded != (message.body, message.data) and not letter.is_notice:
            self.findings.note(
                f"{alias} does as it did in the log, although {message.id} now says something else."
            )


def _had_conflict(record: Record) -> bool:
    return any(isinstance(e, ev.Postponed) and e.why == "conflict" for e in record.events)


def _conflicting(changes: tuple[StateChange, ...]) -> tuple[StateChange, ...]:
    return tuple(evolve(each, read=-1) for each in changes)
