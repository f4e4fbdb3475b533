"""The running handlers: each waits for its place in the log, and is compared with what is there."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from math import inf
from threading import current_thread
from typing import Any

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.errors import SessionClosed
from callboard.actors.messages import Message, step_of
from callboard.core.engine.drivers.lockstep import is_in_lockstep
from callboard.core.engine.effects import Operation, unawaited
from callboard.core.engine.timers import NEVER
from callboard.core.operations.live_board import LiveBoard
from callboard.core.operations.live_session import (
    HandlerCall,
    SessionHandle,
    handling,
    inside_once,
)
from callboard.core.operations.paths import repeat_move
from callboard.core.operations.program_ban import ProgramBan
from callboard.core.operations.step_marks import trail

from .board import RerunBoard
from .call import NotRecorded, RerunCall
from .findings import Findings
from .numbered_engine import NumberedEngine
from .recording import Mail, RecordedCall, Recording, Step, action_of, cuts_short, sends_mail
from .results import ResultFinder
from .session import RerunOperations

_LEAST_LATENESS = 0.001  # seconds: less is the rounding of times


class Calls:
    def __init__(
        self,
        live: LiveBoard,
        engine: NumberedEngine,
        board: RerunBoard,
        recording: Recording,
        handlers: Mapping[str, Callable[..., Any]],
        findings: Findings,
    ) -> None:
        self.running: dict[Mail, RerunCall] = {}
        self.latest: dict[Mail, RerunCall] = {}
        self.taken: set[int] = set()  # the records that have been dealt with
        self.withdrawn: set[int] = set()  # records to come, of asks that were given up
        self.reached = 0  # the record whose turn it is
        self._live, self._engine, self._recording = live, engine, recording
        self._board, self._handlers, self._findings = board, handlers, findings
        self._known: dict[Mail, set[str]] = {}  # see `ResultFinder`
        self._scheduler = current_thread()
        self.bans: dict[str, ProgramBan] = {}
        for alias in handlers:
            way_out = f"leave {alias} out of the handlers, and its turns are played from the log"
            self.bans[alias] = ProgramBan(f"the handler of {alias}", way_out)
            self._connect(alias)
        self._bind_approved_tools()
        engine.on_record.append(self._react)

    def launch(self, alias: str, message: Message, recorded: RecordedCall | None) -> RerunCall:
        mail, function, driver = (alias, message.id), self._handlers[alias], self._live.driver
        handle = self._live.handles.get(alias) or self._connect(alias)
        call = HandlerCall(self._engine, handle, message.id, message.job, message)
        steps = self._recording.steps.get(mail, [])
        run = RerunCall(mail, message, call, recorded, steps, self.bans[alias])
        if message.redelivered or mail in self.latest:
            self._live.feeds.note_rerun(alias, call)
        call.lateness = partial(self._lateness, run)
        self.running[mail] = self.latest[mail] = run
        is_async = driver.is_async(function)
        serving = run.serve(function, handle.give_session, is_async)
        run.cancel = driver.spawner(is_async)(serving, lambda: None, unawaited)
        return run

    def stop(self, mail: Mail) -> None:
        self.running.pop(mail).stop()

    def wait_for_turn(self, call: HandlerCall, command: cmd.Command) -> Operation[int]:
        run, action = self._run_of(call), action_of(command)
        assert action
        run.uses[action] += 1
        step = run.same_step(action, self.taken)
        is_keyed = getattr(command, "key", None) is not None  # so it may repeat and send nothing
        if not (step or is_keyed or action.kind == "charge" or run.is_repeat(action)):
            step = run.similar_step(action, self.taken)
            if step is None:
                yield from self._park_if_cut_short(run)
        if step is None:
            return 0
        yield from self._until_reached(run, step)
        run.granted = step
        return self._recording.replies_awaited[f"m{step.record.n}"]

    def recorded_result(
        self,
        call: HandlerCall,
        name: str,
        order: str,
        function: Callable[..., Any] | None,
        args: tuple[Any, ...],
    ) -> Operation[Any]:
        run = self._run_of(call)
        use: str | None = order
        if function is not None:
            handler = self._handlers[run.mail[0]]
            use, after = self._results_of(run).use_for(name, order, handler, function, args)
            trail.set(after)
        result = yield from self._result_of(run, name, use)
        repeat_move(call, self._results_of(run).path_after(use or ""))
        self._live.feeds.note_step(call, use or order, was_recorded=True)
        return result

    def _bind_approved_tools(self) -> None:
        """Each run of such a tool was a step, so the log can stand in for it."""
        tools = self._engine.view.catalog.tools
        self._live.tools.bound = {t.name: (self._recorded_tool, False) for t in tools if t.approve}

    def _recorded_tool(self, session: object, step: Any, args: object) -> Operation[Any]:
        call = handling.get()
        assert call
        use = inside_once.get().removesuffix("/")
        kept = yield from self._result_of(run := self._run_of(call), step.tool, use)
        repeat_move(call, self._results_of(run).path_after(use))
        if "error" in kept:
            kind, _, words = kept["error"].partition(": ")
            raise type(kind, (Exception,), {})(words)  # so that it reads as it did
        return kept["value"]

    def _results_of(self, run: RerunCall) -> ResultFinder:
        if run.results is None:
            finished = self._engine.view.finished_steps(*run.mail)
            known = self._known.setdefault(run.mail, set())
            run.results = ResultFinder(finished, self._steps_to_come(run), run.recorded, known)
        return run.results

    def _steps_to_come(self, run: RerunCall) -> list[Step]:
        """An earlier hand-over's results are on the board, unless a retry said to redo them."""
        start = run.recorded.start if run.recorded and not self._board.is_all_earlier else 0
        return [step for step in run.steps if step.call.start >= start]

    def _result_of(self, run: RerunCall, name: str, use: str | None) -> Operation[Any]:
        alias, id = run.mail
        if use and (kept := self._engine.view.step_result(alias, id, use)):
            found = self._recording.result_in(kept.record) if kept.record else (kept.value,)
            if found:
                return found[0]
        steps = [
            s for s in self._steps_to_come(run) if (s.action.kind, s.action.to) == ("once", use)
        ]
        if not any(step.call is run.recorded for step in steps):
            # The release that wrote an older log reported what such a step had sent.
            counts = not self._board.is_all_earlier
            run.parked_in_once += counts
            try:
                yield from self._park_if_cut_short(run)
            finally:
                run.parked_in_once -= counts
            steps = steps if self._findings.has_left_the_record(run) else []
        if not steps:
            run.missing_result = name
            problem = f"the log has no result of once({name!r}) for {id}"
            self._findings.note(
                f"{alias}: {problem}, so its function was not called. Either that `once` is new, "
                "or it raised, and the log does not keep what."
            )
            raise NotRecorded(f"{problem}, and a rerun never calls its function")
        yield from self._until_reached(run, steps[0])
        remember = steps[0].record.command
        assert isinstance(remember, cmd.Remember)
        return deepcopy(remember.result)

    def execute(self, command: cmd.Command) -> Any:
        """A command from today's code. It gets the number of the record that it stands for."""
        if isinstance(command, cmd.Withdraw | cmd.AwaitJob):
            numbers = self._recording.waits.get(command, ())
            n = next((n for n in numbers if n not in self.taken), None)
            if n and n > self.reached and isinstance(command, cmd.Withdraw):
                self.withdrawn.add(n)  # sooner, it might take back mail that was then handled
                return None
            self.taken.update([n] if n else [])
            return self._engine.execute_as(n, command)[0]
        call, action = handling.get(), action_of(command)
        run = self.running.get((command.alias, call.id)) if call else None
        if run is None or action is None:
            return self._engine.execute_as(None, command)[0]
        view = self._engine.view
        if isinstance(command, cmd.Remember) and view.step_result(*run.mail, command.name):
            return None  # the log has supplied it
        granted, run.granted = run.granted, None
        is_granted = granted and granted.record.n not in self.taken
        step = granted if is_granted and granted and granted.action.resembles(action) else None
        step = step or run.same_step(action, self.taken)  # as when an ask waits for the rate limit
        if step and isinstance(command, cmd.Send) and step_of(command.key):
            command = evolve(command, key=command.key if step.use else None)  # format 1 had none
        result, record = self._engine.execute_as(step.record.n if step else None, command)
        if record:
            self.taken.add(record.n)
            self._compare(run, step, record)
        return result

    def _compare(self, run: RerunCall, step: Step | None, record: Record) -> None:
        actual, recorded = action_of(record.command), step.action if step else None
        if actual != recorded and sends_mail(record):
            self._findings.add(run, recorded, actual)

    def _run_of(self, call: HandlerCall) -> RerunCall:
        call.check()
        run = self.running.get((call.handle.alias if call.handle else "", call.id))
        if run is None or run.call is not call:
            raise SessionClosed("this call of the handler is over")
        return run

    def _until_reached(self, run: RerunCall, step: Step) -> Operation[None]:
        run.awaited.add(step)
        try:
            yield from self._until(run, lambda: self.reached >= step.record.n)
        finally:
            run.awaited.discard(step)

    def _lateness(self, run: RerunCall) -> float:
        """How much longer a wait for the rate lasts, if the recorded call never tried again.

        A busy machine or a leap of the clock may have woken that call only after its timeout or
        its job's end. Virtual time is never late, so this one sleeps until that one next acted.
        """
        recorded = run.recorded
        if not (recorded and self._board.is_on_record) or self._findings.has_left_the_record(run):
            return 0
        if any(run.same_step(action, self.taken) for action in run.uses):
            return 0
        steps = (step.record for step in run.steps if step.call is recorded)
        acted = next((each for each in steps if each.n not in self.taken), recorded.ending)
        seconds = acted.at - self._engine.now if acted else inf
        return seconds if seconds > _LEAST_LATENESS else 0

    def _park_if_cut_short(self, run: RerunCall) -> Operation[None]:
        """The log cannot say what a call would have gone on to do."""
        if run.recorded and run.recorded.was_cut_short:
            run.parked = True
            yield from self._until(run, lambda: self._findings.has_left_the_record(run))
            run.parked = False

    def _until(self, run: RerunCall, ready: Callable[[], bool]) -> Operation[None]:
        # Any other thread is one that a handler started, and cannot wait on a virtual clock.
        if is_in_lockstep() or current_thread() is self._scheduler:
            yield from self._engine.until(
                lambda: ready() or not run.call.current, run.signal, NEVER
            )
        run.call.check()

    def _connect(self, alias: str) -> SessionHandle:
        handle = self._live.handles[alias] = SessionHandle(alias)
        is_async = self._live.driver.is_async(self._handlers[alias])
        operations = RerunOperations(self._live, handle, self, self.bans[alias])
        handle.give_session = partial(operations.given_session, is_async)
        return handle

    def _react(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, ev.Restarted | ev.Stopped):
                for alias in self._handlers.keys() & self._live.handles.keys():
                    self._live.handles.pop(alias).end("is closed")
            elif isinstance(event, ev.Configured):
                self._bind_approved_tools()
            for mail in [mail for mail in self.running if cuts_short(event, mail)]:
                self.stop(mail)
