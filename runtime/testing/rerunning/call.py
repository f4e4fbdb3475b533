"""One run of today's handler on one message."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from math import inf
from typing import Any

from attrs import Factory, define, evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import BadArgument, CallboardError
from callboard.actors.jobs import StateChange
from callboard.actors.messages import Message, Reason
from callboard.actors.outcomes import Refusal
from callboard.core.engine.effects import CallFailed, CallUserCode, Cancel, Operation, Signal
from callboard.core.operations.handler_result import describe, finish_of, postponement_of
from callboard.core.operations.live_session import HandlerCall, handling
from callboard.core.operations.program_ban import ProgramBan, current_ban
from callboard.core.operations.session_state import StateTransaction
from callboard.core.operations.step_marks import Trail, trail

from .recording import Action, Ending, Mail, RecordedCall, Step
from .results import ResultFinder


class NotRecorded(CallboardError):
    """What `once` raises in a rerun, if the log has no result for it."""


@define(eq=False)
class RerunCall:
    mail: Mail
    message: Message
    call: HandlerCall
    recorded: RecordedCall | None
    steps: list[Step]  # of all the message's recorded hand-overs
    ban: ProgramBan
    ending: Ending | None = None  # set when it has returned or raised
    error: BaseException | None = None
    results: ResultFinder | None = None
    missing_result: str | None = None  # the use of `once` that raised `NotRecorded`
    ending_compared: bool = False
    uses: Counter[Action] = Factory(Counter)
    awaited: set[Step] = Factory(set)
    granted: Step | None = None  # the step that it is about to take
    parked: bool = False  # it has gone further than the recorded call got
    parked_in_once: int = 0  # the steps that were running when the recorded call was cut short
    signal: Signal = Factory(Signal)
    cancel: Cancel | None = None

    @property
    def in_once(self) -> bool:
        awaits_result = any(step.action.kind == "once" for step in self.awaited)
        return bool(self.missing_result or self.parked_in_once) or awaits_result

    def serve(
        self, function: Callable[..., Any], give_session: Callable[[], Any], is_async: bool
    ) -> Operation[None]:
        call, alias = self.call, self.mail[0]
        handling.set(call)
        current_ban.set(self.ban)
        trail.set(Trail())
        try:
            value = yield CallUserCode(function, (give_session(), self.message), is_async)
            finish = finish_of(alias, self.message, value)
            changes = map(_whole_changes, call.transactions())
            self.ending = evolve(finish, changes=tuple(chain.from_iterable(changes)))
        except CallFailed as failed:
            self._fail(failed.error)
        except BadArgument as raised:
            self._fail(raised)
        finally:
            call.active = False
            if call.approvals:  # whatever it made of its `Halted`
                self.ending = cmd.AwaitApproval(alias, call.id, call.approvals)

    def stop(self) -> None:
        """Whatever it does from now on raises `Halted`."""
        call = self.call
        call.current, call.ended_job = False, Refusal(Reason.INTERRUPTED, "the call was cut short")
        self.signal.fire()
        for wait in call.handle.waits if call.handle else ():
            wait.signal.fire()
        if self.cancel:
            self.cancel()

    def same_step(self, action: Action, taken: Collection[int]) -> Step | None:
        """A send that an earlier hand-over made is not logged again, so later uses do not fit."""
        fitting = [s for s in self._open(taken) if s.action == action]
        if self.is_repeat(action):
            fitting = [step for step in fitting if step.call is self.recorded]
        return next((step for step in fitting if step.use <= max(self.uses[action], 1)), None)

    def is_repeat(self, action: Action) -> bool:
        start = self.recorded.start if self.recorded else inf
        earlier = (s for s in self.steps if s.call.start < start and s.action == action)
        return self.message.redelivered and any(s.use in (0, self.uses[action]) for s in earlier)

    def similar_step(self, action: Action, taken: Collection[int]) -> Step | None:
        """The step that this one is taken to replace, so that it gets that one's answer."""
        fitting = (s for s in self._open(taken) if s.action.resembles(action))
        return next((step for step in fitting if not is_inside_once(step)), None)

    def _open(self, taken: Collection[int]) -> list[Step]:
        return [s for s in self.steps if s.record.n not in taken and s not in self.awaited]

    def _fail(self, error: BaseException) -> None:
        alias, id = self.mail
        try:
            self.ending = postponement_of(alias, self.call, error)
        except BadArgument as raised:
            error = raised
        if self.ending is None:
            self.error, self.ending = error, cmd.Fail(alias, id, Reason.FAILED, describe(error))


def is_inside_once(step: Step) -> bool:
    return bool(step.use) and not step.own


def _whole_changes(state: StateTransaction) -> Iterator[StateChange]:
    """They are applied when the recorded call ended, and by then an edit may not fit."""
    texts = state.changed_texts()
    for edit in state.changes(texts):
        text = texts.get(edit.key)
        yield StateChange(edit.key, text, read=edit.read, conversation=edit.conversation)
