"""What an agent did: its request, each model call and tool call, and its answer."""

import json
import re
from types import SimpleNamespace

import pytest
import real_agents
from attrs import evolve
from model_api import ModelApi, Say
from playwright.sync_api import expect
from real_teams import shell

from callboard import Views
from callboard.actors import events as ev
from callboard.actors.tool_call import ToolCall
from callboard.history import in_order, open_history
from callboard.history.report.agent_work import AgentWork
from callboard.history.report.page_data import report_of
from callboard.history.report.size_limits import REPORT
from callboard.history.report.thread_steps import ThreadSteps

MARKUP = "</script><img src=x onerror=alert(1)> **x**"


def write_session(path, *turns):
    """A Claude Code session. A turn is a prompt, its commands and its answer. `false` fails."""
    lines = []

    def add(kind, content, **fields):
        n = len(lines)
        message = {"role": kind, "content": content, "id": f"msg_{n}", **fields}
        at = f"2026-03-01T{n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}Z"
        lines.append(
            {"type": kind, "sessionId": "s", "uuid": f"u{n}", "timestamp": at, "message": message}
        )

    def say(block):
        usage = {"input_tokens": 1000, "output_tokens": 100}
        add("assistant", [block], model="claude-sonnet-4-5", usage=usage)

    for prompt, commands, answer in turns:
        add("user", prompt)
        for command in commands:
            id, failed = f"tool_{len(lines)}", command == "false"
            say({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}})
            result = {"content": "exit 1" if failed else "fine", "is_error": failed}
            add("user", [{"type": "tool_result", "tool_use_id": id, **result}])
        say({"type": "text", "text": answer})
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_an_imported_chat_opens_at_its_start_and_shows_every_step(page, report, tmp_path):
    turns = ("hello", [], "hi"), ("fix it", ["false", MARKUP], "fixed")
    page.goto(report(write_session(tmp_path / "session.jsonl", *turns)).as_uri())
    expect(page.locator("#thread-list .gist")).to_have_text(["hello", "fix it"])
    page.get_by_role("button", name="Next: fix it").click()
    call = "calls claude-sonnet-4-51,100 tokens$0.0045"
    expect(page.locator("#thread :is(.message, .step)")).to_contain_text(
        ["fix it", call, "Bashfailed", call, "Bashok", call, "fixed"]
    )
    expect(page.locator("#thread .arguments")).to_have_text(
        ["command: false", f"command: {MARKUP}"]
    )
    expect(page.locator("#thread .error")).to_have_text("exit 1")
    expect(page.locator("#thread-list .row").last).to_contain_text("2 tool calls1 failed")
    expect(page.locator("#session-list .chip")).to_have_text(["imported", "imported"])
    page.get_by_role("button", name="See them").click()
    expect(page.locator("#thread .match .arguments")).to_have_text("command: false")
    page.get_by_role("button", name="Clear filters").click()
    page.locator("#filters [name=text]").fill("onerror bash")
    expect(page.locator("#thread mark")).to_have_text(["Bash", "onerror"])
    assert page.locator("img").count() == 0


def test_tokens_that_were_not_recorded_are_never_shown_as_zero(page, report, tmp_path):
    lines = [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "hi"}]
    (path := tmp_path / "chat.json").write_text(json.dumps(lines))
    page.goto(report(path).as_uri())
    expect(page.locator("#total-tokens, #total-cost")).to_have_text(["not recorded"] * 2)
    row = page.locator("#session-list tr", has_text="assistant")
    expect(row.get_by_text("not recorded")).to_have_count(2)
    assert not re.search(r"\$0|\b0 tokens|online|a budget", page.locator("#page").text_content())


def test_a_job_shows_its_charges_and_its_views_tools(page, record, report, log):
    views = Views()

    @views.tool
    def pay(amount: int) -> str:
        raise ValueError("no funds")

    def clerk(session, message):
        session.charge(900, 0.5, model="large")
        session.execute("pay", {"amount": 5})
        return "not paid"

    with record() as board:
        board.mount(views)
        board.join("clerk", on_message=clerk)
        board.join("api").start("clerk", "pay it").result()
    page.goto(report(log).as_uri())
    expect(page.locator("#job .conversation > :is(.message, .step)")).to_contain_text(
        ["pay it", "calls large900 tokens$0.50", "payfailed", "not paid"]
    )


