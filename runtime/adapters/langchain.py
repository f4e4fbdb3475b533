"""Puts a LangChain agent on the board."""

from functools import partial
from typing import Any

from callboard.core.base.extras import needs_extra

from ._memory import Memory
from ._turn import Handler, make_handler

__all__ = ["handler"]


def handler(
    model: Any,
    *,
    memory: Memory = "job",
    peer_tools: bool = True,
    context: Any = None,
    config: Any = None,
    **options: Any,
) -> Handler:
    """A handler for `join(on_message=...)` that runs `create_agent(model, **options)`.

    `context` and `config` are given to each run of it.
    """
    with needs_extra("langchain"):
        from ._langchain import check, run
        from ._langchain_meter import hook_models
    check(model, options)
    hook_models()
    return make_handler(partial(run, model, options, context, config), memory, peer_tools)
