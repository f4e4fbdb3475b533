"""Half an emoji and NaN, which JSON in UTF-8 cannot hold, lose nothing that was paid for."""

import json
import re
from math import nan

import pytest
from hosting import PATIENCE
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from pydantic import BaseModel
from pydantic_ai import NativeOutput
from scripted_models import (
    HANDLERS,
    INPUT,
    OUTPUT,
    Script,
    langchain_handler,
    openai_agent,
    pydantic_ai_handler,
)

from callboard import Views
from callboard.adapters import openai_agents
from callboard.models.mending import mended_json

each_framework = pytest.mark.parametrize("handler", HANDLERS)
HALF, MENDED = "cut \ud83d", "cut \ufffd"


class Review(BaseModel):
    text: str
    score: float


@pytest.fixture
def answer(board):
    """The answer of one job, which is to take that many model calls."""

    def run(handler, calls):
        board.join("a", on_message=handler)
        body = board.operator.start("a", "go").result(PATIENCE).body
        assert board.usage().tokens == calls * (INPUT + OUTPUT)
        return body

    return run


@each_framework
@pytest.mark.parametrize("whose", ["own", "view"])
@pytest.mark.parametrize(
    "value",
    [
        HALF,
        {"text": HALF, "score": nan},
        {HALF: [float("inf")]},
        Review.model_construct(text=HALF, score=nan),
    ],
    ids=["text", "dict", "key", "model"],
)
def test_in_a_tools_result(board, answer, handler, whose, value):
    def scrape():
        """Read the page."""
        return value

    if whose == "view":
        views = Views(start="home")
        views.add(scrape, view="home")
        board.mount(views)
    script = Script(("scrape", {}), "done")
    assert answer(handler(script, [scrape] if whose == "own" else []), 2) == "done"
    # LangChain shows a pydantic model by its `repr`, which spells the half out.
    assert re.search(rf"{MENDED}|text=\W+cut \\+ud83d", script.seen[1][0])


@each_framework
def test_in_a_response(answer, handler):
    assert answer(handler(Script(HALF)), 1) == MENDED


@each_framework
@pytest.mark.parametrize("as_text", [False, True])
def test_in_arguments(board, answer, handler, as_text):
    def note(text: str, score: float | None) -> str:
        """Write it down."""
        noted.append(text)
        return "noted"

    calls = [
        ("note", {"text": HALF, "score": nan}),
        ("peer_send", {"to": "operator", "message": HALF}),
    ]
    if as_text and handler is pydantic_ai_handler:  # the others have only one form
        calls = [(name, json.dumps(arguments)) for name, arguments in calls]
    noted = []
    assert answer(handler(Script(*calls, "done"), [note]), 3) == "done"
    assert [*noted, board.operator.inbox()[0].body] == [MENDED, MENDED]


REVIEW = {"text": HALF, "score": nan}
STRUCTURED = {
    "pydantic-ai, by a tool": lambda: pydantic_ai_handler(
        Script(("final_result", REVIEW)), output_type=Review
    ),
    "pydantic-ai, as text": lambda: pydantic_ai_handler(
        Script(json.dumps(REVIEW)), output_type=NativeOutput(Review)
    ),
    "openai-agents": lambda: openai_agents.handler(
        openai_agent(Script(json.dumps(REVIEW)), output_type=Review)
    ),
    "LangChain, by a tool": lambda: langchain_handler(
        Script(("Review", REVIEW)), response_format=ToolStrategy(Review)
    ),
    "LangChain, as text": lambda: langchain_handler(
        Script(json.dumps(REVIEW)), response_format=ProviderStrategy(Review)
    ),
}


@pytest.mark.parametrize("kind", STRUCTURED)
def test_in_a_structured_output(answer, kind):
    assert json.loads(answer(STRUCTURED[kind](), 1)) == {"text": MENDED, "score": None}


@each_framework
def test_an_answer_that_only_spells_an_escape_is_left_as_it_is(answer, handler):
    assert answer(handler(Script(json.dumps(REVIEW))), 1) == json.dumps(REVIEW)


def test_only_lone_halves_are_mended_in_json_text():
    text = json.dumps(["\U0001f600", "\\ud83d", "\ud83d\U0001f600\ude00"])
    assert json.loads(mended_json(text)) == ["\U0001f600", "\\ud83d", "\ufffd\U0001f600\ufffd"]
