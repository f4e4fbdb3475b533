"""What reaches a running turn of the pinned programs, with a scripted model."""

import json

import pytest
from hosting import Watch
from model_api import Call, Say
from real_agents import PATIENCE, eventually
from real_teams import Held, bodies_in, changing, filling_context, new_file, prompts_in, shell

import callboard
from callboard import JobFailed, Runtime, events

pytestmark = [pytest.mark.timeout(300), pytest.mark.parametrize("run", ["claude", "codex"])]


@pytest.fixture
def board(team, run, clock, tmp_path):
    handler = team.handler("api", run, allow=["Bash(echo *)"], permission_timeout=30)
    with Runtime(log=tmp_path / "board.db", clock=clock) as board:
        board.join("api", groups=["team"], on_message=handler)
        yield board
        board.settle(PATIENCE)
        assert board.usage().sessions["api"].tokens == team.model.tokens("api")
    assert callboard.replay(tmp_path / "board.db").ok


def hold(team, board, *steps, answer=None):
    """Start a job, and return while the model is answering it."""
    team.script("api", held := Held(answer), *steps)
    team.callback(held.release)
    job = board.operator.start("api", "work")
    held.await_request()
    return job, held


@pytest.mark.parametrize("tool", ["its own", "the board's"])
def test_a_token_budget_stops_endless_tool_calls_within_two_requests(team, board, run, tool):
    team.script("api", then=shell(run, "echo again") if tool == "its own" else Call("peer_list"))
    job = board.operator.start("api", "work", budget={"tokens": 4500})
    with pytest.raises(JobFailed) as failed:
        job.result(PATIENCE)
    board.settle(PATIENCE)
    served = [request.tokens for request in team.model.requests]
    assert failed.value.reason == "budget"
    assert sum(served[:3]) < 4500 < sum(served[:4])
    assert len(served) <= 4 + 2


def test_cancel_pause_and_steer_reach_a_running_turn(team, board, run):
    watch = Watch(board)

    job, _ = hold(team, board)
    job.cancel()
    board.settle(PATIENCE / 2)  # with the model's answer still held
    assert (job.status().state, len(team.model.requests)) == ("cancelled", 1)

    job, _ = hold(team, board, Say("went on"))
    board.pause("api")
    watch.wait(events.Postponed)
    assert len(team.model.requests) == 2
    board.resume("api")
    assert job.result(PATIENCE).body == "went on"

    # The command waits for permission, and so the turn is still running when the mail comes.
    team.script("api", changing(run, "touch a"), then=lambda request: Say(told(request)))
    job = board.operator.start("api", "work")
    question = eventually(lambda: permission_question(board))
    board.operator.send("api", "use tabs", mode="steer")
    board.operator.send("api", "yes", reply_to=question)
    assert job.result(PATIENCE).body.endswith("steered")
    assert sum(each.text.startswith("began") for each in watch.of(events.Noted)) == 1


def told(request):
    return "steered" if "use tabs" in json.dumps(request.body) else "not yet"


def permission_question(board):
    for message in board.operator.inbox():
        board.operator.ack(message)
        if message.data and "permission" in message.data:
            return message
    return None


def test_a_permission_is_granted_or_refused_or_times_out(team, board, run, clock):
    watch, names = Watch(board), ["granted", "refused", "unanswered"]
    team.script("api", *(changing(run, f"touch {name}") for name in names))
    job = board.operator.start("api", "work")
    for name, answer in zip(names, ["yes", "not on a Friday", None], strict=True):
        question = eventually(lambda: permission_question(board))
        assert question.data["permission"]["summary"] == f"touch {name}"
        if answer:
            board.operator.send("api", answer, reply_to=question)
        else:
            clock.advance(31)
    assert job.result(PATIENCE).body == "done"
    assert [name for name in names if (team.folder / name).exists()] == ["granted"]
    assert "not on a Friday" in json.dumps(team.model.requests[2].body)
    assert "did not answer in 30 s" in json.dumps(team.model.requests[3].body)
    board.settle(PATIENCE)
    decisions = [each.text for each in watch.of(events.Noted) if each.kind == "permission"]
    assert [text.split()[0] for text in decisions] == ["granted", "refused", "refused"]


@pytest.mark.parametrize(
    ("rule", "made"), [("Edit", ["b.txt", "src/a.txt"]), ("Edit(src/**)", ["src/a.txt"])]
)
def test_an_edit_rule_covers_new_files(team, run, rule, made):
    handler = team.handler("api", run, allow=[rule], permission_timeout=0.01)
    team.script("api", new_file(run, "src/a.txt"), new_file(run, "b.txt"))
    with Runtime() as board:
        board.join("api", on_message=handler)
        board.operator.start("api", "work").result(PATIENCE)
    assert [name for name in ("b.txt", "src/a.txt") if (team.folder / name).exists()] == made


def test_a_replaced_pin_reaches_the_agent_after_a_compaction(team, board, run):
    def pin(text):
        assert board.operator.send("#team", text, pin="schema", mode="context").ok

    pin("ids are integers")
    board.operator.ask("api", "begin", timeout=PATIENCE)
    assert "ids are integers" in team.model.requests[0].prompt
    pin("ids are UUIDs")
    team.script("api", filling_context(Call("peer_list")), Say("<summary>so far</summary>"))
    board.operator.ask("api", "go on", timeout=PATIENCE)
    assert "go on" in bodies_in(team.model.requests[1])
    last = team.model.requests[-1]
    assert "so far" in json.dumps(last.body)
    pins = [each["pins"] for each in prompts_in(last) if "pins" in each][-1]
    assert [each["body"] for each in pins] == ["ids are UUIDs"]


def test_each_tool_call_is_logged_with_its_arguments_and_outcome_after_its_charge(
    team, board, run, tmp_path
):
    calls = (
        shell(run, "echo fine"),
        shell(run, "ls nowhere"),
        Call("peer_send", to="nobody", message="hi"),
    )
    team.script("api", *calls)
    assert board.operator.start("api", "work").result(PATIENCE).body == "done"
    logged = list(callboard.read_log(tmp_path / "board.db"))
    steps = [
        e
        for e in logged
        if isinstance(e, events.Charged) or (isinstance(e, events.Noted) and e.tool)
    ]
    assert [type(each) for each in steps] == [*[events.Charged, events.Noted] * 3, events.Charged]
    echo, ls, send = (each.tool for each in steps[1::2])
    assert [each.failed for each in (echo, ls, send)] == [False, True, True]
    assert (echo.arguments["command"], send.arguments["to"]) == ("echo fine", "nobody")
    assert "nowhere" in ls.error
