"""Logs each tool call of a turn as a note, for those who read the log.

A view's tool is also logged as `Executed`, before its note. Their commands have the same alias,
cause and tool, and a turn runs one such tool at a time.
"""

import json
from contextlib import suppress

from attrs import frozen

from callboard.actors.errors import NotFound
from callboard.actors.tool_call import ToolCall
from callboard.core.operations.approvals import ToolRequest
from callboard.core.operations.turn import note_without_waiting
from callboard.models.turn import Turn


@frozen
class ToolOutcome:
    result: object  # what the model reads: text, or JSON
    failed: bool | None  # None if the framework does not tell


def note_call(turn: Turn, request: ToolRequest, outcome: ToolOutcome) -> None:
    """It waits for no commit. Call it as the tool's step ends, and it goes with that one's."""
    result = outcome.result
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    call = ToolCall.of(
        request.tool, request.arguments, id=request.id, failed=outcome.failed, result=text
    )
    with suppress(NotFound):  # a tool may outlast its session
        note_without_waiting(turn.session, "tool", call.summary, turn.message.id, call)
