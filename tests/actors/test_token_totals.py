"""Totals keep the split of the tokens, and say how many had no price."""

import attrs
import pytest
from hosting import PATIENCE
from model_calls import BOTH, PRICED, UNPRICED, calls, details
from recordings import cli

from callboard import Counts, Halted, Runtime, replay
from callboard.actors.usage import TOKEN_DETAILS


@pytest.fixture
def log(tmp_path):
    """A job is charged 7 tokens by hand, and its child makes both calls."""

    def lead(session, message):
        session.charge(7)
        return session.start("coder", "go").result().body

    with Runtime(log=tmp_path / "team.db") as board:
        board.join("lead", on_message=lead)
        board.join("coder", on_message=calls(PRICED, UNPRICED))
        board.operator.start("lead", "go").result(PATIENCE)
        board.settle(PATIENCE)
    return tmp_path / "team.db"


@pytest.mark.parametrize("pruned", [False, True])
def test_the_board_and_a_job_with_its_child_have_them_after_a_restart(log, pruned):
    if pruned:  # only the snapshot is left
        assert cli("prune", log, "--before", 2**32).code == 0
    with Runtime(log=log) as board:
        usage, jobs = board.usage(), board.jobs()
    rows = [usage, usage.sessions["coder"], *(job.usage for job in jobs)]
    assert [details(row) for row in rows] == [BOTH] * 4
    assert (usage.tokens, details(usage.models["homemade"])) == (1307, [200, 0, 0, 0, 100, 300, 0])
    assert replay(log).differences == []


def test_the_usage_command_shows_them_from_a_log_and_from_its_export(log, tmp_path):
    (export := tmp_path / "team.jsonl").write_text(cli("export", log).out)
    for source in log, export:
        shown = cli("usage", source, "--by", "model", "--json").json
        assert [shown[name] for name in TOKEN_DETAILS] == BOTH
        assert shown["models"]["homemade"]["unpriced"] == 300
    text = cli("usage", log, "--by", "model").out
    (row,) = (line.split() for line in text.splitlines() if line.startswith("homemade"))
    assert (row[:4], row[-1]) == (["homemade", "unknown", "-", "300"], "300")
    assert (
        "300 input, 700 cache_read, 120 cache_write, 30 cache_write_1h, 150 output, 7 not" in text
    )
    assert "leaves out 300 of the tokens" in text
    assert "leaves out tokens with no price: 300" in cli("jobs", log).out


def test_the_log_command_shows_each_call(log):
    charges = [line for line in cli("log", log, "--json").objects if line.get("call")]
    assert [line["call"] for line in charges] == [attrs.asdict(PRICED), attrs.asdict(UNPRICED)]
    assert "on homemade, which has no price" in cli("log", log).out


def test_counts_compare_as_they_did_before_they_had_the_split():
    assert Counts(tokens=5, input=5, unpriced=5) == Counts(tokens=5)


def test_a_session_that_is_paused_for_no_price_says_why_until_it_is_resumed(tmp_path):
    log, why = tmp_path / "team.db", "'homemade' of coder has no known price"
    with Runtime({"budget": {"cost": 1}}, log=log) as board:
        board.join("coder", on_message=calls(UNPRICED, check_first=True))
        board.operator.send("coder", "go")
        board.settle(PATIENCE)
    assert why in cli("log", log).out
    cli("prune", log, "--before", 2**32)
    assert why in cli("peers", log).out
    with Runtime(log=log) as board:
        coder = board.join("coder")
        with pytest.raises(Halted, match=why):
            coder.check()
        assert why in coder.send("operator", "hello").refusal.detail
        tools = {tool.name: tool.function for tool in coder.toolset()}
        assert tools["peer_list"]()["you"]["paused_by"] == "unpriced"
        assert "gives your model a price" in tools["peer_inbox"]()["note"]
        board.resume("coder")
        board.pause("coder")
        assert [peer.pause_detail for peer in board.peers()] == [""]
