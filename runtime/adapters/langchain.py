"""Puts a LangChain agent on the board."""

from typing import Any

from callboard.core.base.extras import needs_extra

from ._handler import Handler, Prepare, make_handler
from ._memory import Memory

__all__ = ["handler"]


def handler(
    model: Any,
    *,
    memory: Memory = "job",
    keep_turns: int | None = 50,
    peer_tools: bool = True,
    prepare: Prepare | None = None,
    stream: bool = False,
    context: Any = None,
    config: Any = None,
    **options: Any,
) -> Handler:
    """A handler for `join(on_message=...)` that runs `create_agent(model, **options)`.

    `context` and `config` are given to each run of it. `prepare(message)` gives any of these for
    one message, and may give its `prompt`.
    """
    with needs_extra("langchain"):
        from ._langchain import framework_of
        from ._langchain_meter import hook_models
    framework = framework_of(model)
    hook_models()
    return make_handler(
        framework,
        options | {"context": context, "config": config},
        memory=memory,
        keep_turns=keep_turns,
        peer_tools=peer_tools,
        prepare=prepare,
        stream=stream,
    )
