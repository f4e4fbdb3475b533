"""A view's tool that a model calls is in the log twice, and is counted and shown once."""

import asyncio

import pytest
from recordings import cli

from callboard import Runtime
from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.tool_call import ToolCall
from callboard.agents.up.progress import Progress


@pytest.fixture(params=["pay", "mcp__callboard__pay"])
def log(request, tmp_path):
    """Plain code runs `pay`. Then a model calls it twice, and the first of those fails."""
    with Runtime(log=tmp_path / "log.db") as board:
        clerk = board.join("clerk")
        engine = clerk._operations.engine

        def post(command):
            with engine.lock:
                engine.post(command)

        post(cmd.Execute("clerk", tool="pay", path="/"))
        for sum, reason in ((5, "raised"), (6, None)):
            call = ToolCall.of(request.param, {"sum": sum}, failed=bool(reason), result="text")
            clerk.charge(100, 0.5)
            post(cmd.Execute("clerk", tool="pay", path="/", reason=reason))
            post(cmd.Note("clerk", kind="tool", text=call.summary, tool=call))
    return tmp_path / "log.db"


def test_log_shows_the_note_in_place_of_the_execution(log):
    kinds = [line["kind"] for line in cli("log", log, "--json").objects]
    shown = [kind for kind in kinds if kind in ("execution", "charge", "activity")]
    assert shown == ["execution", *["charge", "activity"] * 2]
    assert cli("log", log, "-v").out.count("runs pay") == 3


def test_usage_counts_each_call_once(log):
    rows = cli("usage", log, "--by", "tool", "--json").json["tools"].values()
    assert [sum(row[key] for row in rows) for key in ("calls", "failed", "cost")] == [3, 1, 1]


def test_the_audit_counts_each_of_a_models_calls_once(log):
    result = cli("audit", log, "--json").json
    (finding,) = result["findings"]
    assert (result["tool_calls"], finding["count"], finding["cost"]) == (2, 1, 0.5)


def test_progress_shows_whichever_comes_first():
    lines = []
    progress = Progress(None, lines.append, every_step=True)
    started = ev.Noted(0, "clerk", "tool_start", "mcp__callboard__pay: 5")
    ran = ev.Executed(0, "clerk", "pay", "/")
    for event in (started, ran, ran, started, ran):
        asyncio.run(progress.record(event))
    assert lines == ["clerk: tool: mcp__callboard__pay: 5", *["clerk: tool: pay"] * 2]
