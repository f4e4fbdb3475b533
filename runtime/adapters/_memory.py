"""Where in `session.state` an agent's history and view are kept between turns."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, cast

from callboard.actors.errors import BadArgument
from callboard.actors.messages import Message
from callboard.actors.view import BoardView
from callboard.api.session import Session, operations_of, run_as
from callboard.core.base.logger import logger
from callboard.core.operations.agent import query
from callboard.core.operations.session_state import StateTransaction
from callboard.core.operations.turn import discard_job

Memory = Literal["job", "session"] | None

_ANY = "callboard.memory."
_OF_JOB = _ANY + "job."


def memory_key(memory: Memory, message: Message) -> str | None:
    if memory != "job":
        return memory and _ANY + "session"
    return _OF_JOB + message.job if message.job else f"{_ANY}thread.{message.thread}"


def keep(session: Session, key: str, value: dict[str, Any]) -> None:
    """A job's memory stays while the job may go on. Others' goes only when the room is needed."""
    state = session.state
    others = [k for k in state if k.startswith(_ANY) and k != key]
    over, stopped = run_as(session, query(operations_of(session), partial(_ended_jobs, others)))
    for old in over:
        state.pop(old, None)
    state[key] = value
    if not _excess(session):
        return
    spare = [*stopped, *(k for k in others if not k.startswith(_OF_JOB))]
    is_futile = _excess(session, without=spare)
    while excess := is_futile or _excess(session):
        if is_futile or not spare:
            raise BadArgument(
                f"{session.alias}'s memory is full: its state would have {excess}. Have the agent "
                'trim its history, or give its handler memory="job" or memory=None'
            )
        old = spare.pop(0)
        job = old.removeprefix(_OF_JOB)
        # A job must not be retried without its memory.
        if old not in stopped or run_as(session, discard_job(operations_of(session), job)):
            logger.warning("memory_forgotten", alias=session.alias, key=old)
            state.pop(old, None)


def _ended_jobs(keys: list[str], view: BoardView) -> tuple[list[str], list[str]]:
    """The keys of the jobs that are over for good, and of those that may yet be retried."""
    jobs = {key: key.removeprefix(_OF_JOB) for key in keys if key.startswith(_OF_JOB)}
    ended = {key: view.job_may_go_on(id) for key, id in jobs.items() if not view.job_terms(id)}
    return [key for key in ended if not ended[key]], [key for key in ended if ended[key]]


def _excess(session: Session, without: Iterable[str] = ()) -> str | None:
    texts = cast(StateTransaction, session.state).changed_texts() | dict.fromkeys(without)
    excess = query(operations_of(session), lambda view: view.state_excess(session.alias, texts))
    return run_as(session, excess)
