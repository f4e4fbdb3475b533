"""The hook, given the input and the transcripts that Claude Code and Codex give it."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from attaching import COMMAND, Project
from serving import PATIENCE, Embedded, environment, eventually

from callboard import events, read_log
from callboard.server.hooks.wakes import Wakes
from callboard.server.project.wait_for_mail import Unread


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project


@pytest.fixture
def server(tmp_path):
    with Embedded(tmp_path) as server:
        server.api, server.peer = server.token("api"), server.token("peer")
        server.call(server.api, "peer_list")
        yield server


def send(server, text="a task"):
    assert server.call(server.peer, "peer_send", to="api", message=text)["ok"]


def hook(project, event, *options, session="one", alias="api", **more):
    given = {"hook_event_name": event, "session_id": session, **more}
    given.setdefault("transcript_path", str(project.folder / f"{session}.jsonl"))
    arguments = "wait", "--hook", "--alias", alias, "--timeout", "0", *options
    done = project.command(*arguments, input=json.dumps(given), PATH=str(project.folder))
    assert done.returncode in (0, 2), done.stderr
    return done.returncode


def append(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(
            line if isinstance(line, str) else json.dumps(line) + "\n" for line in lines
        )


def reply(id, output, stop="end_turn", at=None):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": output}
    message = {"id": id, "model": "m", "usage": usage, "stop_reason": stop}
    return {
        "type": "assistant",
        "message": message,
        "timestamp": at or datetime.now(UTC).isoformat(),
    }


def tokens(server):
    return server.run(server.board.usage()).sessions["api"].tokens


@pytest.mark.parametrize("event", ["SessionStart", "StopFailure"])
def test_mail_that_was_read_wakes_only_if_its_turn_never_ended(server, project, event):
    send(server)
    cursor = server.call(server.api, "peer_inbox")["cursor"]
    assert [hook(project, "Stop"), hook(project, event), hook(project, "Stop")] == [0, 2, 2]
    server.call(server.api, "peer_inbox", ack=cursor)
    assert hook(project, event) == 0


def test_the_count_of_wakes_starts_afresh_with_a_new_client_and_not_with_compaction(
    server, project
):
    send(server)
    assert [hook(project, "Stop") for _ in range(4)] == [2, 2, 2, 0]
    assert hook(project, "SessionStart", source="compact") == 0
    assert hook(project, "SessionStart", session="two") == 2


def test_wakes_after_api_errors_are_spread_out(project):
    now, mail = 1000.0, Unread(ids=("m1",))
    wakes, woken = Wakes(project.home, "api", lambda: now), []
    wakes.take_over("client", None)
    for now in 1000, 1004, 1005, 1124, 1125, 9000:
        woken += [now] * wakes.spend(mail, after_error=True)
    assert woken == [1000, 1005, 1125]


def test_a_hook_that_starts_before_the_server_waits_for_it(project):
    waiter = project.spawn("wait", "--hook", "--alias", "api")
    waiter.stdin.write('{"hook_event_name": "SessionStart"}')
    waiter.stdin.close()
    eventually(lambda: Wakes(project.home, "api").read().hook, "the hook")
    with Embedded(project.folder) as server:
        server.peer, _ = server.token("peer"), server.token("api")
        send(server)
        assert waiter.wait(PATIENCE) == 2


def test_a_hook_ends_with_its_client_even_behind_a_shell(server, project):
    script = "import subprocess, sys; subprocess.run(['/bin/sh', '-c', '\"$@\"; true', *sys.argv])"
    command = [sys.executable, "-c", script, *COMMAND, "wait", "--hook", "--alias", "api"]
    with subprocess.Popen(
        command, cwd=project.folder, env=environment(), stdin=subprocess.DEVNULL
    ) as client:
        try:
            server.await_polls(1)
        finally:
            client.kill()
    server.await_polls(0)


def test_each_model_call_is_charged_once_with_its_final_count(server, project):
    main, subagent = project.folder / "one.jsonl", project.folder / "one/subagents/agent-1.jsonl"
    before_this_client = reply("old", 7, at="2020-01-01T00:00:00Z")
    append(main, before_this_client, "not json\n", "[]\n", reply("a", 1, None), reply("a", 20))
    append(subagent, reply("b", 1, None))
    last = json.dumps(reply("c", 40)) + "\n"
    append(main, last[:50])
    hook(project, "Stop")
    assert tokens(server) == 1120
    append(subagent, reply("b", 30))
    append(main, last[50:])
    hook(project, "SessionEnd")
    assert tokens(server) == 1120 + 1130 + 1140
    append(project.folder / "fork.jsonl", main.read_text())
    hook(project, "SessionStart", session="fork")
    assert tokens(server) == 1120 + 1130 + 1140


def test_what_a_killed_client_left_unreported_is_charged_by_the_next(server, project):
    hook(project, "SessionStart")
    append(project.folder / "one.jsonl", reply("a", 5))
    hook(project, "SessionStart", session="two")
    assert tokens(server) == 1105


def test_a_conversation_that_goes_on_under_another_alias_is_charged_once(server, project):
    main, subagent = project.folder / "one.jsonl", project.folder / "one/subagents/agent-1.jsonl"
    server.call(server.peer, "peer_list")
    append(main, reply("a", 1))
    append(subagent, reply("b", 2))
    hook(project, "SubagentStop", agent_transcript_path=str(subagent))
    hook(project, "SessionStart", alias="peer")
    append(main, reply("c", 10))
    append(subagent, reply("d", 20))
    hook(project, "Stop", alias="peer")
    hook(project, "SessionStart", session="two")
    assert tokens(server) == 1101 + 1102
    append(main, reply("e", 100))
    hook(project, "Stop")
    hook(project, "SessionStart", session="three", alias="peer")
    assert tokens(server) == 1101 + 1102 + 1200
    assert server.run(server.board.usage()).sessions["peer"].tokens == 1110 + 1120


@pytest.mark.parametrize("prices", [{}, {"m": {"input": 1, "output": 1}}])
def test_a_cost_budget_pauses_a_client_whose_model_has_no_price(project, prices):
    config, log = {"budget": {"cost": 1}, "prices": prices}, project.folder / "board.db"
    with Embedded(project.folder, config, log=log) as server:
        server.call(server.token("api"), "peer_list")
        append(project.folder / "one.jsonl", reply("a", 5))
        hook(project, "Stop")
        cost = server.run(server.board.usage()).sessions["api"].cost
    paused = [each.detail for each in read_log(log) if isinstance(each, events.OperatorPaused)]
    assert cost == (0.001105 if prices else 0)
    assert ["`prices`" in detail for detail in paused] == ([] if prices else [True])


def test_a_hook_does_not_load_the_price_list():
    script = "import sys, callboard.server.hooks.hook; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_charge_is_for_the_alias_of_its_token_and_brings_nobody_online(server):
    server.request("POST", "/api/presence", server.api, {"online": False})
    for charges, status in [
        ([{"tokens": 5, "key": "k"}, {"tokens": 5, "key": "k"}], 200),
        ([{"tokens": 5}, {"tokens": -1}], 400),
        ([{"tokens": 5, "alias": "peer"}], 400),
        ([{"call": {"input": -1}}], 400),
        ([{"call": {"input_tokens": 5}}], 400),
        ([{"call": {"input": 5}, "tokens": 5}], 400),
        ([{"call": 5}], 400),
        ([{"tokens": 5}] * 201, 400),
        ({}, 400),
    ]:
        assert (
            server.request("POST", "/api/charges", server.api, {"charges": charges}).status
            == status
        )
    assert (tokens(server), server.peers()["api"].online) == (5, False)


def test_codex_is_woken_once_between_turns_and_never_in_one(server, project):
    (codex := project.folder / "codex").write_text('#!/bin/sh\necho "$@" >> queued\n')
    codex.chmod(0o755)
    (queued := project.folder / "queued").touch()

    def wakes_after(kind, event, **more):
        line = {"type": "event_msg", "payload": {"type": kind, "turn_id": "t1"}}
        append(project.folder / "one.jsonl", line)
        assert hook(project, event, "--program", "codex", **more) == 0
        return queued.read_text().splitlines()

    send(server)
    assert wakes_after("task_started", "UserPromptSubmit") == []
    assert wakes_after("turn_aborted", "UserPromptSubmit") == []
    assert wakes_after("task_complete", "UserPromptSubmit", agent_id="subagent") == []
    line = "queue --thread=one --message=callboard: api has 1 unread message. Read with peer_inbox."
    assert wakes_after("task_complete", "UserPromptSubmit") == [line]
    assert wakes_after("task_complete", "Stop") == [line]
