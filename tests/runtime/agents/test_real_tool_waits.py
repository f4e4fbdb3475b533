"""The pinned programs, with a scripted model, on a board that is reopened before its `mount`."""

import json

import pytest
from model_api import Call
from real_agents import PATIENCE, eventually

from callboard import Runtime, Views

pytestmark = pytest.mark.timeout(300)


@pytest.mark.parametrize("run", ["claude", "codex"])
def test_a_programs_call_waits_for_mount(team, run, tmp_path, caplog):
    views = Views()
    views.add(lambda: "money back", name="refund")
    with Runtime(log=tmp_path / "board.db") as board:
        board.mount(views)
    with Runtime({}, log=tmp_path / "board.db") as board:
        board.join("api", on_message=team.handler("api", run))
        team.script("api", Call("exec_actions", refs=["refund"]))
        job = board.operator.start("api", "work")
        eventually(lambda: "waiting_for_tools" in caplog.text)
        board.mount(views)
        assert job.result(PATIENCE).body == "done"
    assert "money back" in json.dumps(team.model.requests[1].body)
