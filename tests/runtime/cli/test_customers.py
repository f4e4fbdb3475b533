"""Accounts, conversations, streams and schedules on the command line."""

import json
from datetime import datetime

import pytest
from hosting import PATIENCE, eventually
from recordings import cli
from serving import Embedded
from streams import text_of

from callboard import Runtime, Views
from callboard.server.project import client

BUDGETS = {"accounts": {"*": {"budget": {"cost": 1}}}}
NIGHTLY = {"cron": "0 3 * * *", "timezone": "Europe/Oslo", "to": "clerk", "body": "go"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLBOARD_HOME", str(tmp_path / ".callboard"))
    with Embedded(tmp_path, BUDGETS) as server:
        server.request("GET", "/healthz")
        yield server


def join(server, handler):
    server.run(server.board.join("support", on_message=handler))


def start(*options):
    return cli("start", "support", "go", "--json", *options).json["id"]


def check(tmp_path, config, *options):
    (path := tmp_path / "team.yaml").write_text(json.dumps(config))
    return cli("check", path, *options)


def test_jobs_shows_whose_each_is_and_what_it_waits_for(server):
    def support(session, message):
        session.once("pay", lambda: session.charge(cost=1))
        session.check()
        return "ok"

    join(server, support)
    server.run(server.board.pause("support"))
    ids = [start("--account", "acme", "--conversation", "jane") for _ in range(2)]
    start("--account", "globex")
    heading, *rows = cli("jobs", "--account", "acme", "--conversation", "jane").out.splitlines()
    assert heading.split()[3:5] == ["account", "conversation"]
    assert [row.split()[3:5] for row in rows] == [["acme", "jane"]] * 2
    assert rows[1].endswith("its turn in the conversation")
    assert cli("jobs", "--account", "nobody").out == "No jobs match.\n"
    cli("resume", "support")
    eventually(lambda: "its account's budget" in cli("jobs", "--account", "acme").out)
    refused = cli("start", "support", "go", "--account", "acme")
    assert (refused.code, refused.out[:17]) == (1, "refused (budget):")
    assert cli("raise", "--account", "acme", "--cost", 5).code == 0
    assert cli("stream", ids[1]).err == f"{ids[1]} done.\n"


def test_a_streams_text_stays_text_and_only_the_answer_is_piped(server):
    def support(session, message):
        for piece in ("Hel", "lo\x1b[2J\r\n", "lead:\n\nbye"):
            session.emit(piece)
        return "the answer"

    join(server, support)
    printed = "support:\n    Hello\\x1b[2J\\r\n    lead:\n\n    bye\n"
    ran = cli("start", "support", "go", "--stream")
    assert (ran.code, ran.out, printed in ran.err) == (0, "the answer\n", True)
    id = start()
    assert cli("stream", id).out == printed
    updates = map(json.loads, cli("stream", id, "--json").out.splitlines())
    assert "".join(update["text"] for update in updates) == "Hello\x1b[2J\r\nlead:\n\nbye"


def test_a_stream_outlasts_its_token_and_shows_how_to_answer(server, monkeypatch):
    def with_a_short_token_at_first(home, *, seconds):
        tokens.append(seconds)
        if len(tokens) == 2:
            id = server.run(server.board.operator.inbox(wait=PATIENCE))[0].id
            server.run(server.board.operator.send("support", "yes", reply_to=id))
        return for_command(home, seconds=2 if len(tokens) == 1 else seconds)

    def support(session, message):
        session.emit("Let me see.")
        return session.execute("refund", {"amount": 5}).results[0]

    views = Views()
    views.add(lambda amount: "paid", name="refund", approve=True)
    server.run(server.board.mount(views))
    join(server, support)
    id, tokens, for_command = start(), [], client.for_command
    eventually(lambda: "the operator's approval" in cli("jobs").out)
    monkeypatch.setattr("callboard.server.routes.stream.KEEP_ALIVE_SECONDS", 0.05)
    monkeypatch.setattr(client, "for_command", with_a_short_token_at_first)
    out = cli("stream", id).out
    for words in ("Let me see.", "asks (callboard send support TEXT --reply-to m", "calls refund"):
        assert out.count(words) == 1


def test_stream_exits_1_with_no_answer_and_2_for_an_unknown_job(server):
    server.token("support")
    cli("cancel", id := start())
    assert (cli("stream", id).code, cli("stream", "m99").code) == (1, 2)
    assert cli("start", "nobody", "go", "--stream").code == 1


def test_check_shows_budgets_and_each_schedules_next_times_in_its_zone(tmp_path):
    config = {"accounts": {"acme": {"budget": {"cost": 5, "per_seconds": 86400}}, "vip": {}}}
    config["schedules"] = {"nightly": NIGHTLY}
    out = check(tmp_path, config).out
    assert "acme     cost: 5, per_seconds: 86400\n  vip      no limit\n" in out
    assert (out.count(" 03:00:00 CE"), "warning" in out) == (3, False)
    found = check(tmp_path, config, "--json").json
    times = [datetime.fromisoformat(each) for each in found["schedules"]["nightly"]["next"]]
    assert [time.hour for time in times] == [3, 3, 3]
    assert times[0].timestamp() > datetime.now().timestamp()
    assert found["accounts"]["acme"]["budget"]["cost"] == 5


@pytest.mark.parametrize(
    ("to", "config", "warning"),
    [
        ("clerk", {"agents": {"lead": {"run": "claude"}}}, "the config has no clerk"),
        ("clerk", {"sessions": {"clerks": {}}}, "Did you mean clerks?"),
        ("#clerks", {"default_topology": None}, "there is no group #clerks"),
        ("clerk", {"agents": {"clerk": {"run": "claude"}}}, None),
        ("clerk", {"groups": {"office": {"topology": "star", "lead": "clerk"}}}, None),
    ],
)
def test_check_warns_of_a_schedule_that_seems_to_reach_nobody(tmp_path, to, config, warning):
    ran = check(tmp_path, config | {"schedules": {"nightly": NIGHTLY | {"to": to}}}, "--json")
    found = [each for each in ran.json["warnings"] if each.startswith("schedules.nightly.to")]
    assert [warning in each for each in found] == ([True] if warning else [])


def test_commands_on_a_log_start_no_schedule_and_a_prune_keeps_a_running_jobs_text(tmp_path, clock):
    def support(session, message):
        session.once("say", lambda word: session.emit(word), "old ")
        session.ask("operator", "go on?", timeout=None)
        session.once("say", lambda word: session.emit(word), "new")
        return "ok"

    log, config = tmp_path / "board.db", {"schedules": {"nightly": NIGHTLY}}
    with Runtime(config, log=log, clock=clock) as board:
        board.join("clerk"), board.join("support", on_message=support)
        id = board.operator.start("support", "go").id
        (question,) = board.operator.inbox(wait=PATIENCE)
        board.close(0)
    for command in ("jobs", "peers", "usage", "log", "replay"):  # years later, by the real clock
        assert cli(command, log).code == 0
    assert cli("prune", log, "--before", "2200-01-01", "--json").json["kept"] == 0
    assert [job["id"] for job in cli("jobs", log, "--json").json["jobs"]] == [id]
    with Runtime(log=log, clock=clock) as board:
        stream = board.job(id).stream()
        assert [next(stream).text for _ in range(2)] == ["old ", "go on?"]
        board.join("support", on_message=support)
        board.operator.send("support", "yes", reply_to=question)
        assert text_of(stream) == {"support": "new"}
