"""A job's stream over HTTP, and starting a job for a customer."""

import contextlib
import json

import pytest
from hosting import Gate
from serving import Embedded, Served, eventually

from callboard import RetryLater
from callboard.api.runtime import board_operations_of
from callboard.server.project.tokens import Kind
from callboard.server.routes import stream


class Events:
    """An open request for a job's stream, which yields each event's fields."""

    def __init__(self, server, token, job, last_id=None):
        headers = {"Last-Event-ID": last_id} if last_id else {}
        self._connection = server.begin("GET", f"/api/stream?id={job}", token, headers=headers)
        self.response = self._connection.getresponse()

    def __iter__(self):
        return self

    def __next__(self):
        fields = {}
        while line := self.response.readline().decode():
            if line != "\n":
                fields.update([line.rstrip("\n").split(": ", 1)])
            elif "data" in fields:
                return fields | {"data": json.loads(fields["data"])}
        self.close()
        raise StopIteration

    def close(self):
        self.response.close()
        self._connection.close()


def shown(events):
    return [(each["event"], each["data"].get("text")) for each in events]


@pytest.fixture
def server(tmp_path, clock):
    with Embedded(tmp_path, clock=clock) as server:
        server.operator = server.token("operator")
        yield server


def start(server, handler, **fields):
    server.run(server.board.join("support", on_message=handler))
    body = {"to": "support", "body": "go", **fields}
    return server.request("POST", "/api/start", server.operator, body).json["id"]


def saying(first, gate, second="lo"):
    def support(session, message):
        session.emit(first)
        gate(session, message)
        session.emit(second)
        return "Hello"

    return support


def test_a_job_starts_with_an_account_and_a_conversation(server):
    id = start(
        server, lambda _, m: f"{m.account} {m.conversation}", account="A&b", conversation="j"
    )
    job = server.request("GET", f"/api/job?id={id}&wait=30", server.operator).json
    assert (job["answer"]["body"], job["account"], job["conversation"]) == ("A&b j", "A&b", "j")
    for query, count in (("account=A%26b&conversation=j", 1), ("account=A", 0)):
        jobs = server.request("GET", f"/api/jobs?{query}", server.operator).json["jobs"]
        assert len(jobs) == count
    bad = {"to": "support", "body": "go", "account": 5}
    assert server.request("POST", "/api/start", server.operator, bad).status == 400


def test_text_comes_as_it_is_said_stays_text_and_ends_with_the_job(server, gate):
    id = start(server, saying(text := "é\n\nevent: end\r\ndata: {}\n\n", gate))
    events = Events(server, server.operator, id)
    assert events.response.headers["Content-Type"] == "text/event-stream"
    assert next(events)["data"] == {"kind": "text", "alias": "support", "text": text, "data": None}
    gate.open()
    rest, end = events
    assert (rest["data"]["text"], end["event"]) == ("lo", "end")
    assert (end["data"]["state"], end["data"]["answer"]["body"]) == ("done", "Hello")
    with contextlib.closing(Events(server, server.operator, id, end["id"])) as again:
        assert again.response.status == 204


def test_a_client_that_reconnects_after_any_event_gets_just_the_rest(server):
    def support(session, message):
        session.emit("one 🙂")
        session._operations.note_tool("look", {})
        session.emit("two")
        session.ask("operator", "go on?", timeout=None)
        session.emit("three")
        return "ok"

    id = start(server, support)
    eventually(lambda: server.run(server.board.operator.inbox()))
    with contextlib.closing(Events(server, server.operator, id)) as events:
        first = [next(events) for _ in range(4)]
    again = [Events(server, server.operator, id, each["id"]) for each in first]
    server.run(
        server.board.operator.send("support", "yes", reply_to=first[3]["data"]["data"]["id"])
    )
    for count, events in enumerate(again, 1):
        assert shown(events) == [*shown(first[count:]), ("text", "three"), ("end", None)]


