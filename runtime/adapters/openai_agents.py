"""Puts an openai-agents agent on the board."""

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

    `options` are those of `Runner.run`, such as `context`.
    """
    with needs_extra("openai-agents"):
        from ._openai_agents import check, run
        from ._openai_agents_meter import hook_models
    check(agent, options)
    hook_models()
    return make_handler(partial(run, agent, options), memory, peer_tools)
