"""One conversation reads and ends the same under each adapter and a run agent."""

import pytest
from hosting import PATIENCE
from obedient_models import MODELS, send

from callboard import JobFailed
from callboard.models.final_text import HOW_TO_ANSWER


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
            raise ConnectionError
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


def comparable(prompt):
    """A run agent has the rules in its instructions, and starts with a roster. Ids differ."""
    words = ("source", "from", "body", "final_text_reaches", "redelivered")
    return (
        prompt.get("note", "").replace(HOW_TO_ANSWER, "").split(),
        [pin.get("body") for pin in prompt.get("pins", ())],
        [[each.get(word) for word in words] for each in prompt["messages"]],
    )


@pytest.mark.parametrize("model", MODELS[:-1])
def test_an_adapter_has_the_prompts_and_the_end_of_a_run_agent(make_board, model):
    prompts, end = converse(make_board(), model)
    expected, expected_end = converse(make_board(), MODELS[-1])
    assert end == expected_end == ("failed", "shipped")
    assert [comparable(each)[1] for each in prompts] == [["use tabs"], [], [], []]
    assert [*map(comparable, prompts[:3])] == [*map(comparable, expected[:3])]
    # After a failure, a program may not have got the prompt, so it is given the pins again.
    assert comparable(prompts[3])[2] == comparable(expected[3])[2]
