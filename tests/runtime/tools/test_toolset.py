"""The definitions, and how they are bound to a session."""

import asyncio
import inspect
import json
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from callboard import AsyncRuntime, SessionClosed
from callboard.tools import definitions
from callboard.tools.mcp_listing import listing

PEER_TOOLS = ["peer_send", "peer_inbox", "peer_list", "peer_card"]
CATALOG = {"tools": {"tools": [{"name": "look"}]}}


def test_all_six_definitions_stay_under_5000_characters_as_mcp_lists_them():
    listed = listing(True)
    assert len(listed) == 6
    assert len(json.dumps({"tools": listed})) < 5000
    for tool in listed:
        Draft202012Validator.check_schema(tool["inputSchema"])


def test_the_mcp_listing_imports_neither_the_sdk_nor_the_runtime():
    code = "import sys, callboard.tools.mcp_listing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mcp", "pydantic", "jsonschema", "callboard.core.engine"} & set(loaded)


def test_the_catalog_tools_are_offered_only_with_a_catalog(make_board):
    assert [tool.name for tool in make_board().join("a").toolset()] == PEER_TOOLS
    names = [tool.name for tool in make_board(CATALOG).join("a").toolset()]
    assert names == [*PEER_TOOLS, "get_fragments", "exec_actions"]


def test_a_framework_that_edits_a_schema_edits_only_its_copy():
    definitions(False)[0].input_schema["properties"].clear()
    assert "to" in definitions(False)[0].input_schema["properties"]


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("peer_send", {}, "give both to and message"),
        ("peer_send", {"to": "b", "message": ""}, "give both to and message"),
        ("peer_send", {"to": "b", "message": " \n\t\u00a0"}, "the message is blank"),
        ("peer_inbox", {"ack_only": True}, "needs a page's cursor"),
        ("exec_actions", {"refs": ["look"], "args": "{n: 1}"}, "args must be the JSON text"),
        ("exec_actions", {"refs": [{"ref": "look", "args": "["}]}, "refs[0].args must be"),
        ("peer_send", {"to": ["b"], "message": "x"}, "to must be text"),
        ("peer_send", {"to": "b", "message": "\ud800"}, "message has a lone surrogate"),
        ("peer_send", {"to": "b", "message": "x", "mode": "now"}, "one of steer, followup"),
        ("peer_send", {"to": "b", "message": "x", "new_thread": "yes"}, "true or false"),
        ("peer_send", {"to": "b", "message": "x", "sender": "operator"}, "and not 'sender'"),
        ("peer_send", {"to": "b", "relay": "m1"}, "leave out to"),
        ("peer_inbox", {"wait": -1}, "a number, 0 or more"),
        ("peer_inbox", {"wait": True}, "a number"),
        ("peer_inbox", {"wait": float("nan")}, "finite"),
        ("peer_inbox", {"ack": "m3"}, "not a message id"),
        ("peer_list", {"self": 1, "\ud800": 2}, "takes find, offset"),
        ("peer_list", {"offset": "x" * 2_000_000}, "a whole number"),
        ("peer_card", {"alias": "b"}, "and not 'alias'"),
        ("peer_card", {"title": "new", "skills": ["a", 1]}, "skills[1] must be text"),
        ("peer_card", {"title": "new", "groups": ["a b"]}, "not a group name"),
        ("exec_actions", {"refs": None}, "refs is required"),
        ("exec_actions", {"refs": [3]}, "refs[0] must be text or an object"),
    ],
)
def test_a_mistake_is_a_result_and_changes_nothing(make_board, tool, arguments, words):
    board, events = make_board(CATALOG), []
    board.join("b")
    tools = {each.name: each for each in board.join("a").toolset()}
    board.subscribe(events.append)
    result = tools[tool](**arguments)
    board.settle()
    assert (result["ok"], result["reason"], events) == (False, "bad_arguments", [])
    assert words in result["error"]
    assert len(result["error"].encode()) < 400


def test_null_stands_for_an_argument_left_out(make_board):
    board = make_board(CATALOG)
    board.bind("look", lambda session, step, args: None)
    needed = {"to": "operator", "message": "hi", "refs": ["look"]}
    for tool in board.join("a").toolset():
        assert tool(**{name: needed.get(name) for name in tool.input_schema["properties"]})["ok"]


def test_a_closed_session_raises_since_no_model_can_mend_that(make_board, agent):
    a = agent(make_board(), "a")
    a.session.close()
    for tool in (a.peer_inbox, a.peer_list, a.peer_card):
        with pytest.raises(SessionClosed):
            tool()


def test_an_async_session_has_async_tools_and_a_wait_wakes_on_mail():
    async def main():
        async with AsyncRuntime() as board:
            send = (await (await board.join("a")).toolset())[0]
            inbox = (await (await board.join("b")).toolset())[1]
            assert inspect.iscoroutinefunction(inbox.function)
            page, _ = await asyncio.gather(inbox(wait=50), send(to="b", message="hi"))
            return page["messages"][0]["body"]

    assert asyncio.run(main()) == "hi"


def test_a_plain_handler_of_an_async_runtime_has_blocking_tools():
    async def main():
        async with AsyncRuntime() as board:
            await board.join("a", on_message=lambda s, m: s.toolset()[2]()["you"]["alias"])
            return (await board.operator.ask("a", "who?")).body

    assert asyncio.run(main()) == "a"
