"""What can be done with a job. `Job` and `AsyncJob` wrap these."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from callboard.actors import commands as cmd
from callboard.actors.errors import AskFailed, JobFailed, NotFound, no_such_job
from callboard.actors.events import AskEnded
from callboard.actors.jobs import job_wait_id
from callboard.actors.messages import OPERATOR, Message, Reason
from callboard.actors.outcomes import Refusal
from callboard.actors.usage import JobStatus
from callboard.actors.view import KeptReply
from callboard.core.base import validation
from callboard.core.engine.effects import Operation
from callboard.core.log.tables import DatabaseAway

from .ask import whole_reply
from .live_board import LiveBoard
from .live_session import PendingAsk, SessionHandle, Wait, handling_in
from .table import OperatorOperations


class JobOperations:
    def __init__(self, live: LiveBoard, id: str) -> None:
        self.live = live
        self.engine = live.engine
        self.id = id

    def status(self) -> Operation[JobStatus]:
        """Its state, what it has used, and whom it waits on."""
        return (yield from self.engine.read(self._status))

    def cancel(self) -> Operation[None]:
        """Withdraw its mail and stop its handlers. It does nothing to a job that has ended."""
        yield from OperatorOperations(self.live).cancel(self.id)

    def retry(
        self,
        *,
        budget: Mapping[str, float | None] | None = None,
        deadline: float | None = None,
        keep: str | Iterable[str] | None = None,
        redo: str | Iterable[str] | None = None,
    ) -> Operation[None]:
        """Go on from where it failed or was cancelled, or raise `AskFailed` if it cannot.

        `budget` has the new totals, and `deadline` counts from now. `keep` names steps whose
        results to use although the code has changed, and `redo` those to run again.
        A running job only takes the new `budget` or `deadline`.
        """
        operator = OperatorOperations(self.live)
        yield from operator.retry_job(
            self.id, budget=budget, deadline=deadline, keep=keep, redo=redo
        )

    def result(self, timeout: float | None = None) -> Operation[Message]:
        """The answer to its first message, or raise `JobFailed`. A timeout leaves it running."""
        engine, view = self.engine, self.engine.view
        timeout, call = validation.seconds("timeout", timeout), handling_in(engine)
        call = call if call and call.handle else None  # a subscriber waits as anyone else does
        handle = call.handle if call and call.handle else self.live.handles[OPERATOR]
        result: KeptReply | Refusal | None = None

        def is_settled() -> bool:
            nonlocal result  # read at once, since a retry may unsettle it
            result, settled = None, view.job_is_settled(self.id)
            with suppress(DatabaseAway):  # it is in the archive, and is read below
                result = view.job_result(self.id) if settled else None
            return settled

        with Wait(engine, handle, call, timeout) as wait:
            with engine.lock:  # a standby may not have heard yet of the job, or of its retry
                may_be_stale = not engine.active and is_settled()
            if may_be_stale:
                yield from engine.read(is_settled)
            wait_id, pending = yield from engine.with_archive(lambda: self._begin(wait, handle))
            try:
                if wait_id or engine.sharing:
                    yield from engine.flush()
                while ended := (yield from wait.until(lambda: is_settled() or _cycle_in(pending))):
                    if (yield from engine.still_holds(is_settled)):
                        break
                if not (ended or call or engine.active):
                    ended = yield from engine.read(is_settled)
            finally:
                self._end(wait, handle, wait_id, pending)
            yield from wait.until_resumed()
        yield from engine.flush()
        if call:
            call.check()
        if not ended:
            raise TimeoutError(f"the job {self.id} has no answer after {timeout:g} s: it runs on")
        if result is None and (cycle := _cycle_in(pending)):
            raise AskFailed(cycle.reason, cycle.detail)
        result = result or (yield from engine.read(lambda: view.job_result(self.id)))
        if result is None:
            raise no_such_job(self.id)
        reply = (
            result if isinstance(result, Refusal) else (yield from whole_reply(self.live, result))
        )
        if isinstance(reply, Message):
            return reply
        failed = JobFailed(reply.reason, reply.detail)
        if call and call.fallbacks:
            call.fallbacks.note_child_failure(self.id, failed)
        raise failed

    def _status(self) -> JobStatus:
        if home := self.engine.view.job_home(self.id):
            raise NotFound(f"the job {self.id} was started on node {home}: look it up there")
        if (status := self.engine.view.job(self.id)) is None:
            raise no_such_job(self.id)
        return status

    def _begin(self, wait: Wait, handle: SessionHandle) -> tuple[str | None, PendingAsk]:
        """A handler's wait is logged, so that it is checked for cycles and not taken for poison."""
        call, id, pending = wait.call, None, PendingAsk()
        wait.check()
        if call and call.handle and call.current:
            id = job_wait_id(self.id, handle.alias, call.id)
            pending = handle.asks.setdefault(id, pending)
            try:
                refusal = self.engine.execute(cmd.AwaitJob(handle.alias, self.id, call.id))
            finally:
                if not self.engine.view.asker_of(id):
                    handle.asks.pop(id, None)
            if refusal:
                raise AskFailed(refusal.reason, refusal.detail)
        pending.waits.append(wait)
        self.live.job_waits.setdefault(self.id, []).append(wait)
        return id, pending

    def _end(self, wait: Wait, handle: SessionHandle, id: str | None, pending: PendingAsk) -> None:
        with self.engine.lock:
            waits = self.live.job_waits[self.id]
            waits.remove(wait)
            if not waits:
                del self.live.job_waits[self.id]
            pending.waits.remove(wait)
            if id and not pending.waits and handle.asks.get(id) is pending:
                del handle.asks[id]
                if self.engine.view.asker_of(id) and not self.engine.stopped:
                    self.engine.execute(cmd.Withdraw(handle.alias, id))


def _cycle_in(pending: PendingAsk) -> AskEnded | None:
    ended = pending.result
    return ended if isinstance(ended, AskEnded) and ended.reason is Reason.ASK_CYCLE else None
