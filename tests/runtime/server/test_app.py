import asyncio
import json

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from serving import LEGACY, MODERN, Embedded, callboard, eventually, finish
from starlette.applications import Starlette
from starlette.routing import Mount

from callboard import BadArgument, Runtime
from callboard.mcp import create_app
from callboard.server.project.tokens import Kind

POLL = {"name": "peer_inbox", "arguments": {"wait": 50}}
CATALOG = {"tools": {"tools": [{"name": "pay"}]}}
eras = pytest.mark.parametrize("era", [MODERN, LEGACY])


@pytest.fixture
def server(tmp_path, clock):
    with Embedded(tmp_path, {"groups": {"core": {"members": ["db"]}}}, clock=clock) as server:
        yield server


def tool_names(server, token):
    return [tool["name"] for tool in server.rpc(token, "tools/list").json["result"]["tools"]]


def result_of(connection):
    return finish(connection).json["result"]["structuredContent"]


@pytest.mark.parametrize(("mode", "era"), [("auto", MODERN), ("legacy", LEGACY)])
def test_the_sdks_client_lists_and_calls_tools_in_either_era(server, mode, era):
    headers = {"Authorization": f"Bearer {server.token('api')}"}
    db = server.run(server.board.join("db"))

    async def talk():
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False) as http,
            Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode) as mcp,
        ):
            assert mcp.protocol_version == era
            sent = await mcp.call_tool("peer_send", {"to": "db", "message": "héllo"})
            return (await mcp.list_tools()).tools, sent

    tools, sent = asyncio.run(talk())
    assert [tool.meta for tool in tools] == [{"anthropic/alwaysLoad": True}] * 4
    assert not sent.is_error
    assert json.loads(sent.content[0].text) == sent.structured_content
    assert [(m.sender, m.body) for m in server.run(db.inbox())] == [("api", "héllo")]


@pytest.mark.parametrize(("first", "then", "count"), [({}, CATALOG, 4), (CATALOG, {}, 6)])
def test_the_tool_list_outlasts_a_change_of_config(tmp_path, first, then, count):
    with Embedded(tmp_path, first) as server:
        token = server.token("api")
        server.run(server.board.configure(then))
        assert len(tool_names(server, token)) == count
        reply = server.rpc(token, "tools/call", {"name": "get_fragments"}).json
        assert ("result" in reply) == (count == 6)


def test_an_agent_is_addressable_in_its_groups_before_its_first_call(server):
    api = server.token("api")
    server.token("web", "team", "core")
    sent = server.call(api, "peer_send", to="#team", message="welcome")
    assert sent["recipients"]["web"]["status"] == "queued"
    assert server.peers()["web"].card.groups == ("team",)


def test_a_tokens_group_is_not_put_back_after_the_agent_leaves_it(server):
    api = server.token("api", "team")
    server.call(api, "peer_card", groups=[])
    server.request("POST", "/api/presence", api, {"online": False})
    server.token("other")
    server.call(api, "peer_list")
    assert server.peers()["api"].card.groups == ()


def test_an_agent_follows_and_has_120_turns_an_hour_unless_the_config_says(server):
    api, db = server.token("api"), server.token("db")
    server.run(server.board.configure({"sessions": {"db": {"budget": {"turns": 7}}}}))
    budgets = [server.call(token, "peer_list")["you"]["budget_left"] for token in (api, db)]
    assert budgets == [{"turns": 120, "per_seconds": 3600}, {"turns": 7}]
    server.call(api, "peer_send", to="db", message="question")
    server.call(db, "peer_inbox")
    server.call(db, "peer_send", to="api", message="answer")
    assert server.call(api, "peer_inbox")["messages"][0]["hops"] == 1


@eras
def test_a_silent_agent_goes_offline_with_its_mail_but_a_polling_one_stays(server, clock, era):
    silent, polling, renewing = (server.token(alias) for alias in ("silent", "polling", "renewing"))
    server.call(silent, "peer_card", title="kept")
    server.call(renewing, "peer_send", to="silent", message="kept")
    server.call(polling, "peer_list")
    clock.advance(100)
    server.request("POST", "/api/presence", renewing)
    poll = server.begin_rpc(polling, "tools/call", POLL, era=era)
    server.await_polls(1)
    clock.advance(21)
    eventually(lambda: not server.peers()["silent"].online)
    peers = server.peers()
    assert (peers["silent"].card.title, peers["silent"].waiting) == ("kept", 1)
    assert peers["polling"].online
    assert peers["renewing"].online
    server.call(silent, "peer_send", to="polling", message="back")
    assert result_of(poll)["messages"][0]["body"] == "back"
    assert server.peers()["silent"].online


def test_a_poll_that_outlasts_the_lease_keeps_its_agent_online(tmp_path, clock):
    with Embedded(tmp_path, clock=clock, lease=5) as server:
        poll = server.begin("GET", "/api/wait", server.token("api"))
        server.await_polls(1)
        # Unlike a tool call, this starts the lease before it answers.
        server.request("POST", "/api/presence", server.token("silent"), {})
        clock.advance(30)
        eventually(lambda: not server.peers()["silent"].online)
        assert server.peers()["api"].online
        clock.advance(20)
        nothing = {"count": 0, "ids": [], "senders": [], "unacknowledged": []}
        assert finish(poll).json == {"alias": "api", **nothing}