def test_text_that_was_taken_back_while_the_client_was_away_is_reset(server, gate, clock):
    def support(session, message):
        session.emit("right" if message.redelivered else "wrong")
        if not message.redelivered:
            gate(session, message)
            raise RetryLater(0)
        return "ok"

    id = start(server, support)
    with contextlib.closing(Events(server, server.operator, id)) as events:
        last_id = next(events)["id"]
    gate.open()
    eventually(lambda: clock.advance(1) or server.run(server.board.jobs("done")))
    events = Events(server, server.operator, id, last_id)
    assert shown(events) == [("reset", ""), ("text", "right"), ("end", None)]


def test_a_quiet_stream_is_kept_alive_and_a_disconnect_frees_its_reader(server, gate, clock):
    events = Events(server, server.operator, start(server, gate))
    readers = board_operations_of(server.board).live.feeds.readers
    for _ in range(2):
        assert events.response.readline() + events.response.readline() == b": keep-alive\n\n"
        eventually(lambda: readers)
        clock.advance(stream.KEEP_ALIVE_SECONDS)
    events.close()
    server.await_polls(0)
    assert not readers


def test_only_the_operator_reads_a_stream_or_chooses_an_account(server, gate):
    path, agent = f"/api/stream?id={start(server, gate)}", server.token("api")
    for token, status in ((None, 401), (agent, 403), (server.tokens.issue("api", Kind.WAIT), 403)):
        assert server.request("GET", path, token).status == status
        body = {"to": "support", "body": "go", "account": "acme"}
        assert server.request("POST", "/api/start", token, body).status == status
    call = {"name": "peer_send", "arguments": {"to": "support", "message": "x", "account": "acme"}}
    server.rpc(agent, "tools/call", call)
    assert server.run(server.board.usage()).accounts == {}


@pytest.mark.parametrize(
    ("query", "headers", "status"),
    [
        ("", {}, 400),
        ("?id=m99", {}, 404),
        ("?id={id}&wait=1", {}, 400),
        ("?id={id}", {"Last-Event-ID": "[1, 2, 3]"}, 400),
        ("?id={id}", {"Origin": "https://other.example"}, 403),
    ],
)
def test_a_bad_request_is_refused_with_a_status(server, gate, query, headers, status):
    path = "/api/stream" + query.format(id=start(server, gate))
    assert server.request("GET", path, server.operator, headers=headers).status == status


def test_a_revoked_token_ends_its_stream(server, gate):
    events = Events(server, server.operator, start(server, saying("Hel", gate)))
    next(events)
    server.tokens.revoke("operator")
    assert [(each["event"], each["data"]["error"]) for each in events] == [("refused", "revoked")]


def test_a_standbys_server_streams_and_takes_up_what_another_began(tmp_path, postgres):
    url, gate = postgres.url(postgres.new_schema()), Gate()
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    with Embedded(tmp_path / "a", log=url) as active, Embedded(tmp_path / "b", log=url) as standby:
        active.operator = token = active.app._shared.issue("operator", Kind.OPERATOR)
        id = start(active, saying("Hel", gate))
        with contextlib.closing(Events(active, token, id)) as events:
            last_id = next(events)["id"]
        events = Events(standby, token, id, last_id)
        gate.open()
        assert shown(events) == [("text", "lo"), ("end", None)]


def test_serve_runs_a_schedule_keeps_an_accounts_raise_and_stops_with_a_stream_open(tmp_path):
    config = tmp_path / "team.yaml"
    config.write_text("accounts: {acme: {budget: {cost: 1}}}\n")
    with Served(tmp_path, "team.yaml") as server:
        server.call(server.token("clerk"), "peer_list")
        token = server.token("operator")
        assert server.request("POST", "/api/raise", token, {"account": "acme", "cost": 2}).json[
            "ok"
        ]
        schedule = {"often": {"cron": "* * * * * *", "to": "clerk", "body": "go"}}
        config.write_text(f"{config.read_text()}schedules: {json.dumps(schedule)}")
        (job,) = eventually(lambda: server.request("GET", "/api/jobs", token).json["jobs"])
        assert "the budget of the account acme stays as the operator raised it" in server.output
        events = Events(server, token, job["id"])
        assert server.stop() == 0
        assert [each["data"]["error"] for each in events] == ["stopping"]
        assert "timeout graceful shutdown" not in server.output
