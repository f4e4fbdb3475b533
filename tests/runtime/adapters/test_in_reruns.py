import pytest
from billed_agents import FRAMEWORKS
from billing_provider import BillingProvider, CutOff
from hosting import PATIENCE
from scripted_models import HANDLERS, Script

from callboard import Runtime
from callboard.history import open_history
from callboard.testing import rerun, run_scenario
from callboard.testing.extract.scenario import extract_scenario


@pytest.mark.parametrize("handler", HANDLERS)
def test_a_frameworks_agent_is_unchanged_and_calls_no_model_or_tool(tmp_path, handler):
    log, looked_up = tmp_path / "team.db", []

    def look_up() -> str:
        """Look it up."""
        looked_up.append(True)
        return "found"

    steps = ("look_up", {}), ("peer_send", {"to": "b", "message": "go"}), "asked b", "all done"
    with Runtime(log=log) as board:
        board.join("a", on_message=handler(Script(*steps), tools=[look_up]))
        board.join("b", on_message=handler(Script("b done")))
        job = board.operator.start("a", "ship it")
        job.result(PATIENCE)
    unused = Script()
    result = rerun(log, {"a": handler(unused, tools=[look_up]), "b": handler(unused)})
    assert result.ok, str(result)
    assert (result.answer.body, unused.seen, looked_up) == ("all done", [], [True])
    assert result.jobs[job.id].usage.tokens == 550

    with open_history(log) as history:
        extracted = extract_scenario(history, job.id, is_job=True)
    (tmp_path / "job.yaml").write_text(extracted.text)
    assert (extracted.notes, run_scenario(tmp_path / "job.yaml").failures) == ([], [])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_job_that_got_past_a_cut_off_response_is_unchanged(tmp_path, framework):
    log = tmp_path / "team.db"
    with BillingProvider({"gpt-4o": [CutOff(), "done"]}) as provider:
        handler = framework(provider).handler("gpt-4o")
        with Runtime(log=log) as board:
            board.join("a", on_message=handler, retries=1)
            board.operator.start("a", "go").result(PATIENCE)
        result = rerun(log, {"a": handler})
    assert result.ok, str(result)
    assert (result.answer.body, len(provider.requests)) == ("done", 2)
