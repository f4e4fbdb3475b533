"""A job costs what the scripted model billed, however the pinned program's turn is cut short."""

import signal
import threading

import pytest
from hosting import Watch
from model_api import Call, Say, Stall
from real_agents import eventually
from real_teams import Held, changing, is_running

import callboard
from callboard import Runtime, events
from callboard.agents.codex.driver import CodexDriver

pytestmark = pytest.mark.timeout(300)
both = pytest.mark.parametrize("run", ["claude", "codex"])

TASK = ("--task", "build it", "--json")
SUBAGENT = Call("Agent", description="help", prompt="go", subagent_type="general-purpose")
# Claude Code's own costs are overridden too, so the bill is a dollar for a million tokens.
PRICE = {"input": 1, "output": 1}
PRICES = {"scripted": PRICE, "claude-sonnet-4-5": PRICE}
MODELS = {"claude": "claude-sonnet-4-5", "codex": "scripted"}


def is_written(team, text):
    files = team.programs["api"].home.rglob("*.jsonl")
    lines = (line for path in files for line in path.read_text().splitlines())
    return any(text in line and '"usage"' in line for line in lines)


def kill(team, up):
    family = up.family() + team.processes()
    up.kill()
    eventually(lambda: not any(map(is_running, family)), "the end of every process")


def kill_before_the_charge(team, *steps):
    """`up` is frozen while the model answers, and killed once the program has the answer."""
    team.script("api", *steps, held := Held(Say("never heard")))
    up = team.up(*TASK)
    held.await_request()
    up.until(lambda: team.charged("api") == team.model.tokens("api"))
    up.process.send_signal(signal.SIGSTOP)
    held.release()
    eventually(lambda: is_written(team, f'_{len(team.model.requests)}"'))
    kill(team, up)
    assert team.charged("api") < team.model.tokens("api")


def assert_billed(team, tokens, cost):
    assert tokens == team.model.tokens("api")
    assert cost == pytest.approx(tokens / 1e6)


@both
def test_calls_that_two_kills_kept_from_the_log_are_each_charged_once(team, run):
    team.add("api", run, model=MODELS[run])
    team.configure(prices=PRICES)
    kill_before_the_charge(team, Call("peer_list"))
    kill_before_the_charge(team)
    team.script("api", Say("built"))
    ending = team.up(*TASK).ending()
    assert ending["result"] == "built"
    assert_billed(team, ending["tokens"], ending["cost"])
    served = [request.tokens for request in team.model.requests]
    assert [each.tokens for each in team.events(events.Charged) if each.tokens] == served
    assert ending["uncounted"] == 2  # nothing shows whether a further call was under way
    assert callboard.replay(team.log).ok


@both
def test_a_job_that_ends_with_no_further_turn_is_charged_as_its_agent_joins(team, run):
    handler = team.handler("api", run, model=MODELS[run])
    team.configure(prices=PRICES)
    kill_before_the_charge(team)
    [started] = team.events(events.JobStarted)
    for _ in range(2):
        with Runtime({"prices": PRICES}, log=team.log) as board:
            (job := board.job(started.terms.id)).cancel()
            board.join("api", on_message=handler)
            assert_billed(team, job.status().usage.tokens, job.status().usage.cost)
    assert len(team.model.requests) == 1


def test_a_subagents_call_that_a_kill_kept_from_the_log_is_charged(team):
    team.add("api", "claude", model=MODELS["claude"])
    team.configure(prices=PRICES)
    held, unbilled = Held(Call("Bash", command="touch unanswered")), Held()

    def answer(request):
        """Any other call would race the kill."""
        body = str(request.body["messages"])
        return (unbilled if "build it" in body or "unanswered" in body else held)(request)

    team.script("api", SUBAGENT, then=answer)
    up = team.up(*TASK)
    held.await_request()
    up.process.send_signal(signal.SIGSTOP)
    held.release()
    eventually(lambda: is_written(team, '"msg_2"'))
    kill(team, up)
    unbilled.release()
    team.script("api")
    ending = team.up(*TASK).ending()
    assert_billed(team, ending["tokens"], ending["cost"])


def test_the_input_of_a_response_that_a_kill_cut_off_is_charged(team):
    team.add("api", "claude", model=MODELS["claude"])
    team.configure(prices=PRICES)
    team.script("api", Stall(release := threading.Event()))
    team.callback(release.set)
    up = team.up(*TASK)
    up.until(lambda: team.model.requests)
    up.until(lambda: any("msg_1" in repr(e.changes) for e in team.events(events.StateChanged)))
    kill(team, up)
    ending = team.up(*TASK).ending()
    assert_billed(team, ending["tokens"], ending["cost"])
    assert ending["uncounted"] == 1


def test_a_response_of_codexs_that_a_cancel_cut_off_is_uncounted(team, monkeypatch):
    began, item_started = threading.Event(), CodexDriver._item_started

    async def noting(driver, turn, item):
        if item["type"] == "agentMessage":
            began.set()
        await item_started(driver, turn, item)

    monkeypatch.setattr(CodexDriver, "_item_started", noting)
    handler = team.handler("api", "codex", model=MODELS["codex"])
    team.script("api", Stall(release := threading.Event()), Say("built"))
    team.callback(release.set)
    with Runtime({"prices": PRICES}) as board:
        board.join("api", on_message=handler)
        job = board.operator.start("api", "work")
        eventually(began.is_set)
        job.cancel()
        assert board.operator.start("api", "again").result(60).body == "built"
        assert (job.status().usage.uncounted, board.usage().uncounted) == (1, 1)


@pytest.mark.parametrize("sent", [None, Say("half")], ids=["nothing", "a block"])
def test_a_response_that_a_cancel_cut_off_is_charged_once_through_the_idle_stop(team, sent):
    handler = team.handler("api", "claude", model=MODELS["claude"], idle=0.1)
    team.script("api", Call("peer_list"), Stall(release := threading.Event(), after=sent))
    team.callback(release.set)
    with Runtime({"prices": PRICES}) as board:
        watch = Watch(board)
        session = board.join("api", on_message=handler)
        job = board.operator.start("api", "work")
        eventually(lambda: "msg_2" in str(dict(session.state)))
        job.cancel()
        eventually(lambda: any("without mail" in each.text for each in watch.of(events.Noted)))
        assert_billed(team, job.status().usage.tokens, job.status().usage.cost)
        assert list(session.state) == ["callboard.conversation"]
        assert job.status().usage.uncounted == 1


@both
def test_a_call_that_a_crashed_program_wrote_and_did_not_report_is_charged(team, run):
    team.add("api", run, model=MODELS[run])
    team.configure(prices=PRICES)
    team.script("api", held := Held(changing(run, "touch unanswered")))
    up = team.up(*TASK)
    held.await_request()
    up.process.send_signal(signal.SIGSTOP)
    held.release()
    eventually(lambda: is_written(team, '_1"'))
    for process in team.processes():
        process.kill()
    up.process.send_signal(signal.SIGCONT)
    ending = up.ending()
    assert_billed(team, ending["tokens"], ending["cost"])
