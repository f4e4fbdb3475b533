"""What a model is given for one message, and what a typed answer gives its reader."""

import base64
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import RunContextWrapper
from billed_agents import FRAMEWORKS, LangChain, OpenAiAgents, PydanticAi
from hosting import PATIENCE
from langchain.tools import ToolRuntime
from model_api import Call
from pydantic import BaseModel
from pydantic_ai import RunContext

from callboard import BadArgument, JobFailed, Views

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(100_000)).decode()


def from_deps(run: RunContext[str]) -> str:
    """Say who is asking."""
    return run.deps


def from_context(run: RunContextWrapper[str]) -> str:
    """Say who is asking."""
    return run.context


def from_runtime(runtime: ToolRuntime[str]) -> str:
    """Say who is asking."""
    return runtime.context


@pytest.mark.parametrize(
    ("framework", "option", "tool"),
    [
        (PydanticAi, "deps", from_deps),
        (OpenAiAgents, "context", from_context),
        (LangChain, "context", from_runtime),
    ],
)
@pytest.mark.parametrize("is_async", [False, True])
def test_each_message_has_its_own_options(board, scripted, framework, option, tool, is_async):
    def plain(message):
        return {option: message.account}

    async def awaited(message):
        return plain(message)

    provider = scripted(*[Call(tool.__name__), "done"] * 2)
    options = {"prepare": awaited if is_async else plain, option: "nobody"}
    board.join("a", on_message=framework(provider).service([tool], **options))
    for account in ("acme", "globex"):
        board.operator.start("a", "who?", account=account).result(PATIENCE)
    assert [each["messages"][-1]["content"] for each in provider.requests[1::2]] == [
        "acme",
        "globex",
    ]


@each_framework
def test_an_image_reaches_the_model_as_an_image_and_nothing_else_does(board, scripted, framework):
    agents = framework(provider := scripted("a dent", "yes"))

    def prepare(message):
        return {"prompt": ["What is this?", agents.image(message.data["photo"])]}

    board.join("a", on_message=agents.service(prepare=prepare))
    for _ in range(2):
        data = {"photo": PNG, "card": "private"}
        board.operator.start("a", "private", data=data, conversation="jo").result(PATIENCE)
    _, remembered, _, new = provider.requests[1]["messages"]
    for text, image in (remembered["content"], new["content"]):
        assert text == {"type": "text", "text": "What is this?"}
        assert (image["type"], image["image_url"]["url"]) == (
            "image_url",
            f"data:image/png;base64,{PNG}",
        )
    assert "private" not in json.dumps(provider.requests)


@each_framework
def test_by_default_encoded_files_are_left_out_of_the_prompt(board, scripted, framework):
    provider, words = scripted("seen"), "one\ntwo\n" * 1000
    board.join("a", on_message=framework(provider).service())
    in_lines = base64.encodebytes(bytes(9000)).decode()
    data = {"photo": PNG, "more": [f"data:image/png;base64,{PNG[:9000]}", in_lines], "words": words}
    board.operator.start("a", "look", data=data).result(PATIENCE)
    shown = json.loads(provider.requests[0]["messages"][-1]["content"])["messages"][0]["data"]
    assert shown.pop("words") == words
    assert json.dumps(shown).count("characters of encoded data") == 3
    assert len(json.dumps(shown)) < 300


@pytest.mark.parametrize(
    ("prepared", "words"),
    [
        ("text", "must be a dict"),
        ({"prompt": 7}, "prompt must be text"),
        ({"dpes": 1}, "dpes is not"),
    ],
)
def test_what_prepare_gives_is_checked_before_any_call(board, scripted, prepared, words):
    provider = scripted()
    board.join("a", on_message=PydanticAi(provider).service(prepare=lambda _: prepared))
    with pytest.raises(JobFailed, match=words):
        board.operator.start("a", "go").result(PATIENCE)
    assert provider.requests == []


@pytest.mark.parametrize("option", [{"prepare": {}}, {"keep_turns": -1}, {"stream": "yes"}])
def test_a_bad_option_is_refused_at_once(scripted, option):
    with pytest.raises(BadArgument, match=f"{next(iter(option))} must be"):
        PydanticAi(scripted()).service(**option)


class Report(BaseModel):
    text: str


def test_an_output_with_no_room_to_be_data_too_is_still_the_answer(make_board, scripted):
    board, text = make_board({"limits": {"body_bytes": 1000}}), "long " * 150
    provider = scripted(json.dumps({"text": text}))
    board.join("a", on_message=PydanticAi(provider).service(output=Report))
    answer = board.operator.start("a", "go").result(PATIENCE)
    assert (json.loads(answer.body), answer.data) == ({"text": text}, None)


def test_a_model_reads_a_peers_structured_answer_once(board, scripted):
    ask = Call("peer_send", to="b", message="report", question=True)
    provider = scripted(ask, "asked", "done")
    board.join("a", on_message=PydanticAi(provider).service())
    board.join("b", on_message=PydanticAi(scripted('{"text": "plums"}')).service(output=Report))
    assert board.operator.start("a", "go").result(PATIENCE).body == "done"
    assert json.dumps(provider.requests[-1]).count("plums") == 1


@each_framework
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("account", [None, "acme"])
def test_a_move_in_prepare_gives_only_that_turn_the_views_tools(
    board, scripted, framework, is_async, account
):
    views = Views(start="orders")

    @views.tool(view="orders")
    def track() -> None:
        """Find an order."""

    @views.tool(view="refunds")
    def repay() -> None:
        """Pay it back."""

    def plain(message):
        if message.body == "refund":
            session.navigate("/refunds")

    async def awaited(message):
        plain(message)

    board.mount(views)
    provider = scripted("done", "done")
    handler = framework(provider).service([], prepare=awaited if is_async else plain)
    session = board.join("a", on_message=handler)
    for body in ("refund", "other"):
        board.operator.start("a", body, account=account).result(PATIENCE)
    offered = [{each["function"]["name"] for each in r["tools"]} for r in provider.requests]
    assert [names & {"track", "repay"} for names in offered] == [{"repay"}, {"track"}]


@each_framework
def test_what_a_tool_gives_to_a_pool_stays_in_its_account(board, scripted, framework):
    def work():
        session.navigate("/orders/7")
        session.charge(cost=100)
        session.emit("looking")

    def look() -> str:
        """Find an order."""
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()
        return "found"

    handler = framework(scripted(Call("look"), "done")).service([look])
    session = board.join("a", on_message=handler)
    job = board.operator.start("a", "go", account="acme")
    assert job.result(PATIENCE).body == "done"
    assert session.scope().path == "/"
    assert board.usage().accounts["acme"].cost >= 100
    assert "looking" in "".join(update.text for update in job.stream())