def test_a_full_page_leaves_out_steps_and_still_adds_them_up(tmp_path):
    commands = ["false" if n % 10 == 0 else f"echo {n:900}" for n in range(1000)]
    path = write_session(tmp_path / "session.jsonl", ("go", commands, "done"))
    with open_history(path) as history:
        data = report_of([history], in_order([history.records()]), evolve(REPORT, mail=50_000))
    assert len(json.dumps(data["threads"], separators=(",", ":"))) < 50_000
    (thread,) = data["threads"]
    assert [message["body"] for message in thread["messages"]] == ["go", "done"]
    assert "--full" in data["notes"][0]
    steps = thread["steps"]
    (gap,) = (step for step in steps if step["kind"] == "gap")
    assert gap["count"] + len(steps) - 1 == 2001
    assert gap["failures"] + sum(step.get("failed", 0) for step in steps) == 100
    assert sum(step.get("cost", 0) for step in steps) == pytest.approx(thread["cost"])


@pytest.mark.parametrize("name", ["pay", "mcp__callboard__pay"])
def test_a_view_tool_that_is_also_noted_shows_once(name):
    ran = ev.Executed(0, "clerk", "pay", "/", reason="raised")
    noted = ev.Noted(0, "clerk", "tool", name, tool=ToolCall.of(name, {"sum": 5}, result="no"))
    steps = ThreadSteps()
    for place, event in enumerate([ran, noted, noted, ran, ran]):
        steps.add(event, place, 100)
    shown = [(step.get("text"), step["failed"]) for step in steps.items]
    assert shown == [("sum: 5", True), ("sum: 5", True), (None, True)]


def test_a_tool_call_that_was_noted_as_it_started_shows_once_and_stays_if_it_never_ends():
    call = ToolCall.of("Bash", {"command": "make"}, failed=False)
    steps = ThreadSteps()
    for text in "Bash: make", "Bash: sleep 99":
        steps.add(ev.Noted(0, "coder", "tool_start", text), 1, 100)
    steps.add(ev.Noted(0, "coder", "tool", call.summary, tool=call), 2, 100)
    shown = [(step["text"], step.get("failed")) for step in steps.items]
    assert shown == [("sleep 99", None), ("command: make", False)]


def test_a_sessions_list_marks_a_tool_call_that_failed_after_it_was_listed():
    work, source = AgentWork(REPORT), SimpleNamespace(scope="")
    call = ToolCall.of("Bash", "make", failed=True)
    events = [ev.Noted(0, "coder", "tool_start", text) for text in ("Bash: make", "Bash: ls")]
    events.append(ev.Noted(0, "coder", "tool", "Bash: make", tool=call))
    work.note(source, SimpleNamespace(at=0, events=events))
    listed = [
        (text, failed) for _, _, text, _, failed in work.to_json(["coder"])["coder"]["entries"]
    ]
    assert listed == [("Bash: make", True), ("Bash: ls", False)]


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("program", "options", "folder"),
    [
        (real_agents.ClaudeCode, ["--allowedTools=Bash", "-p"], ".claude/projects"),
        (real_agents.Codex, ["exec", "--skip-git-repo-check"], ".codex/sessions"),
    ],
    ids=["claude", "codex"],
)
def test_a_real_programs_session_shows_its_prompt_tools_and_answer(
    page, report, tmp_path, program, options, folder
):
    commands = ["echo first", "ls no-such-file"]

    def script(request):
        done = len(request.calls)
        if request.tools and done < len(commands):
            return shell(program.name, commands[done])
        return Say("The file is missing.")

    (project := tmp_path / "project").mkdir()
    with ModelApi(script) as model, program(model, "agent", project) as agent:
        ran = agent.run(*options, "Look for the file")
        assert ran.returncode == 0, ran.stderr
        page.goto(report(agent.home / folder).as_uri())
    expect(page.locator("#thread :is(.body, .arguments)")).to_contain_text(
        ["Look for the file", *commands, "The file is missing."]
    )
    expect(page.locator("#thread [data-kind=tool] :is(.outcome, .chip)")).to_have_text(
        ["ok", "failed"]
    )
    expect(page.locator("#thread [data-kind=call]")).to_have_count(3)
    expect(page.locator("#total-tokens")).to_have_text(f"{model.tokens('agent'):,}")
