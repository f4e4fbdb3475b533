"""An ACP agent under a cost budget, whose model has no price."""

import json
import sys
from contextlib import closing

import pytest
import real_agents
import scripted_acp_agent
from hosting import PATIENCE

from callboard import JobFailed
from callboard.agents import Acp

BUDGET = {"cost": 1}
USAGE = {"totalTokens": 12, "inputTokens": 10, "outputTokens": 2}
TASK = "\n".join(map(json.dumps, (["say", "written"], ["end", {"usage": USAGE}])))
TASK_WITH_COST = f'["cost", 0.25]\n{TASK}'


def agent(folder, *traits, **options):
    command = [sys.executable, scripted_acp_agent.__file__, *traits]
    return closing(Acp(command=command, cwd=folder, **options))


def count_prompts(folder):
    lines = (folder / "acp.jsonl").read_text().splitlines()
    return sum(json.loads(line)[0] == "prompt" for line in lines)


@pytest.mark.parametrize(("model", "name"), [(None, "small"), ("large", "large")])
def test_it_gets_no_prompt_until_its_model_has_a_price(board, tmp_path, model, name):
    with agent(tmp_path, model=model) as handler:
        board.join("coder", on_message=handler)
        job = board.operator.start("coder", TASK, budget=BUDGET)
        with pytest.raises(JobFailed, match=f"unpriced.*'{name}'.*`prices`"):
            job.result(PATIENCE)
        board.settle(PATIENCE)
        assert count_prompts(tmp_path) == 0
        board.configure({"prices": {name: {"input": 1000, "output": 0}}})
        job.retry()
        assert job.result(PATIENCE).body == "written"
    assert job.status().usage.cost == pytest.approx(0.01)


def test_one_that_picks_its_own_model_is_judged_by_what_it_reports(board, tmp_path):
    with agent(tmp_path, "auto") as handler:
        board.join("coder", on_message=handler)
        job = board.operator.start("coder", TASK_WITH_COST, budget=BUDGET)
        assert job.result(PATIENCE).body == "written"
        with pytest.raises(JobFailed, match="unpriced"):
            board.operator.start("coder", TASK, budget=BUDGET).result(PATIENCE)
    assert (count_prompts(tmp_path), job.status().usage.cost) == (2, 0.25)


def test_one_that_has_reported_its_cost_needs_no_price(board, tmp_path):
    with agent(tmp_path) as handler:
        board.join("coder", on_message=handler)
        board.operator.start("coder", TASK_WITH_COST).result(PATIENCE)
        job = board.operator.start("coder", f'["cost", 0.75]\n{TASK}', budget=BUDGET)
        assert job.result(PATIENCE).body == "written"
    assert job.status().usage.cost == 0.5


@pytest.mark.timeout(300)
def test_the_pinned_agent_names_its_model_in_time(team, board):
    board.join("coder", on_message=team.handler("coder", "acp"))
    with pytest.raises(JobFailed, match=r"unpriced.*'scripted'"):
        board.operator.start("coder", "go", budget=BUDGET).result(real_agents.PATIENCE)
    assert team.model.requests == []
