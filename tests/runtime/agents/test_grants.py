"""What the operator's answer to a permission grants, and for how long."""

import pytest
from attrs import evolve
from hosting import PATIENCE
from scripted_driver import ScriptedAgent

from callboard import Runtime
from callboard.agents.driver import ToolUse
from callboard.agents.grants import key_of, rule_for
from callboard.core.base.permission import PermissionRequest, Verdict, verdict_of


def bash(command, **more):
    return ToolUse(name="Bash", summary=command, **more)


@pytest.mark.parametrize(
    ("verdict", "answers"),
    [
        (Verdict.YES, ["y", "Yes.", "yes, please", "OK, allow it"]),
        (
            Verdict.ALWAYS,
            ["always", "yes, always", "Always allow this!", "yes always, for this job"],
        ),
        (Verdict.NO, ["", "please", "no", "no, always", "not always", "yes but not rm", "always?"]),
    ],
)
def test_only_clear_words_grant(verdict, answers):
    assert {answer: verdict_of(answer) for answer in answers} == dict.fromkeys(answers, verdict)


@pytest.mark.parametrize(
    ("granted", "words", "covered", "others"),
    [
        ("pytest -q", "`pytest` with any arguments", "pytest a", ["pytest; rm a", "pytest $(a)"]),
        ("uv run pytest", "`uv run pytest` with any arguments", "uv run pytest -x", ["uv run a"]),
        ("go test", "`go test` with any arguments", "go test ./...", ["'go test' a", "go run a"]),
        ("rm *.pyc", "exactly this command", "rm *.pyc", ["rm -rf src a.pyc", "rm a.pyc"]),
        ("python a.py", "exactly this command", "python a.py", ["python b.py"]),
    ],
)
def test_a_rule_for_a_command_is_narrow(granted, words, covered, others):
    rule = rule_for(bash(granted))
    assert (rule.words, rule_for(bash(covered))) == (words, rule)
    wider = [*map(bash, others), bash(granted, leaves_sandbox=True)]
    assert rule.key not in [rule_for(use).key for use in wider]


def test_other_rules_keep_to_one_command_file_site_or_tool():
    edit = ToolUse(name="Edit", summary="a.py", diff="+a")
    fetch = ToolUse(name="WebFetch", summary="https://a.example/x")
    tool = ToolUse(name="mcp__git__log", summary="", arguments={"n": 1})
    outside = bash("pytest", leaves_sandbox=True, arguments={"description": "a"})
    for use, covered, other in [
        (edit, {"diff": "+b", "name": "Write"}, {"summary": "b.py"}),
        (edit, {"diff": "+b"}, {"leaves_sandbox": True}),
        (fetch, {"summary": "https://a.example/y"}, {"summary": "https://b.example\\@a.example"}),
        (tool, {"arguments": {"n": 2}}, {"name": "mcp__git__push"}),
        (outside, {"arguments": {"description": "b"}}, {"summary": "pytest -x"}),
        (outside, {"arguments": None}, {"arguments": {"cwd": "src"}}),
    ]:
        assert rule_for(evolve(use, **covered)) == rule_for(use)
        assert rule_for(evolve(use, **other)).key != rule_for(use).key
    assert key_of(edit) != key_of(evolve(edit, diff="+b"))
    assert key_of(tool) != key_of(evolve(tool, arguments={"n": 2}))


def test_always_lasts_for_its_job_and_outlasts_a_restart(tmp_path):
    uses = [bash("pytest a"), bash("pytest b"), bash("pytest b", leaves_sandbox=True, diff="+b")]

    async def asking(program, prompt):
        return str([(await program.listener.ask_permission(use)).granted for use in uses])

    def next_question(board):
        (question,) = board.operator.inbox(PATIENCE)
        return question, PermissionRequest.from_data(question.data)

    with Runtime(log=tmp_path / "b.db") as board:
        session = board.join("db", on_message=ScriptedAgent(asking))
        id = board.operator.start("db", "go").id
        question, _ = next_question(board)
        assert '"always" allows `pytest` with any arguments, for this job' in question.body
        board.operator.send("db", "yes, always", reply_to=question)
        question, _ = next_question(board)
        session.close()
        board.operator.ack(question)
    with Runtime(log=tmp_path / "b.db") as board:
        board.join("db", on_message=ScriptedAgent(asking))
        question, asked = next_question(board)
        assert (asked.leaves_sandbox, asked.diff, asked.question) == (True, "+b", question.body)
        board.operator.send("db", "no", reply_to=question)
        assert board.job(id).result(PATIENCE).body == "[True, True, False]"
        other = board.operator.start("db", "again")
        assert next_question(board)[1].summary == "pytest a"
        other.cancel()
