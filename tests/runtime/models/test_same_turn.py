"""One conversation reads and ends the same under each adapter and each run agent."""

import json
import re
from contextlib import suppress

import pytest
from model_api import Call, Fail, Say
from obedient_models import MODELS, send
from real_agents import PATIENCE
from real_teams import Team, prompts_in
from repositories import make_repository

from callboard import JobFailed
from callboard.agents.driver import TurnFailed
from callboard.models.final_text import HOW_TO_ANSWER
from callboard.models.prompts import _CUT_SHORT


def converse(board, model):
    """A lead with a pin delegates, asks the operator, fails, and is retried."""
    prompts, outage = [], [True]

    def plan(prompt):
        prompts.append(prompt)
        (message,) = prompt["messages"]
        if message["body"] == "go":
            return [send("coder", "build it"), "I have asked"]
        if message["body"] == "built":
            return [send("operator", "ship it?", question=True), "I am waiting"]
        if outage:
            raise TurnFailed("the provider is down")
        return ["shipped"]

    board.join("coder", groups=["team"], on_message=lambda *_: "built")
    board.operator.send("#team", "use tabs", pin="style", mode="context")
    board.join("lead", groups=["team"], on_message=model(plan, whole_prompt=True))
    job = board.operator.start("lead", "go")
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.settle(PATIENCE)
    board.operator.send("lead", "yes", reply_to=question)
    with pytest.raises(JobFailed) as failed:
        job.result(PATIENCE)
    outage.clear()
    job.retry()
    return prompts, (failed.value.reason, job.result(PATIENCE).body)


def real_program(team, run):
    """A pinned program whose model goes by the plan, as each of `MODELS` does."""

    def model(plan, whole_prompt):
        turns = {}  # a turn takes several requests, and a program repeats one that failed

        def answer(request):
            if not request.tool("peer_send"):
                return Say("a title for the conversation")
            prompt = prompts_in(request)[-1]
            if (key := json.dumps(prompt)) not in turns:
                turns[key] = None
                with suppress(TurnFailed):
                    turns[key] = plan(prompt)
            if turns[key] is None:
                return Fail()
            step = turns[key][len(request.calls)]
            return Say(step) if isinstance(step, str) else Call(step[0], **step[1])

        handler = team.handler("lead", run)
        team.script("lead", then=answer)
        return handler

    return model


def comparable(prompts):
    """A run agent has the rules in its instructions, and starts with a roster. Ids differ.

    Only its model is told of a redelivery: an adapter's is given its earlier steps again.
    """
    ids = {}
    text = re.sub(r'"m\d+"', lambda id: str(ids.setdefault(id[0], len(ids))), json.dumps(prompts))
    text = text.replace(_CUT_SHORT, "").replace('"redelivered": true, ', "")
    return [
        each | {"note": each.get("note", "").replace(HOW_TO_ANSWER, "").split(), "board": None}
        for each in json.loads(text)
    ]


def assert_as_under_the_first_adapter(make_board, model):
    prompts, end = converse(make_board(), model)
    expected, expected_end = converse(make_board(), MODELS[0])
    assert end == expected_end == ("failed", "shipped")
    assert comparable(prompts) == comparable(expected)
    assert [each["messages"][0]["body"] for each in prompts] == ["go", "built", "yes", "yes"]
    pins = [[pin["body"] for pin in each.get("pins", ())] for each in prompts]
    assert pins == [["use tabs"], [], [], []]


@pytest.mark.parametrize("model", MODELS[1:])
def test_each_model_has_the_same_prompts_and_the_same_end(make_board, model):
    assert_as_under_the_first_adapter(make_board, model)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("run", ["claude", "codex", "acp"])
def test_so_has_each_pinned_program(make_board, tmp_path, run):
    with Team(make_repository(tmp_path / "project")) as team:
        assert_as_under_the_first_adapter(make_board, real_program(team, run))
    with_tools = [each for each in team.model.requests if each.tool("peer_send")]
    assert all(HOW_TO_ANSWER in json.dumps(each.body) for each in with_tools)
