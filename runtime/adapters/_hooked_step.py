"""A model's step inside which the framework also runs hooks, as pydantic-ai does.

A rate limit or a spent budget leaves the step unfinished, and what it had paid for must outlast
that. So its hooks' calls are side calls, which are logged inside it. So is the agent's own
response, but only if a hook that comes after it calls a model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from attrs import Factory, define

from callboard.core.operations.live_session import inside_once
from callboard.core.operations.thread_hooks import carry_to_threads

from ._meter import Step, current_step, setting

_current: ContextVar["HookedStep | None"] = ContextVar("callboard_hooked_step", default=None)
carry_to_threads(_current)


@define(eq=False)
class HookedStep:
    step: Step | None = None
    is_requesting: bool = False  # the agent's own request is under way, and no hook is
    unlogged_response: Any = None  # the agent's own, as JSON
    responses: list[str] = Factory(list)  # the steps of those that were logged
    latest: str = ""  # the step of the latest side call since the agent's own request began

    @contextmanager
    def entered(self) -> Iterator[None]:
        self.step = current_step()
        with setting(_current, self):
            yield


def among_hooks() -> HookedStep | None:
    """The step whose hook is running here, if that has begun no step of its own."""
    hooked = _current.get()
    if not (hooked and hooked.step and hooked.step is current_step()) or hooked.is_requesting:
        return None
    return hooked if inside_once.get() in ("", hooked.step.inside_once) else None
