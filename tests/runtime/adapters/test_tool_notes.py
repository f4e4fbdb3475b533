"""The log has one note for each tool call of a turn."""

import json
from contextlib import suppress

import pytest
from billed_agents import FRAMEWORKS, LangChain, PydanticAi, look
from hosting import PATIENCE
from model_api import Call, Fail

from callboard import JobFailed, Runtime, Views
from callboard.actors import commands as cmd
from callboard.actors.tool_call import MOST_ARGUMENT_CHARACTERS
from callboard.core.engine.committer import GroupCommitter
from callboard.history import open_history

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


async def refund(amount: int) -> str:
    """Refund the order."""
    if amount < 0:
        raise ValueError("negative")
    return f"refunded {amount}"


async def echo(text: str) -> str:
    """Say it again."""
    return text


def stock(item: str) -> int:
    """Count an item."""
    return {"hat": 3}[item]


@pytest.fixture
def run(tmp_path):
    """Gives the commands in the log of one job, whose approvals get these answers."""

    def run(handler, *answers):
        views = Views()
        views.add(stock)
        with Runtime(log=tmp_path / "log.db") as board:
            board.mount(views)
            board.join("a", on_message=handler, retries=0)
            job = board.operator.start("a", "go")
            for text in answers:
                board.operator.send("a", text, reply_to=board.operator.inbox(wait=PATIENCE)[0])
            with suppress(JobFailed):  # as by a tool that raises
                job.result(PATIENCE)
        with open_history(tmp_path / "log.db") as history:
            return [record.command for record in history.records()]

    return run


def calls_in(commands):
    return [each.tool for each in commands if isinstance(each, cmd.Note) and each.kind == "tool"]


@each_framework
def test_each_kind_of_tool_is_noted_once_however_often_its_turn_runs(run, scripted, framework):
    calls = [
        Call("look"),
        Call("stock", item="hat"),
        Call("stock", item="cap"),
        Call("peer_list"),
        Call("peer_send", to="nobody", message="hi"),
        Call("refund", amount=1),
        Call("refund", amount=2),
    ]
    provider = scripted(*calls, Fail(429), "done")
    commands = run(framework(provider).service([look], [refund]), "no", "yes")
    noted = calls_in(commands)
    assert [(n.name, n.arguments) for n in noted] == [(c.tool, c.arguments) for c in calls]
    assert [n.failed for n in noted] == [False, False, True, False, True, True, False]
    assert [n.id for n in noted] == [f"c{n}" for n in range(1, 8)]
    read = [m["content"] for m in provider.requests[-1]["messages"] if m["role"] == "tool"]
    del noted[5], read[5]  # a framework puts a refusal in words of its own
    assert [n.result_size for n in noted] == [len(each) for each in read]
    kinds = [type(each) for each in commands if isinstance(each, cmd.Charge | cmd.Note)]
    assert kinds == [cmd.Charge, cmd.Note] * 7 + [cmd.Charge]


@each_framework
def test_a_views_tool_is_executed_and_then_noted_with_the_same_cause(run, scripted, framework):
    commands = run(framework(scripted(Call("stock", item="hat"), "done")).service())
    executed, noted = (each for each in commands if isinstance(each, cmd.Execute | cmd.Note))
    assert (executed.alias, executed.tool) == (noted.alias, noted.tool.name) == ("a", "stock")
    assert executed.cause == noted.cause is not None


@each_framework
def test_a_tool_that_raises_is_noted_as_failed(run, scripted, framework):
    provider = scripted(Call("refund", amount=-1), "done")
    (noted,) = calls_in(run(framework(provider).service([refund])))
    assert (noted.name, noted.failed, bool(noted.error)) == ("refund", True, True)


@each_framework
def test_a_call_with_bad_arguments_is_noted_once(run, scripted, framework):
    provider = scripted(Call("refund", amount="all"), Fail(429), "done")
    (noted,) = calls_in(run(framework(provider).service([refund])))
    assert (noted.arguments, noted.failed) == ({"amount": "all"}, True)


@pytest.mark.parametrize("framework", [PydanticAi, LangChain])
def test_a_call_of_no_known_tool_is_noted_once(run, scripted, framework):
    provider = scripted(Call("fly"), Fail(429), "done")
    (noted,) = calls_in(run(framework(provider).service([look])))
    assert (noted.name, noted.failed) == ("fly", True)


def test_an_interrupt_for_approval_is_no_failed_call(run, scripted):
    agents = LangChain(scripted(Call("refund", amount=1), "done"))
    (noted,) = calls_in(run(agents.service(approved=[refund], mode="per_call"), "yes"))
    assert noted.failed is False


def test_long_arguments_are_cut_and_the_results_size_is_whole(run, scripted):
    provider = scripted(Call("echo", text="x" * 50_000), "done")
    (noted,) = calls_in(run(PydanticAi(provider).service([echo])))
    assert len(json.dumps(noted.arguments)) < MOST_ARGUMENT_CHARACTERS
    assert noted.result_size == 50_000


def test_no_commit_is_asked_for_between_a_note_and_its_step(run, scripted, monkeypatch):
    seen = []

    def watch(name, what):
        method = getattr(GroupCommitter, name)

        def watched(self, first, *rest):
            seen.append(what(first))
            return method(self, first, *rest)

        monkeypatch.setattr(GroupCommitter, name, watched)

    watch("append", lambda record: type(record.command))
    watch("commit_soon", lambda _: "commit")
    run(PydanticAi(scripted(Call("look"), "done")).service([look]))
    assert "commit" in seen
    assert seen[seen.index(cmd.Note) + 1] is cmd.Remember
