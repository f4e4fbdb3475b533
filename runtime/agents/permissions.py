"""A permission is a question to the operator. No answer in time is a no."""

import json
from typing import Any

from callboard.actors.errors import AskFailed
from callboard.actors.messages import OPERATOR
from callboard.core.base.permission import PermissionRequest
from callboard.core.engine.effects import Operation
from callboard.core.operations.session import SessionOperations
from callboard.tools.results import well_formed

from .driver import Permission, ToolUse

_YES = {"y", "yes", "ok", "allow", "approve", "grant"}
_MOST_CHARACTERS = 8_000  # of a summary, and of the arguments as JSON


def ask_operator(
    session: SessionOperations, use: ToolUse, request: str, timeout: float | None
) -> Operation[Permission]:
    """`request` is unique, so that asking the same thing again is no duplicate."""
    if len(use.summary) > _MOST_CHARACTERS:
        return Permission(False, "That is too long for the operator to read. Do it in parts.")
    asked = PermissionRequest(
        well_formed(use.name), well_formed(use.summary), _bounded(use.arguments)
    )
    try:
        reply = yield from session.ask(
            OPERATOR,
            asked.question,
            data=asked.to_data() | {"request": request},
            timeout=timeout,
            new_thread=True,  # so that a long task's questions do not add up to a thread's limit
        )
    except TimeoutError:
        return Permission(False, f"The operator did not answer in {timeout:g} s. Do without it.")
    except AskFailed as failed:
        return Permission(False, f"The operator could not be asked: {failed}")
    if reply.body.strip().rstrip(".!").casefold() in _YES:
        return Permission(True)
    return Permission(False, f"The operator refused, saying: {reply.body}")


def _bounded(arguments: Any) -> Any:
    text = json.dumps(arguments, ensure_ascii=False, default=str).encode(errors="replace").decode()
    if len(text) > _MOST_CHARACTERS:
        return f"{text[:_MOST_CHARACTERS]}… ({len(text)} characters in all)"
    return json.loads(text)
