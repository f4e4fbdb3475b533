"""Calls that a model can make once openai-agents or Anthropic's SDK has made a schema strict."""

import pytest
from agents.strict_schema import ensure_strict_json_schema
from anthropic import transform_schema
from jsonschema import Draft202012Validator

from callboard import Card

CATALOG = {"tools": {"tools": [{"name": "echo"}]}}
# What a model that must give every argument gives for one that it has no use for.
DEFAULTS = {
    "compact": False,
    "mode": "followup",
    "new_thread": False,
    "question": False,
    "wait": 0,
    "ack_only": False,
    "offset": 0,
}


@pytest.fixture
def board(make_board):
    board = make_board(CATALOG)
    board.bind("echo", lambda session, step, args: args)
    return board


@pytest.fixture
def session(board):
    return board.join("a", role="dba", skills=["sql"], groups=["core"])


@pytest.fixture(params=[ensure_strict_json_schema, transform_schema], ids=["openai", "anthropic"])
def call(request, session):
    tools = {tool.name: tool for tool in session.toolset()}

    def call(name, **arguments):
        schema = request.param(tools[name].input_schema)
        arguments = {key: DEFAULTS.get(key) for key in schema.get("required", ())} | arguments
        Draft202012Validator(schema).validate(arguments)
        result = tools[name](**arguments)
        assert result["ok"], result
        return result

    return call


def test_a_change_of_title_keeps_the_rest_of_the_card(call, session):
    call("peer_card", title="new")
    assert session.card == Card(title="new", role="dba", skills=("sql",), groups=("core",))


def test_actions_get_shared_and_own_arguments_of_any_shape(call):
    refs = [
        "echo",
        {"ref": "echo", "args": '{"own": [{"deep": 2}]}'},
        {"ref": "echo", "args": None},
    ]
    results = call("exec_actions", refs=refs, args='{"all": 1}')["results"]
    assert results == [{"all": 1}, {"all": 1, "own": [{"deep": 2}]}, {"all": 1}]
    assert call("exec_actions", refs=["echo"])["results"] == [{}]


def test_mail_is_sent_read_relayed_and_acknowledged(call, board):
    board.join("b", groups=["core"]).send("#core", "news")
    assert call("peer_send", to="b", message="hi")["turns"] == 1
    page = call("peer_inbox")
    assert call("peer_send", relay=page["messages"][0]["id"])["turns"] == 0
    assert call("peer_inbox", ack=page["cursor"], ack_only=True)["acked"] == 1


def test_peers_and_actions_are_listed(call):
    assert call("peer_list")["you"]["alias"] == "a"
    assert call("get_fragments")["tools"][0]["name"] == "echo"


def test_arguments_may_still_be_objects(session):
    result = session.toolset()[5](refs=[{"ref": "echo", "args": {"own": 2}}], args={"all": 1})
    assert result["results"] == [{"all": 1, "own": 2}]
