"""Puts a pydantic-ai agent on the board."""

from functools import partial
from typing import Any

from callboard.core.base.extras import needs_extra

from ._memory import Memory
from ._turn import Handler, make_handler

__all__ = ["handler"]


def handler(
    agent: Any, *, memory: Memory = "job", peer_tools: bool = True, **options: Any
) -> Handler:
    """A handler for `join(on_message=...)` that runs the agent on each message.

    `options` are those of `Agent.run`, such as `deps`.
    """
    with needs_extra("pydantic-ai"):
        from ._pydantic_ai import check, run
        from ._pydantic_ai_meter import hook_models
    check(agent, options)
    hook_models()
    return make_handler(partial(run, agent, options), memory, peer_tools)
