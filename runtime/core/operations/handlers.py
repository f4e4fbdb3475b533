"""Hands mail to handlers, with their concurrency, retries and timeouts."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from attrs import define, evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import BadArgument, SessionClosed
from callboard.actors.messages import OPERATOR, Message, Reason
from callboard.actors.outcomes import FinalText, Refusal
from callboard.core.base.logger import logger, where
from callboard.core.engine.effects import (
    CallFailed,
    CallUserCode,
    Driver,
    Operation,
    Signal,
)
from callboard.core.engine.engine import Engine
from callboard.core.engine.thread_pool import own_place
from callboard.core.engine.timers import Countdown

from .feeds import Feeds
from .handler_loops import HandlerLoop, SessionLoops
from .handler_result import describe, ending_of_joined, finish_of, postponement_of
from .lingering import LingeringCalls
from .live_session import HandlerCall, SessionHandle, Tie, handling, inside_once, tie
from .session_state import StateTransaction
from .step_marks import Trail, trail
from .tracing import Tracing, end_process

# A start waits for its commit, so that a crash is counted against its message. A quick handler's
# messages share that wait: one start reserves a run of them.
_LONGEST_RUN = 64
_QUICK_SECONDS = 0.01
_Texts = list[tuple[StateTransaction, dict[str, str | None]]]  # what a call has changed in each


@define
class _Matching:
    """The jobs that pass a test."""

    test: Callable[[Any], bool]

    def __contains__(self, job: object) -> bool:
        return self.test(job)


def _wake_waits(call: HandlerCall) -> None:
    for wait in call.waits:
        wait.signal.fire()


class HandlerRunner:
    """Its methods are called under the engine's lock."""

    def __init__(
        self, engine: Engine, driver: Driver, changed: Signal, tracing: Tracing, feeds: Feeds
    ) -> None:
        self.loops: dict[str, SessionLoops] = {}  # of the sessions that have any
        self.count = 0
        self.watchers = 0  # callers that wait until every handler waits, and so hear of each change
        self.skipped_jobs: frozenset[str] = frozenset()  # their mail waits for a later run
        # Whether a job waits for the operator with no timeout, since `up` stops it if none comes.
        self.attended: Callable[[str], bool] | None = None
        # Called with the alias, the message's id and what its handler raised.
        self.on_failure: list[Callable[[str, str, BaseException], None]] = []
        self._engine = engine
        self._view = engine.view
        self._driver = driver
        self._changed = changed
        self._tracing = tracing
        self._feeds = feeds
        # Mail suspected of crashing the process is handled alone, while other loops are parked.
        self._parked: dict[HandlerLoop, bool] = {}  # true if its own next message is suspected
        self._suspects: set[HandlerLoop] = set()
        self._lingering = LingeringCalls()
        self._suspect_ended_in = 0  # the last record before the latest suspect's result

    def start_if_mail(self, handle: SessionHandle) -> None:
        """It starts one loop at most, which calls this again when it has taken its message."""
        handler, loops = handle.handler, self.loops.get(handle.alias)
        if handler is None or handle.ending or handle.stands_by:
            return
        if loops and (loops.free or len(loops) >= handler.concurrency):
            return
        if self._next_id(handle):
            loops = self.loops[handle.alias] = loops or SessionLoops()
            self.count += 1
            self._spawn(loops.begin(handle, handler))

    def stop(self, alias: str, *, running_too: bool) -> None:
        """A handler that is already running may carry on, but its result is ignored."""
        for loop in list(self.loops.get(alias, ())):
            if running_too or loop.call is None:
                self._end(loop)
                if loop.cancel:
                    loop.cancel()
        if running_too:  # a takeover is the way past a step that hangs
            self._lingering.forget(alias)

    def stop_all(self) -> None:
        self._parked.clear()
        for alias in list(self.loops):
            self.stop(alias, running_too=True)

    def halt_all(self, why: Refusal) -> None:
        """Nothing that a running or lingering call does will count."""
        running = [loop.call for loops in self.loops.values() for loop in loops if loop.call]
        for call in (*running, *self._lingering.take_all()):
            call.ended_job = why
            _wake_waits(call)
        self.stop_all()

    def may_begin_work(self, job: str | None) -> bool:
        """In a hand-over, only for a job in which a running step waits for that work."""
        if not self._engine.is_handing_over():
            return True
        outermost = self._view.outermost_job
        calls = (loop.call for loops in self.loops.values() for loop in loops if loop.call)
        waiting = (call for call in calls if any(wait.inside_once for wait in call.waits))
        return any(outermost(call.job) == outermost(job) for call in waiting)

    def halt(self, alias: str, id: str, why: Refusal) -> None:
        """The message was withdrawn with its job. Its loop goes on when the call has ended."""
        if (loop := self._loop_on(alias, id)) and (call := loop.call):
            call.ended_job = why
            loop.peers.hold(loop, id)
            _wake_waits(call)
            if loop.handler.is_async and loop.cancel:
                loop.cancel()
            elif call.give_up_place:
                call.give_up_place()

    def skip_jobs(self, ids: frozenset[str], handles: Iterable[SessionHandle]) -> None:
        """Their running handlers are halted, and keep their mail. Those of all others go on."""
        self.skipped_jobs = ids
        why = Refusal(Reason.INTERRUPTED, "its job is set aside, and will go on later.")
        for handle in handles:
            for call in [loop.call for loop in self.loops.get(handle.alias, ()) if loop.call]:
                if call.job in ids and not call.ended_job:
                    self.halt(handle.alias, call.id, why)
            self.start_if_mail(handle)

    def jobs_in_hand(self) -> set[str | None]:
        return {loop.call.job for loops in self.loops.values() for loop in loops if loop.call}

    def is_attended(self, job: str | None) -> bool:
        outermost = self._view.outermost_job(job) if self.attended else None
        return bool(self.attended and outermost and self.attended(outermost))

    def may_record(self, call: HandlerCall) -> bool:
        """Whether what it does now is kept for the next time that its message is handed over."""
        if call.current or call.handle is None:
            return call.current
        alias, view = call.handle.alias, self._view
        is_kept = view.is_shelved(alias, call.id) or view.find_mail(alias, call.id)
        return self._lingering.has(alias, call) and bool(is_kept)

    def note_step_ended(self, call: HandlerCall) -> None:
        self.tell_watchers()  # a wait may be all that is left
        if call.handle and not call.open_once and self._lingering.has(call.handle.alias, call):
            if not (call.timed_out and call.active):
                self._lingering.remove(call.handle.alias, call.id)
            if not self._engine.stopped:
                self.start_if_mail(call.handle)

    def note_awaited(self, asker: str, handling: str | None, recipient: SessionHandle) -> None:
        """When threads are short, they go first to the handlers that other threads wait for."""
        if asking := self._loop_on(asker, handling):
            self.start_if_mail(recipient)
            if asked := self.loops.get(recipient.alias):
                asked.deepen(asking.depth() + (not asking.handler.is_async))

    def note_pauses(self, alias: str) -> None:
        """A handler's timeout stands still while it is paused, or anyone whom it waits for.

        So it does while it waits for the operator, in a job that is attended, and while the
        database is away.
        """
        for loop in self.loops.get(alias, ()):
            if loop.call and loop.countdown:
                sides = (alias, *self._view.asks_of(alias, loop.call.id).values())
                is_held = OPERATOR in sides and self.is_attended(loop.call.job)
                is_held |= self._engine.is_log_away
                if loop.countdown.stand_still(is_held or any(map(self._view.is_paused, sides))):
                    self._set_timeout(loop, loop.call, loop.countdown)

    def limit_time(self, call: HandlerCall, seconds: float) -> None:
        """Give a running call a timeout, if its handler has none."""
        loop = self._loop_on(call.handle.alias, call.id) if call.handle else None
        if loop and loop.call is call and loop.handler.timeout is None:
            self._start_countdown(loop, call, seconds)

    def tell_watchers(self) -> None:
        if self.watchers:
            self._changed.fire()

    def _loop_on(self, alias: str, id: str | None) -> HandlerLoop | None:
        loops = self.loops.get(alias)
        return loops.by_message.get(id or "") if loops else None

    def _next_id(self, handle: SessionHandle) -> str | None:
        loops = self.loops.get(handle.alias)
        taken = self._lingering.in_a_step(handle.alias)
        if loops and loops.taken:
            taken += loops.taken.values()
        skipped: frozenset[str | None] = self.skipped_jobs
        if loops and handle.handler and handle.handler.one_call_per_job:
            calls = [loop.call for loop in loops if loop.call]
            skipped |= {call.job for call in calls}
            # Steer mail of no job is for a turn that is running, and not for one beside it.
            joinable = (
                each for c in calls for each in self._view.may_join_turn(handle.alias, c.id)
            )
            taken += [each.message.id for each in joinable if each.message.job is None]
        if self._engine.sharing and self._engine.is_handing_over():
            unless = _Matching(lambda job: job in skipped or not self.may_begin_work(job))
            return self._view.next_for_handler(handle.alias, taken, unless)
        id = self._view.next_for_handler(handle.alias, taken, skipped)
        if id is None and self.skipped_jobs:
            return self._view.next_behind_skipped(handle.alias, self.skipped_jobs)
        return id

    def _spawn(self, loop: HandlerLoop) -> None:
        with self._engine.lock:
            if loop in loop.peers:
                loop.cancel = loop.handler.spawn(
                    self._serve(loop), partial(self._on_cancelled, loop), loop.depth
                )

    def _end(self, loop: HandlerLoop) -> None:
        loop.peers.end(loop)
        if not loop.peers:
            del self.loops[loop.handle.alias]
        self.count -= 1
        self._parked.pop(loop, None)
        self._clear_call(loop)
        if self.count <= 1 or self.watchers:  # `close` may be waiting from inside the last one
            self._changed.fire()

    def _serve(self, loop: HandlerLoop) -> Operation[None]:
        engine, handle, handler = self._engine, loop.handle, loop.handler
        inside_once.set("")
        tie.set(Tie.DIRECT)
        trail.set(Trail())
        try:
            with engine.lock:
                message, call = self._start_next(loop), loop.call
            while message and call:
                began = engine.now
                if engine.journal and not 0 < call.reserved_in <= engine.journal.committed:
                    yield from engine.committed()
                    began = engine.timers.clock()
                if engine.sharing:
                    yield from engine.until_sure()
                handling.set(call)
                call.span = self._tracing.process(handle.alias, message)
                result: cmd.Finish | BaseException | None = None
                texts: _Texts = []
                try:
                    value = None
                    if call.ended_job is None:
                        args = handle.give_session(), message
                        value = yield CallUserCode(handler.function, args, handler.is_async)
                    if call.refusal:
                        raise BadArgument(call.refusal)
                    result = finish_of(handle.alias, message, value)
                    if call.joined and isinstance(value, FinalText):
                        call.wrote_to = value.wrote_to
                    if call.span:
                        result = evolve(result, trace=call.span.trace)
                    if not (call.state is None and call.conversation is None):
                        texts = [(each, each.changed_texts()) for each in call.transactions()]
                except CallFailed as failed:
                    result = failed.error
                except BadArgument as raised:
                    result = raised
                finally:
                    is_whole = call.is_turn or isinstance(result, cmd.Finish)
                    call.broke_off = bool(call.approvals) or not is_whole
                    call.active = False
                    if call.span:
                        end_process(call.span, call, result)
                with engine.lock:
                    goes_on = self._record_result(loop, call, result, texts)
                    if engine.journal:
                        is_plain = goes_on and value is None and isinstance(result, cmd.Finish)
                        handle.is_quick = is_plain and engine.now - began < _QUICK_SECONDS
                    message, call = self._start_next(loop) if goes_on else None, loop.call
        except KeyboardInterrupt:
            self._on_cancelled(loop)
            raise
        except Exception:
            if not engine.stopped:  # a stopped engine has already reported the error
                raise

    def _start_next(self, loop: HandlerLoop) -> Message | None:
        handle = loop.handle
        message: Message | None = None
        if loop.peers.taken and loop.is_retrying():
            loop.peers.set_free(loop)
        while message is None:  # a hand-over may end the message's job instead
            if loop not in loop.peers:
                return None
            if (id := None if handle.ending else self._next_id(handle)) is None:
                self._end(loop)
                return None
            suspect = self._view.is_suspect(handle.alias, id)
            if (suspect or self._suspects or self._parked) and not self._may_start(suspect):
                self._parked[loop] = suspect
                if not suspect:  # it may have been woken for a suspect that another loop has had
                    self.unpark()
                return None
            # A suspect's ask or result must be in the log before other mail can crash the process.
            gets_runs = handle.is_quick and not self._suspects
            is_reserved = gets_runs and self._is_reserved(handle, id)
            run = _LONGEST_RUN if gets_runs and not is_reserved else 1
            message = self._engine.execute(cmd.Start(handle.alias, id, False, run))
            if run > 1:
                handle.reserved_in = self._view.n
        if suspect:
            self._suspects.add(loop)
        call = HandlerCall(self._engine, handle, message.id, message.job, message)
        loop.peers.begin_call(loop, call)
        if message.redelivered:
            self._feeds.note_rerun(handle.alias, call)
        call.on_wait, call.give_up_place = self.tell_watchers, own_place()
        self._lingering.supersede(handle.alias, message.id)
        if is_reserved and not message.notes:  # a note may be newer than the run
            call.reserved_in = handle.reserved_in
        if loop.handler.timeout is not None:
            self._start_countdown(loop, call, loop.handler.timeout)
        if loop.handler.concurrency > 1:
            self.start_if_mail(handle)
        return message

    def _is_reserved(self, handle: SessionHandle, id: str) -> bool:
        is_recent = handle.reserved_in > self._suspect_ended_in
        return is_recent and self._view.is_reserved(handle.alias, id)

    def _start_countdown(self, loop: HandlerLoop, call: HandlerCall, seconds: float) -> None:
        loop.countdown, loop.timeout = Countdown(self._engine.timers, seconds), seconds
        loop.countdown.stand_still(self._engine.is_log_away)
        self._set_timeout(loop, call, loop.countdown)

    def _set_timeout(self, loop: HandlerLoop, call: HandlerCall, countdown: Countdown) -> None:
        if loop.cancel_timeout:
            loop.cancel_timeout()
        time_out = partial(self._time_out, loop, call)
        loop.cancel_timeout = self._engine.timers.call(countdown.deadline, time_out)

    def _clear_call(self, loop: HandlerLoop) -> None:
        if call := loop.call:
            call.current, loop.countdown = False, None
            loop.peers.end_call(loop, call)
            if call.open_once or (call.timed_out and call.active and not loop.handler.is_async):
                self._lingering.add(loop.handle.alias, call)
        if loop.cancel_timeout:
            loop.cancel_timeout()
        if self._suspects or self._parked:
            if loop in self._suspects:
                self._suspects.remove(loop)
                self._suspect_ended_in = self._view.n
            self.unpark()

    def _record_result(
        self,
        loop: HandlerLoop,
        call: HandlerCall,
        result: cmd.Finish | BaseException,
        texts: _Texts,
    ) -> bool:
        """Record how the handler ended. True if the loop can take its next message at once."""
        handle = loop.handle
        if not call.current:
            logger.warning("late_handler_result_ignored", alias=handle.alias)
            self.note_step_ended(call)
            return False
        self._clear_call(loop)
        if call.ended_job:  # its task may have been cancelled, so the next message gets a new one
            self._give_back(handle.alias, call)
            self._retire(loop)
            return False
        wait = self._record(loop, call, result, texts)
        if handle.ending:
            self._retire(loop)
        elif wait is not None:
            timers = self._engine.timers
            loop.peers.hold(loop, call.id)
            loop.cancel = timers.call(timers.after(wait), partial(self._spawn, loop))
            self.start_if_mail(handle)
        elif not loop.handler.is_async and self._driver.crowded():
            self._spawn(loop)
        else:
            return True
        return False

    def _give_back(self, alias: str, call: HandlerCall) -> None:
        """A halted call still has its own message only if its job was set aside."""
        self._end_joined(call, postpone := cmd.Postpone(alias, call.id))
        if (mail := self._view.find_mail(alias, call.id)) and mail.in_handler:
            self._engine.execute(postpone)

    def _record(
        self,
        loop: HandlerLoop,
        call: HandlerCall,
        result: cmd.Finish | BaseException,
        texts: _Texts,
    ) -> float | None:
        """After a failure that is to be retried, the seconds to wait."""
        alias = loop.handle.alias
        if call.changed:
            self._end_call(
                call, cmd.Fail(alias, call.id, Reason.CHANGED, call.changed, doubted=call.doubted)
            )
            return None
        if call.approvals:
            self._engine.execute(cmd.AwaitApproval(alias, call.id, call.approvals))
            return None
        command: cmd.Command | None = None
        try:
            if isinstance(result, BaseException):
                command = postponement_of(alias, call, result)
            elif texts or call.said:
                changes = tuple(change for each, new in texts for change in each.changes(new))
                command = evolve(result, changes=changes, said=self._feeds.take_said(call, ""))
            else:
                command = result
        except BadArgument as raised:
            result = raised
            # Another turn may have taken the room that this one made for its memory.
            has_steps = call.is_turn and not call.waits_in_place
            if has_steps and texts and call.message and not call.message.redelivered:
                command = cmd.Postpone(alias, call.id)
        if command:
            self._end_call(call, command)
            return None
        assert isinstance(result, BaseException)
        closed_under_it = loop.handle.ending is not None and isinstance(result, SessionClosed)
        wait = self._view.retry_delay(alias, call.id, loop.handler.retries)
        again = closed_under_it or wait is not None
        logger.warning("handler_failed", alias=alias, id=call.id, again=again, **where(result))
        for note in self.on_failure:
            note(alias, call.id, result)
        detail = describe(result)
        if call.fallbacks and not again:
            detail += call.fallbacks.after_error(result, detail)
        self._end_call(call, cmd.Fail(alias, call.id, Reason.FAILED, detail, not again))
        return wait

    def _end_call(self, call: HandlerCall, ending: cmd.Command) -> None:
        # The first message goes last: while it is in hand, its turn's work is not yet quiet.
        if call.joined:
            self._end_joined(call, ending)
        if call.is_turn and isinstance(ending, cmd.Fail):
            ending = evolve(ending, turn=True)
        self._engine.execute(ending)

    def _end_joined(self, call: HandlerCall, ending: cmd.Command) -> None:
        joined = (self._view.find_mail(ending.alias, id) for id in call.joined)
        letters = [mail.letter for mail in joined if mail]
        reaches = partial(self._view.final_text_reaches, ending.alias)
        for each in ending_of_joined(ending, letters, reaches, call):
            self._engine.execute(each)

    def _retire(self, loop: HandlerLoop) -> None:
        self._end(loop)
        if loop.handle.leaving and loop.handle.alias not in self.loops:
            self._engine.execute(cmd.Leave(loop.handle.alias))
        self.start_if_mail(loop.handle)

    def _time_out(self, loop: HandlerLoop, call: HandlerCall) -> None:
        with self._engine.lock:
            if not (call.current and loop.countdown and loop.countdown.is_over()):
                return
            is_waiting = any(wait.ready for wait in call.waits)
            if is_waiting and not call.open_once and self._engine.is_handing_over():
                return  # it is held up by the hand-over, and the next process times it afresh
            alias = loop.handle.alias
            logger.warning("handler_timed_out", alias=alias, id=call.id)
            detail = f"the handler took more than {loop.timeout:g} s"
            call.timed_out = True
            self._end_call(call, cmd.Fail(alias, call.id, Reason.TIMEOUT, detail))
            for asked in self._view.asks_of(alias, call.id):
                self._engine.execute(cmd.Withdraw(alias, asked))
            self._retire(loop)
            _wake_waits(call)
            if loop.cancel:
                loop.cancel()

    def _on_cancelled(self, loop: HandlerLoop) -> None:
        """By its job's end, or else because the event loop is shutting down."""
        with self._engine.lock:
            if loop not in loop.peers or self._engine.stopped:
                return
            if (call := loop.call) and call.ended_job:
                self._clear_call(loop)
                self._give_back(loop.handle.alias, call)
                self._retire(loop)
                return
            self._end(loop)
            logger.warning("handler_cancelled", alias=loop.handle.alias)
            self._engine.execute(cmd.Close(loop.handle.alias))  # so it keeps its mail

    def _calls(self) -> Iterator[tuple[str, str]]:
        for alias, loops in self.loops.items():
            calls = (loop.call for loop in loops if loop.call)
            yield from ((alias, call.id) for call in calls if not call.awaited_tools())

    def _may_start(self, suspect: bool) -> bool:
        return self._view.may_start(suspect, self._calls(), any(self._parked.values()))

    def unpark(self) -> None:
        """Start the handlers that were waiting because of mail that may be poison."""
        suspects = [loop for loop, suspect in self._parked.items() if suspect]
        if self._parked and self._may_start(bool(suspects)):
            for loop in suspects[:1] or list(self._parked):
                del self._parked[loop]
                self._spawn(loop)
