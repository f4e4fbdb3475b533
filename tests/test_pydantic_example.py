"""The pydantic-ai example, with a scripted model behind the real framework."""

import asyncio
import json
import runpy
import sys
from pathlib import Path

import pytest
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

EXAMPLE = Path(__file__).resolve().parent.parent / "scripts" / "examples" / "pydantic_team.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


def says(part):
    return ModelResponse([part], usage=RequestUsage(input_tokens=90, output_tokens=10))


def send(**arguments):
    return says(ToolCallPart("peer_send", arguments))


def teamwork(messages, info):
    assert [tool.name for tool in info.function_tools] == ["peer_send", "peer_list", "peer_card"]
    if not isinstance(messages[-1].parts[-1], UserPromptPart):
        return says(TextPart("waiting"))
    prompts = [p for m in messages for p in m.parts if isinstance(p, UserPromptPart)]
    task, *answers = [mail for prompt in prompts for mail in json.loads(prompt.content)]
    if task["from"] == "lead":
        alias = info.instructions.split()[2].rstrip(",")
        return send(to="#team", message=f"{alias} is designed", reply_to=task["id"])
    if not answers:
        return send(to="#team", message=task["body"])
    if len(answers) == 1:
        return says(TextPart("waiting"))
    return send(to="operator", message="; ".join(sorted(mail["body"] for mail in answers)))


def run(example, script, tokens=10_000):
    return asyncio.run(example["run_team"](FunctionModel(script), "a shortener", tokens))


def test_the_team_reports_and_each_session_is_charged_its_own_tokens(example, capsys):
    assert run(example, teamwork)
    assert capsys.readouterr().out.splitlines() == [
        "lead: api is designed; db is designed",
        "lead took 3 turns and 500 tokens",
        "api took 1 turns and 200 tokens",
        "db took 1 turns and 200 tokens",
    ]


def test_a_spent_token_budget_stops_the_team(example):
    assert not run(example, teamwork, tokens=100)


def test_a_model_reads_its_mistake_and_corrects_it(example, capsys):
    def script(messages, info):
        last = messages[-1].parts[-1]
        if isinstance(last, UserPromptPart):
            return send(to="operator", message=7)
        if not last.content["ok"]:
            return send(to="operator", message=last.content["error"])
        return says(TextPart("done"))

    assert run(example, script)
    assert "lead: message must be text, not 7" in capsys.readouterr().out


def test_a_run_that_never_ends_is_cut_off_and_still_charged(example, capsys):
    assert not run(example, lambda messages, info: says(ToolCallPart("peer_list", {})))
    assert "lead took 1 turns and 1200 tokens" in capsys.readouterr().out


def test_an_unknown_model_is_named_without_a_traceback(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["pydantic_team.py", "nonesuch", "a task"])
    with pytest.raises(SystemExit, match="2"):
        example["main"]()
    assert "nonesuch" in capsys.readouterr().err
