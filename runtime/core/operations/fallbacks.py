"""Notices when a handler has the work of a failed ask or child done in another way.

A retry tries such a failure again. If the handler had fallen back, the work would then be done
twice, so that failure is logged as one to keep. A handler falls back when it starts other work
inside the failure's `except`, or puts the same words again. It has not after all if that fails too,
or if its own error cites the first failure: then it wanted both, as from a loop over reviewers.
"""

import sys
from collections.abc import Iterator

from attrs import define

from callboard.actors import commands as cmd
from callboard.actors.errors import AskFailed
from callboard.actors.messages import OPERATOR, STOPPED_WAITING, Mode, Reason
from callboard.actors.names import listed
from callboard.actors.outcomes import Refusal
from callboard.core.engine.engine import Engine

_MOST_COMPARED = 60  # characters of a failure, since an error that quotes it may be cut short
_MOST_CHAINED = 16


@define(eq=False)
class _Attempt:
    send: cmd.Send
    key: str
    to: str
    job: str | None = None  # the child that it started
    error: Exception | None = None  # what the handler was given for it
    replaced_by: str | None = None  # the key of the send that did its work; empty for a step


class Fallbacks:
    """For one call of a handler. It takes the engine's lock itself."""

    def __init__(self, engine: Engine, alias: str, id: str) -> None:
        self._engine, self._alias, self._id = engine, alias, id
        self._by_body: dict[str, list[_Attempt]] = {}
        self._by_job: dict[str, _Attempt] = {}
        self._by_error: dict[int, _Attempt] = {}

    def note_failure(self, send: cmd.Send, key: str | None, to: str, error: Exception) -> None:
        if key:
            self._by_error[id(error)] = self._add(_Attempt(send, key, to, error=error))

    def note_child(self, send: cmd.Send, job: str) -> None:
        if send.key:
            self._by_job[job] = self._add(_Attempt(send, send.key, send.to, job))

    def note_child_failure(self, job: str, error: Exception) -> None:
        if attempt := self._by_job.get(job):
            attempt.error, self._by_error[id(error)] = error, attempt

    def before_work(self, send: cmd.Send | None) -> None:
        """Call it in the handler's own stack, before a send or, with none, a step."""
        if send and (send.to == OPERATOR or send.mode is Mode.CONTEXT):
            return
        key = (send.key or "") if send else ""
        with self._engine.lock:
            found = [each for each in self._being_handled() if each.key != key]
            for each in self._by_body.get(send.body, ()) if send else ():
                if send and each.send.data == send.data and each.send.key != key:
                    found.append(each)
            for each in found:
                if failure := self._failure_of(each):
                    each.replaced_by = key
                    self._log(each, failure)

    def after_error(self, error: BaseException, told: str) -> str:
        """The handler has failed, as `told`. Gives words about what its retry would leave out."""
        with self._engine.lock:
            every = [each for attempts in self._by_body.values() for each in attempts]
            failed = {each.send.key for each in every if self._failure_of(each)}
            kept = []
            for each in every:
                if each.replaced_by is None or not (failure := self._failure_of(each)):
                    continue
                words = str(each.error) if isinstance(each.error, TimeoutError) else failure.detail
                is_cited = " ".join(words[:_MOST_COMPARED].split()) in told or (
                    each.error is not None and each.error in (error, error.__cause__)
                )
                if is_cited or each.replaced_by in failed:
                    self._log(each, None)
                else:
                    kept.append(each.to)
        if not kept:
            return ""
        return (
            f". It had gone on without {listed(dict.fromkeys(kept))}, which a retry asks again "
            f"only with redo={kept[0]!r}"
        )

    def _add(self, attempt: _Attempt) -> _Attempt:
        with self._engine.lock:
            self._by_body.setdefault(attempt.send.body, []).append(attempt)
        return attempt

    def _being_handled(self) -> Iterator[_Attempt]:
        error = sys.exception()
        for _ in range(_MOST_CHAINED if error else 0):
            if (attempt := self._by_error.get(id(error))) and attempt.error is error:
                yield attempt
            error = error and error.__context__

    def _failure_of(self, attempt: _Attempt) -> Refusal | None:
        if attempt.job:
            status = self._engine.view.job(attempt.job)
            return Refusal(status.reason, status.detail) if status and status.reason else None
        if isinstance(attempt.error, AskFailed):
            return Refusal(attempt.error.reason, attempt.error.detail)
        return Refusal(Reason.TIMEOUT, STOPPED_WAITING)

    def _log(self, attempt: _Attempt, failure: Refusal | None) -> None:
        reason, detail = (failure.reason, failure.detail) if failure else (None, "")
        self._engine.execute(
            cmd.FallBack(self._alias, self._id, attempt.key, attempt.to, reason, detail)
        )
