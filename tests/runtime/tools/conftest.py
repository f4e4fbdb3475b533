import json
from types import SimpleNamespace

import pytest

from callboard.tools import as_text


def as_a_client_sees(tool):
    """Every result in these tests is plain JSON, reads the same as text, and fits in an event."""

    def call(**arguments):
        result = tool(**arguments)
        text = as_text(tool.name, result)
        assert json.loads(text.encode()) == result
        event = {"structuredContent": result, "content": [{"type": "text", "text": text}]}
        assert len(json.dumps(event, allow_nan=False)) < 1_000_000
        return result

    return call


@pytest.fixture
def agent():
    """Join a board, and get the session's tools as attributes."""

    def join(board, alias, **card):
        session = board.join(alias, **card)
        tools = {tool.name: as_a_client_sees(tool) for tool in session.toolset()}
        return SimpleNamespace(session=session, **tools)

    return join
