"""Puts an openai-agents agent on the board."""

from typing import Any

from callboard.core.base.extras import needs_extra

from ._handler import Handler, Prepare, make_handler
from ._memory import Memory

__all__ = ["handler"]


def handler(
    agent: Any,
    *,
    memory: Memory = "job",
    keep_turns: int | None = 50,
    peer_tools: bool = True,
    prepare: Prepare | None = None,
    stream: bool = False,
    **options: Any,
) -> Handler:
    """A handler for `join(on_message=...)` that runs the agent on each message.

    `options` are those of `Runner.run`, such as `context`. `prepare(message)` gives more of them
    for one message, and may give its `prompt`.
    """
    with needs_extra("openai-agents"):
        from ._openai_agents import framework_of
        from ._openai_agents_meter import hook_models
    framework = framework_of(agent)
    hook_models()
    return make_handler(
        framework,
        options,
        memory=memory,
        keep_turns=keep_turns,
        peer_tools=peer_tools,
        prepare=prepare,
        stream=stream,
    )
