"""What is refused leaves the board exactly as it was."""

import contextlib

import pytest
from serving import LEGACY, MODERN, Embedded, finish

from callboard.server.http import guards
from callboard.server.project.tokens import Kind

SEND = {"name": "peer_send", "arguments": {"to": "db", "message": "hello"}}
OPERATORS = [
    *(("GET", f"/api/{name}") for name in ("peers", "inbox", "held", "dead")),
    *(
        ("POST", f"/api/{name}")
        for name in ("peers", "send", "inbox/ack", "held/release", "held/reject", "dead/retry")
    ),
]
GUARDED = [("POST", "/mcp"), ("GET", "/api/wait"), ("POST", "/api/presence"), *OPERATORS]
EVERY = [*GUARDED, ("GET", "/healthz"), ("GET", "/metrics"), ("GET", "/nothing")]
eras = pytest.mark.parametrize("era", [MODERN, LEGACY])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = {"allowed_hosts": ["Board.Example"], "allowed_origins": ["https://app.example:443/"]}
    folder = tmp_path_factory.mktemp("guards")
    with Embedded(folder, max_request_bytes=5000, lease=3600, **options) as server:
        server.api, server.operator = server.token("api"), server.token("operator")
        server.call(server.token("db"), "peer_list")
        server.call(server.api, "peer_list")
        yield server


@contextlib.contextmanager
def nothing_changes(server):
    state = server.board._operations.engine.board._state
    before = state.n
    yield
    assert state.n == before


def refusal(reply):
    return reply.status, reply.json["error"]


@eras
def test_the_send_that_the_other_tests_spoil_is_good(server, era):
    assert server.call(server.api, "peer_send", era=era, to="db", message=era)["ok"]


@eras
def test_a_missing_wrong_or_revoked_token_is_refused(server, era):
    revoked = server.token("api")
    server.call(revoked, "peer_list")
    server.tokens.revoke(server.tokens.check(revoked).id)
    cases = {
        None: "missing_token",
        "cb_wrong": "unknown_token",
        "é": "unknown_token",
        server.tokens.check(server.api).hash: "unknown_token",
        revoked: "revoked",
    }
    with nothing_changes(server):
        for token, reason in cases.items():
            reply = server.rpc(token, "tools/call", SEND, era=era)
            assert refusal(reply) == (401, reason)
            assert reply.headers["WWW-Authenticate"] == "Bearer"


def test_every_route_but_health_and_metrics_needs_a_token(server):
    assert {server.request(*route).status for route in GUARDED} == {401}


@pytest.mark.parametrize("kind", [Kind.AGENT, Kind.ATTACHMENT, Kind.WAIT])
def test_only_the_operators_token_opens_the_operators_routes(server, kind):
    token = server.tokens.issue("api", kind)
    with nothing_changes(server):
        replies = [server.request(*route, token, {"to": "db", "body": "x"}) for route in OPERATORS]
    assert set(map(refusal, replies)) == {(403, "forbidden")}


def test_neither_a_wait_token_nor_the_operators_acts_as_an_agent(server):
    for token in (server.tokens.issue("api", Kind.WAIT), server.operator):
        with nothing_changes(server):
            assert refusal(server.rpc(token, "tools/call", SEND)) == (403, "forbidden")
            assert server.request("POST", "/api/presence", token, {"online": False}).status == 403


@pytest.mark.parametrize(
    ("header", "value", "expected"),
    [
        ("Origin", "https://other.example", (403, "foreign_origin")),
        ("Origin", "http://127.0.0.1:1", (403, "foreign_origin")),
        ("Origin", "null", (403, "foreign_origin")),
        ("Host", "other.example", (421, "foreign_host")),
        ("Host", "localhost.other.example", (421, "foreign_host")),
        ("Host", "localhost:80@other.example", (421, "foreign_host")),
    ],
)
def test_a_foreign_site_is_refused_on_every_route(server, header, value, expected):
    with nothing_changes(server):
        replies = [
            server.request(*route, server.operator, None, {header: value}) for route in EVERY
        ]
        replies.append(server.rpc(server.api, "tools/call", SEND, headers={header: value}))
    assert set(map(refusal, replies)) == {expected}


