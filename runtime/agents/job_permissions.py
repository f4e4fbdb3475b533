"""What the operator has decided for one agent in each job. It is kept in the session's state."""

import json
from collections.abc import Callable
from typing import TypeVar

from attrs import Factory, asdict, define

from callboard.actors.view import BoardView
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine
from callboard.core.operations.attending import change_state

_T = TypeVar("_T")
_OF_JOB = "callboard.permissions.job."  # `job_of_key` knows this form
_MOST_FINISHED_JOBS = 20  # whose refusals a summary can still list
_MOST_REFUSALS, _MOST_REFUSAL_CHARACTERS = 1_000, 300


@define
class JobPermissions:
    rules: list[str] = Factory(list)  # the key of each that `always` has granted
    # By the key of a use: what was answered after its turn had stopped. It counts once.
    answers: dict[str, str] = Factory(dict)
    refused: list[str] = Factory(list)

    def note_refusal(self, use: str, why: str) -> None:
        words = f"{_cut(use)} ({_cut(why)})"
        if words not in self.refused and len(self.refused) < _MOST_REFUSALS:
            self.refused.append(words)


def permissions_in(view: BoardView, alias: str, job: str) -> JobPermissions:
    return JobPermissions(**json.loads(view.state_text(alias, _OF_JOB + job)[0] or "{}") or {})


def change_permissions(
    engine: Engine, alias: str, job: str, change: Callable[[JobPermissions], _T]
) -> Operation[_T]:
    def edit(view: BoardView) -> tuple[_T, dict[str, str | None]]:
        result = change(kept := permissions_in(view, alias, job))
        if kept == permissions_in(view, alias, job) or view.is_forgotten(job):
            return result, {}
        keys = (key for key in view.state_keys(alias) if key.startswith(_OF_JOB))
        finished = [key for key in keys if not view.job_may_go_on(key.removeprefix(_OF_JOB))]
        oldest = dict.fromkeys(finished[:-_MOST_FINISHED_JOBS])
        return result, oldest | {_OF_JOB + job: json.dumps(asdict(kept))}

    return change_state(engine, alias, edit)


def _cut(text: str) -> str:
    most = _MOST_REFUSAL_CHARACTERS
    return text if len(text) <= most else f"{text[:most]}..."
