"""The operations for jobs that wait for a person: setting them aside, and keeping the answers."""

from collections.abc import Callable
from typing import TypeVar

from callboard.actors import commands as cmd
from callboard.actors.messages import OPERATOR, Mode
from callboard.actors.outcomes import Outcome
from callboard.actors.view import BoardView
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine

from .live_board import LiveBoard

_T = TypeVar("_T")


def skip_jobs(live: LiveBoard, ids: frozenset[str]) -> None:
    with live.engine.lock:
        live.handlers.skip_jobs(ids, list(live.handles.values()))
        live.branches_changed.fire()  # their tests wait too


def send_into_job(
    live: LiveBoard, job: str, to: str, body: str, mode: Mode
) -> Operation[Outcome | None]:
    """Mail from the operator that is part of the job. `None` if that is no longer running."""
    with live.engine.lock:
        live.engine.catch_up()
        if live.engine.view.job_terms(job) is None:
            return None
        send = cmd.Send(OPERATOR, to=to, body=body, mode=mode, cause=job)
        sending = live.send(send)
    return (yield from sending)


def change_state(
    engine: Engine, alias: str, change: Callable[[BoardView], tuple[_T, dict[str, str | None]]]
) -> Operation[_T]:
    """`change` runs under the lock, and gives its result with the new text of each key."""
    with engine.lock:
        result, texts = change(engine.view)
        edits = tuple(engine.view.state_change(alias, k, text, None) for k, text in texts.items())
        if edits:
            engine.execute(cmd.ChangeState(alias, edits))
    yield from engine.committed()
    return result