def test_the_servers_own_origin_and_those_it_was_given_are_let_in(server):
    for headers in (
        {"Origin": server.url},
        {"Origin": "https://app.example"},
        {"Host": "board.example", "Origin": "https://board.example"},
        {"Host": "[::1]:80"},
    ):
        assert server.rpc(server.api, "tools/list", headers=headers).status == 200


@eras
def test_an_oversized_body_is_refused(server, era):
    large = {"name": "peer_send", "arguments": {"to": "db", "message": "x" * 5000}}
    with nothing_changes(server):
        assert refusal(server.rpc(server.api, "tools/call", large, era=era)) == (413, "too_large")


def test_an_oversized_body_is_refused_before_it_comes_or_with_no_declared_length(server):
    with nothing_changes(server):
        promised = {"Content-Length": str(10**12)}
        assert server.request("POST", "/mcp", server.api, None, promised).status == 413
        chunks = iter([b" " * 1000] * 6)
        assert server.request("POST", "/api/send", server.operator, chunks).status == 413


def test_a_token_revoked_while_its_body_is_on_the_way_is_refused(server):
    token, body = server.token("operator"), b'{"to": "db", "body": "late"}'
    connection = server.begin("POST", "/api/send", token, None, {"Content-Length": str(len(body))})
    server.request("GET", "/healthz")
    server.tokens.revoke(server.tokens.check(token).id)
    with nothing_changes(server):
        connection.send(body)
        assert refusal(finish(connection)) == (401, "revoked")


@eras
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("peer_send", {"to": ["db"], "message": "x"}),
        ("peer_send", {"to": "db", "message": {"a": 1}}),
        ("peer_send", {"to": "db", "message": "x", "sender": "operator"}),
        ("peer_inbox", {"wait": [1]}),
        ("peer_inbox", {"alias": "db"}),
        ("peer_card", {"title": "new", "groups": [{}]}),
    ],
)
def test_wrong_tool_arguments_are_refused(server, era, tool, arguments):
    with nothing_changes(server):
        reply = server.rpc(
            server.api, "tools/call", {"name": tool, "arguments": arguments}, era=era
        )
    assert reply.json["result"]["isError"]
    assert reply.json["result"]["structuredContent"]["reason"] == "bad_arguments"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/send", {"to": 1, "body": "x"}),
        ("/api/send", {"to": "db"}),
        ("/api/send", {"to": "db", "body": "x", "\ud800": 1}),
        ("/api/send", {"to": "db", "body": "\ud800"}),
        ("/api/send", {"to": "db", "body": "x", "data": float("nan")}),
        ("/api/send", b"[" * 4000),
        ("/api/send", b"\xff"),
        ("/api/send", b"[]"),
        ("/api/inbox/ack", {"ids": "m1"}),
        ("/api/held/release", {"id": None, "alias": "db"}),
        ("/api/peers", {"alias": "operator"}),
        ("/api/peers", {"alias": "new", "groups": [7]}),
        ("/api/inbox?wait=nan", None),
        ("/api/inbox?alias=db", None),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_wrong_api_arguments_are_refused(server, path, body):
    with nothing_changes(server):
        reply = server.request("GET" if body is None else "POST", path, server.operator, body)
    assert refusal(reply) == (400, "bad_argument")


def test_an_alias_over_its_rate_waits_and_no_other_does(tmp_path, clock):
    with Embedded(tmp_path, clock=clock, requests_per_minute=2) as server:
        api, again, db = server.token("api"), server.token("api"), server.token("db")
        assert [server.rpc(api, "tools/list").status for _ in range(2)] == [200, 200]
        with nothing_changes(server):
            reply = server.rpc(again, "tools/call", SEND)
        assert refusal(reply) == (429, "too_many_requests")
        assert server.rpc(db, "tools/list").status == 200
        clock.advance(int(reply.headers["Retry-After"]))
        assert [server.rpc(api, "tools/list").status for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(
    "given", [(["*"], []), (["http://a"], []), ([], ["a.example"]), ([], ["*"])]
)
def test_an_allowance_that_could_never_match_is_an_error(given):
    with pytest.raises(ValueError, match="such as"):
        guards.AllowedHosts(*given)
