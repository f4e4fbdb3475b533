"""Each adapter's handler, with a scripted model, on a scenario's virtual clock."""

import pytest
from scripted_models import HANDLERS, INPUT, OUTPUT, Script

from callboard.testing import run_scenario


@pytest.mark.parametrize("handler", HANDLERS)
def test_an_agent_uses_its_tools_among_scripted_sessions(handler, tmp_path):
    def look_up() -> str:
        """Look the order up."""
        return "order 7"

    send = ("peer_send", {"to": "db", "message": "go"})
    script = Script(("look_up", {}), send, "asked db", "all done")
    scenario = {
        "sessions": {"agent": {}, "db": {"on_message": [{"after": 20, "reply": "stored"}]}},
        "steps": [
            {"start": {"from": "operator", "to": "agent", "body": "ship it"}, "as": "job"},
            {"result": "job", "expect": {"result": "all done"}},
            {"expect": {"tokens": 4 * (INPUT + OUTPUT)}},
        ],
    }
    handlers = {"agent": handler(script, [look_up])}
    result = run_scenario(scenario, handlers=handlers, log=tmp_path / "log")
    assert [str(failure) for failure in result.failures] == []
    assert "order 7" in script.seen[1][0]
    assert result.entries[-1].at - result.entries[0].at == 20
