"""`callboard mcp`, in front of a server that is already running."""

import asyncio
import signal

import pytest
from attaching import COMMAND, Project
from mcp import Client, StdioServerParameters
from serving import LEGACY, MODERN, PATIENCE, Embedded, eventually

CONFIG = {"groups": {"core": {"members": ["lead"]}}}


@pytest.fixture
def server(tmp_path, clock):
    with Embedded(tmp_path, CONFIG, clock=clock, lease=0.6) as server:
        server.request("GET", "/healthz")  # the app announces itself on its first request
        yield server


@pytest.fixture
def project(server, tmp_path):
    with Project(tmp_path) as project:
        yield project


@pytest.mark.parametrize(("mode", "era"), [("legacy", LEGACY), ("auto", MODERN)])
def test_the_sdks_client_gets_the_servers_own_tools_in_either_era(server, project, mode, era):
    launch = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "mcp", "--alias", "API"], cwd=project.folder
    )

    async def use():
        async with Client(launch, mode=mode) as client:
            assert client.protocol_version == era
            return await client.list_tools(), await client.call_tool("peer_list", {})

    listed, result = asyncio.run(use())
    served = server.rpc(server.token("db"), "tools/list").json["result"]["tools"]
    assert [t.model_dump(by_alias=True, exclude_none=True) for t in listed.tools] == served
    assert result.structured_content["you"]["alias"] == "api"


def test_a_models_mistakes_come_back_and_change_nothing(server, project):
    api, db = project.attach("api"), server.token("db")
    assert api.call("peer_send", to="db", message="x", key=0)["reason"] == "bad_arguments"
    assert api.call("peer_send", to="db", message="x" * 3_000_000)["reason"] == "too_large"
    assert api.call("peer_inbox", wait=float("nan"))["reason"] == "bad_arguments"
    assert "peer_send" in api.answer(api.begin_call("peer_sned"))["error"]["message"]
    assert server.call(db, "peer_inbox")["messages"] == []


def test_a_models_own_key_is_kept_and_supplied_keys_never_match(server, project):
    api, _ = project.attach("api"), server.token("db")
    own = [api.call("peer_send", to="db", message="one", key="k") for _ in range(2)]
    assert (own[1]["id"], own[1]["repeated"]) == (own[0]["id"], True)
    assert all(api.call("peer_send", to="db", message=text, key=None)["ok"] for text in "ab")
    assert server.peers()["db"].waiting == 3


def test_a_proxy_in_the_environment_is_not_used(server, project):
    api = project.attach("api", HTTP_PROXY=server.url, ALL_PROXY=server.url, NO_PROXY="")
    assert api.call("peer_list")["ok"]


def test_an_idle_client_renews_its_lease(server, project, clock):
    project.attach("api")
    # A tool call would start its lease after answering, perhaps once the clock had moved.
    server.request("POST", "/api/presence", server.token("db"), {})
    assert server.peers()["db"].online
    clock.advance(3600)
    eventually(lambda: not server.peers()["db"].online, "the silent agent to go offline")
    eventually(lambda: server.peers()["api"].online, "the attached agent to renew")


@pytest.mark.parametrize("how", ["stdin", "signal"])
def test_it_goes_offline_with_its_client_even_in_mid_poll(server, project, how):
    api = project.attach("api", "--group", "#web,ops")
    api.begin_call("peer_inbox", wait=50)
    server.await_polls(1)
    if how == "stdin":
        assert api.close() == ""
    else:
        api.process.terminate()
        assert api.process.wait(PATIENCE) == -signal.SIGTERM
    peer = server.peers()["api"]
    assert (peer.online, set(peer.card.groups)) == (False, {"web", "ops"})
    assert server.tokens.live() == []


def test_a_cancelled_poll_does_not_mark_later_mail_as_read(server, project):
    api = project.attach("api")
    poll = api.begin_call("peer_inbox", wait=50)
    server.await_polls(1)
    api.write(method="notifications/cancelled", params={"requestId": poll})
    server.await_polls(0)
    server.call(server.token("db"), "peer_send", to="api", message="hello")
    assert project.command("wait", "--alias", "api", "--timeout", "0").returncode == 0


def test_a_second_attachment_locks_out_the_first_and_says_why(server, project):
    first, _ = project.attach("api"), server.token("db")
    poll = first.begin_call("peer_inbox", wait=50)
    server.await_polls(1)
    second = project.attach("api")
    for refused in first.result(poll), first.call("peer_send", to="db", message="stale"):
        assert refused["reason"] == "replaced"
        assert "another client has attached as api" in refused["error"]
    first.close()
    assert server.peers()["api"].online
    assert server.peers()["db"].waiting == 0
    assert second.call("peer_list")["ok"]


def test_a_revoked_attachment_does_not_issue_itself_another_token(server, project):
    api = project.attach("api")
    server.tokens.revoke("api")
    assert [api.call("peer_list")["reason"] for _ in range(2)] == ["revoked"] * 2


def test_a_launch_with_a_mistake_locks_nobody_out(project):
    api = project.attach("api")
    for arguments, cause in [(["api", "--group", "core"], "core"), (["operator"], "reserved")]:
        done = project.command("mcp", "--alias", *arguments, input="")
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr
        assert "Traceback" not in done.stderr
    assert api.call("peer_list")["ok"]