@eras
def test_a_poll_whose_client_hung_up_marks_nothing_as_read(server, era):
    api, db = server.token("api"), server.token("db")
    poll = server.begin_rpc(db, "tools/call", POLL, era=era)
    server.await_polls(1)
    poll.close()
    server.await_polls(0)
    server.call(api, "peer_send", to="db", message="unread")
    assert server.request("GET", "/api/wait?wait=0", db).json["count"] == 1


@eras
def test_a_locked_out_poll_is_told_why_and_gets_no_mail(server, era):
    api, first = server.token("api"), server.tokens.issue("db", Kind.ATTACHMENT)
    poll = server.begin_rpc(first, "tools/call", POLL, era=era)
    server.await_polls(1)
    server.tokens.issue("db", Kind.ATTACHMENT)
    server.call(api, "peer_send", to="db", message="for the second")
    result = result_of(poll)
    assert (result["ok"], result["reason"]) == (False, "replaced")
    assert "for the second" not in str(result)


def test_wait_ends_only_for_waking_mail_that_is_unread_and_consumes_nothing(server):
    api, db = server.token("api"), server.token("db")
    waiter = server.tokens.issue("db", Kind.WAIT)
    read = server.call(api, "peer_send", to="db", message="read already")
    server.call(db, "peer_inbox")
    server.call(api, "peer_send", to="db", message="a note", mode="context")
    poll = server.begin("GET", "/api/wait", waiter)
    server.await_polls(1)
    sent = server.call(api, "peer_send", to="db", message="new")
    expected = {"alias": "db", "count": 1, "ids": [sent["id"]], "senders": ["api"]}
    expected["unacknowledged"] = [read["id"]]
    assert finish(poll).json == expected
    assert server.request("GET", "/api/wait", waiter).json == expected
    assert server.peers()["db"].waiting == 3


def test_waiting_for_a_mistyped_alias_creates_no_session(server):
    reply = server.request("GET", "/api/wait", server.tokens.issue("dbb", Kind.WAIT))
    assert (reply.status, server.peers()) == (404, {})


def test_presence_adds_groups_refuses_forbidden_ones_and_goes_offline(server):
    api = server.token("api", "team")

    def presence(**fields):
        return server.request("POST", "/api/presence", api, fields).json

    assert presence(groups=["#Web"]) == {
        "alias": "api",
        "online": True,
        "groups": ["team", "web"],
        "lease_seconds": 120,
    }
    assert presence(groups=["fine", "core"])["error"] == "group_not_allowed"
    assert presence(online=False)["groups"] == ["team", "web"]
    assert not server.peers()["api"].online


def test_a_token_never_takes_over_an_embedded_session(server):
    lead = server.run(server.board.join("lead"))
    token = server.token("lead", "team")
    replies = [
        server.rpc(token, "tools/call", {"name": "peer_inbox"}),
        server.request("GET", "/api/wait", token),
        server.request("POST", "/api/presence", token, {"groups": ["team"]}),
    ]
    assert {(reply.status, reply.json["error"]) for reply in replies} == {(409, "alias_taken")}
    server.request("POST", "/api/presence", token, {"online": False})
    assert server.run(lead.send("operator", "still mine")).ok
    assert lead.card.groups == ()


def test_mounted_with_no_lifespan_it_shares_a_board_with_handlers_and_commands(tmp_path):
    def wrap(app):
        return Starlette(routes=[Mount("/board", app)])

    with Embedded(tmp_path, wrap=wrap, prefix="/board") as server:
        server.run(server.board.join("shout", on_message=lambda _, message: message.body.upper()))
        api = server.token("api")
        server.call(api, "peer_send", era=LEGACY, to="shout", message="hello")
        assert server.call(api, "peer_inbox", wait=30)["messages"][0]["body"] == "HELLO"
        assert "shout" in callboard(tmp_path, "peers").stdout


def test_health_fails_once_the_board_has_stopped(server):
    assert server.request("GET", "/healthz").json == {"ok": True}
    server.run(server.board.close())
    assert server.request("GET", "/healthz").status == 503


def test_a_damaged_token_store_lets_nobody_in_until_it_is_replaced(server):
    token = server.token("api")
    server.home.tokens.write_text("[")
    assert server.rpc(token, "tools/list").json["error"] == "tokens_unreadable"
    server.home.tokens.unlink()
    assert server.rpc(token, "tools/list").status == 401
    assert server.rpc(server.token("api"), "tools/list").status == 200


def test_metrics_count_the_traffic_and_name_no_session(server):
    api = server.token("secret-name")
    server.token("db")
    for to in ("db", "nobody"):
        server.call(api, "peer_send", to=to, message="x")
    server.rpc(None, "tools/list")
    expected = {
        "turns_total": 1,
        "sessions": 2,
        "sessions_online": 1,
        "mail_waiting": 1,
        'refusals_total{reason="unknown_recipient"}': 1,
        'tool_calls_total{result="ok",tool="peer_send"}': 1,
        'requests_refused_total{reason="missing_token"}': 1,
    }
    assert {name: server.metric(f"callboard_{name}") for name in expected} == expected
    assert "secret-name" not in server.request("GET", "/metrics").text


def test_a_blocking_runtime_cannot_be_served():
    with Runtime() as board, pytest.raises(BadArgument, match="AsyncRuntime"):
        create_app(board)
