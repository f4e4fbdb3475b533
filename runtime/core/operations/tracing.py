"""Where spans begin and end, and which trace each belongs to. `api/tracing/` makes them.

A tracer runs its user's exporters, so it is never called under the lock.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import AskFailed, Halted, RetryLater
from callboard.actors.messages import Message, Reason, Status
from callboard.actors.outcomes import Outcome
from callboard.actors.view import Lineage, Mail
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine
from callboard.core.log.tables import DatabaseAway

from .live_session import HandlerCall
from .spans import Span, Tracer

_T = TypeVar("_T")
_C = TypeVar("_C", cmd.Send, cmd.AskAll, cmd.Relay)


class Tracing:
    """With no `tracer`, it does nothing."""

    def __init__(self, engine: Engine, tracer: Tracer | None) -> None:
        self._engine = engine
        self._view = engine.view
        self._tracer = tracer

    def send(self, command: _C, run: Callable[[_C], Operation[_T]]) -> Operation[_T]:
        """Run a command that sends mail, with its span's context on it."""
        return self._send(self._tracer, command, run) if self._tracer else run(command)

    def process(self, alias: str, message: Message) -> Span | None:
        if self._tracer is None:
            return None
        with self._engine.lock:
            own, *notes = (self._lineage(alias, m.id).trace for m in (message, *message.notes))
        return self._tracer.process(alias, message, own, [trace for trace in notes if trace])

    def before_read(self, read: cmd.Read) -> list[Mail]:
        """Under the lock: the mail that a read may give, while it still shows what was seen."""
        return self._view.mail(read.alias, readable=True, most=read.limit) if self._tracer else []

    def received(self, alias: str, mail: Iterable[Mail]) -> None:
        """Mail that is read again gets no second span."""
        if self._tracer:
            for each in mail:
                if not each.seen:
                    self._tracer.receive(alias, each.message, each.letter.trace).end()

    def charged(self, charge: cmd.Charge, processing: Span | None = None) -> None:
        """Usage goes on the span of the handler that is working on its cause, or on a new one."""
        if processing:
            processing.add_usage(charge)
        elif self._tracer:
            with self._engine.lock:
                cause = self._lineage(charge.alias, charge.cause)
            span = self._tracer.charge(charge.alias, cause)
            span.add_usage(charge)
            span.end()

    def _send(
        self, tracer: Tracer, command: _C, run: Callable[[_C], Operation[_T]]
    ) -> Operation[_T]:
        with self._engine.lock:
            cause = self._cause_of(command)
        to = (cause.group or "") if isinstance(command, cmd.Relay) else command.to
        span, error = tracer.send(_operation_of(command), command.alias, to, cause), None
        try:
            result = yield from run(evolve(command, trace=span.trace))
            if isinstance(result, Message):
                span.describe(id=result.reply_to, thread=result.thread, job=result.job)
            elif isinstance(result, Outcome):
                with self._engine.lock:
                    sent = self._lineage(command.alias, result.id)
                span.describe(id=result.id, thread=sent.thread, job=sent.job)
                span.describe(account=sent.account, conversation=sent.conversation)
                span.describe(repeated=result.repeated or None)
                error = _refusal_of(result)
            return result
        except BaseException as raised:
            error = _error_type(raised)
            raise
        finally:
            span.end(error)

    def _lineage(self, alias: str, id: str | None) -> Lineage:
        """A span without its parent is better than work that waits for the archive, or fails."""
        try:
            return self._view.lineage(alias, id)
        except DatabaseAway:
            return Lineage()

    def _cause_of(self, command: cmd.Send | cmd.Relay) -> Lineage:
        """The message whose trace a send continues. One of a running job comes first."""
        if isinstance(command, cmd.Relay):
            return self._lineage(command.alias, command.id)
        named = self._lineage(command.alias, None if command.new_thread else command.cause)
        if named.in_running_job:
            return named
        if command.handling:
            return self._lineage(command.alias, command.handling)
        return named if command.is_reply or named.job is None else Lineage()


def end_process(span: Span, call: HandlerCall, result: cmd.Finish | BaseException | None) -> None:
    """`result` is `None` if the call was cancelled. One that is to be run again has not failed."""
    error: str | None = None
    if call.ended_job:
        error = call.ended_job.reason.value
    elif call.timed_out:
        error = Reason.TIMEOUT.value
    elif result is None:
        error = Reason.INTERRUPTED.value
    elif (
        call.approvals  # whatever it made of its `Halted`
        or isinstance(result, RetryLater)
        or (isinstance(result, Halted) and call.told_to_halt)
    ):
        span.describe(postponed=True)
    elif isinstance(result, BaseException):
        error = _error_type(result)
    span.end(error)


def _operation_of(command: cmd.Send | cmd.Relay) -> str:
    if isinstance(command, cmd.Relay):
        return "relay"
    if isinstance(command, cmd.AskAll):
        return "ask_all"
    return "start" if command.starts else "ask" if command.ask else "send"


def _refusal_of(outcome: Outcome) -> str | None:
    """The reason, if nobody took it."""
    if outcome.refusal:
        return outcome.refusal.reason.value
    if outcome.deliveries and all(each.status is Status.REFUSED for each in outcome.deliveries):
        return str(outcome.deliveries[0].reason)
    return None


def _error_type(error: BaseException) -> str:
    """Never the exception's text, which may quote a message."""
    return str(error.reason) if isinstance(error, AskFailed | Halted) else type(error).__name__
