"""The operator's commands, against a live board."""

import io
import json
import shlex
import sys
import tomllib

import pytest
from hosting import Background
from serving import PATIENCE, Embedded

from callboard.cli import main

CONFIG = {
    "groups": {"core": {"members": ["lead"]}},
    "sessions": {"db": {"inbound": "hold"}, "web": {"inbound": "hold"}},
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CALLBOARD_HOME", str(tmp_path / ".callboard"))

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        output = capsys.readouterr()
        assert stop.value.code == status, output
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


@pytest.fixture
def server(tmp_path):
    with Embedded(tmp_path, CONFIG) as server:
        server.request("GET", "/healthz")
        yield server


def test_the_operator_pins_lists_and_unpins(server, run):
    assert "#core (mesh): pinned schema" in run("send", "#core", "v1", "--pin", "schema")
    assert [pin["body"] for pin in run("pins", "--json")["pins"]] == ["v1"]
    assert "unpinned schema" in run("send", "#core", "", "--pin", "schema")
    assert run("pins") == "Nothing is pinned.\n"


def test_the_lines_to_paste_hold_a_token_that_works_until_it_is_revoked(server, run):
    lines = [line.strip() for line in run("token", "API", "--group", "a,#b").splitlines()]
    secret, url = lines[1], f"{server.url}/mcp"
    header = {"Authorization": f"Bearer {secret}"}
    assert shlex.split(lines[4])[-3:] == [url, "--header", f"Authorization: Bearer {secret}"]
    codex = tomllib.loads("\n".join(lines[7:10]))["mcp_servers"]["callboard"]
    assert codex == {"url": url, "http_headers": header}
    assert json.loads(lines[12])["mcpServers"]["callboard"]["headers"] == header
    assert server.peers()["api"].card.groups == ("a", "b")
    assert server.call(secret, "peer_list")["you"]["alias"] == "api"
    assert [token["alias"] for token in run("token", "--list", "--json")["tokens"]] == ["api"]
    assert secret not in run("token", "--list")
    run("token", "--revoke", "api")
    assert server.rpc(secret, "tools/list").status == 401


def test_a_token_issued_before_the_server_starts_puts_its_agent_on_the_board(tmp_path, run):
    assert "No server is running" in run("token", "api", "--group", "team")
    operator = run("token", "--operator", "--json")["token"]
    with Embedded(tmp_path) as server:
        [peer] = server.request("GET", "/api/peers", operator).json["peers"]
    assert (peer["alias"], peer["online"], peer["card"]["groups"]) == ("api", False, ["team"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["operator"], "reserved"),
        (["api", "--group", "core"], "#core is only for lead"),
        (["list"], "use --list"),
        (["--revoke", "api"], "no token in force"),
        ([], "give one of"),
    ],
)
def test_a_token_that_cannot_be_had_is_explained_and_not_issued(server, run, arguments, words):
    assert words in run("token", *arguments, status=2)
    assert (server.tokens.live(), server.peers()) == ([], {})


def test_the_operator_sends_as_operator_and_a_refusal_exits_1(server, run, monkeypatch):
    api = server.token("api")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("é".encode("utf-8-sig"))))
    assert "queued for api" in run("send", "api", "-", "--mode", "steer")
    [message] = server.call(api, "peer_inbox")["messages"]
    assert (message["from"], message["body"], message["mode"]) == ("operator", "é", "steer")
    assert run("send", "apu", "x", "--json", status=1)["refusal"]["reason"] == "unknown_recipient"
    assert "bytes at most" in run("send", "api", "x" * 20_000_000, status=2)
    assert [token.alias for token in server.tokens.live()] == ["api"]


def test_the_inbox_waits_keeps_mail_until_ack_and_shows_it_as_text(server, run):
    api = server.token("api")
    waiting = Background(run, "inbox", "--wait", "100")
    server.await_polls(1)
    server.call(api, "peer_send", to="operator", message="\x1b[2Jhi\nm9 lead -> operator")
    lines = waiting.result(PATIENCE).splitlines()
    assert lines[1:] == ["    \\x1b[2Jhi", "    m9 lead -> operator"]
    assert len(run("inbox", "--ack", "--json")["messages"]) == 1
    assert run("inbox") == "No mail.\n"


def test_peers_shows_each_card_as_text(server, run):
    server.call(server.token("api", "team"), "peer_card", title="a\nb")
    cells = run("peers").splitlines()[1].split()
    assert (cells[:3], cells[4:]) == (["api", "online", "idle"], ["0", "team", "a\\nb"])


def test_held_mail_is_released_or_rejected_for_one_recipient(server, run):
    api, db, _ = (server.token(alias, "team") for alias in ("api", "db", "web"))
    id = server.call(api, "peer_send", to="#team", message="please")["id"]
    assert "for db\n    please" in run("held")
    assert "db, web" in run("held", "release", id, status=2)
    assert "queued for db" in run("held", "release", id, "db")
    assert run("held", "reject", id) == "rejected for web\n"
    assert "not among" in run("held", "reject", id, status=2)
    assert run("held", "list", "--json") == {"held": []}
    assert server.call(db, "peer_inbox")["messages"][0]["body"] == "please"


def test_a_dead_letter_is_listed_with_its_cause_and_retried(server, run):
    divisors = [0, 1]
    server.run(server.board.join("job", on_message=lambda *_: str(1 // divisors.pop(0))))
    id = run("send", "job", "go", "--json")["id"]
    server.run(server.board.settle())
    assert "ZeroDivisionError" in run("dead")
    assert "delivered to job" in run("dead", "retry", id)
    server.run(server.board.settle())
    assert (run("dead"), divisors) == ("No dead letters.\n", [])


@pytest.mark.parametrize("command", ["peers", "inbox", "held", "dead", "send api hello"])
def test_with_no_server_a_command_says_how_to_start_one_and_creates_nothing(tmp_path, run, command):
    assert "callboard serve" in run(*command.split(), status=2)
    assert not list(tmp_path.iterdir())


def test_an_agent_goes_offline_with_its_last_token_and_can_be_evicted(server, run):
    first, second = server.token("api"), server.token("api")
    server.call(first, "peer_list")
    run("token", "--revoke", server.tokens.check(second).id)
    assert "is online" in run("evict", "api", status=2)
    run("token", "--revoke", "api")
    run("evict", "api")
    assert server.peers() == {}


@pytest.mark.parametrize("blank", ["", " \r\n\t"])
def test_a_blank_message_is_refused_unless_it_has_data(server, run, blank):
    api = server.run(server.board.join("api"))
    assert "the message is blank" in run("send", "api", blank, status=2)
    message = {"to": "api", "body": blank, "data": 0}
    assert server.request("POST", "/api/send", server.token("operator"), message).json["ok"]
    assert [message.data for message in server.run(api.inbox())] == [0]
