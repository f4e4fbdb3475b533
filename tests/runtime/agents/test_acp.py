import asyncio
import contextlib
import functools
import inspect
import json
import socket
import sys
import threading

import pytest
import real_agents
import scripted_acp_agent
import uvicorn
from acp.schema import ToolCallUpdate, Usage
from attrs import evolve
from heard_usage import HeardUsage
from mcp.server.mcpserver import Context, MCPServer
from model_api import Call, Fail, ModelApi, Say

from callboard import RetryLater
from callboard.agents.acp import driver as _acp
from callboard.agents.acp.driver import AcpDriver
from callboard.agents.acp.tools import tool_use
from callboard.agents.acp.usage import UsageMeter
from callboard.agents.confinement import Confinement
from callboard.agents.driver import (
    TOKEN_VARIABLE,
    Permission,
    ProgramCrashed,
    ProgramUnavailable,
    Settings,
    TurnFailed,
)
from callboard.core.base import validation

URL = "http://127.0.0.1/never-opened"
TOKENS = {"totalTokens": 17, "inputTokens": 10, "outputTokens": 2, "cachedReadTokens": 5}


def in_loop(test):
    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(test(**arguments))

    run.__signature__ = inspect.signature(test)
    return run


class Heard(HeardUsage):
    def __init__(self):
        super().__init__()
        self.opened, self.tools, self.asked, self.uses = [], [], [], []
        self.compactions, self.failed = 0, {}
        self.answers = asyncio.Queue()

    async def conversation_opened(self, id, *, resumed):
        self.opened.append((id, resumed))

    async def tool_ended(self, id, *, failed, result):
        self.failed[id] = failed

    async def tool_called(self, use):
        self.tools.append((use.name, use.summary))

    async def compacted(self):
        self.compactions += 1

    async def ask_permission(self, use):
        self.asked.append((use.name, use.summary))
        self.uses.append(use)
        return await self.answers.get()


def scripted(folder, *traits, **options):
    command = (sys.executable, scripted_acp_agent.__file__, *traits)
    return Settings(command=command, cwd=folder, env={TOKEN_VARIABLE: "s3cret"}, **options)


@contextlib.asynccontextmanager
async def started(settings, conversation=None, url=URL):
    driver = AcpDriver(settings, heard := Heard())
    try:
        await driver.start(url, conversation)
        yield driver, heard
    finally:
        await driver.close()


def steps(*each):
    return "\n".join(map(json.dumps, each))


def sent(folder, kind):
    lines = (folder / "acp.jsonl").read_text().splitlines()
    return [value for name, value in map(json.loads, lines) if name == kind]


def shell(command):
    return {"title": command, "kind": "execute", "rawInput": {"command": command}}


async def until(condition):
    await asyncio.to_thread(real_agents.eventually, condition)


@in_loop
async def test_an_emoji_may_be_split_between_two_chunks(tmp_path):
    async with started(scripted(tmp_path)) as (driver, _):
        text = await driver.run_turn(steps(["say", "a \ud83d"], ["say", "\ude00 b \ud83d"]))
        assert validation.mended(text) == "a \U0001f600 b \ufffd"


@in_loop
async def test_a_turn_gives_its_final_text_tools_and_usage(tmp_path):
    async with started(scripted(tmp_path, model="large")) as (driver, heard):
        script = steps(
            ["say", "Let me look."],
            ["update", "tool_call", {"toolCallId": "1", "title": "Terminal", "kind": "execute"}],
            ["update", "tool_call_update", {"toolCallId": "1", **shell("ls")}],
            ["say", "All "],
            ["update", "tool_call_update", {"toolCallId": "1", "status": "completed"}],
            ["say", "done."],
            ["end", {"usage": TOKENS}],
        )
        assert await driver.run_turn(script) == "All done."
    assert (heard.tools, heard.failed) == ([("Bash", "ls")], {"1": False})
    (usage,) = heard.usage
    assert (usage.model, usage.whole_input, usage.output, heard.costs) == ("large", 15, 2, [None])
    ((server,),) = sent(tmp_path, "servers")
    assert server["headers"] == [{"name": "Authorization", "value": "Bearer s3cret"}]


@in_loop
async def test_a_turn_that_reports_neither_tokens_nor_cost_is_uncounted(tmp_path):
    async with started(scripted(tmp_path)) as (driver, heard):
        await driver.run_turn(steps(["say", "priced"], ["cost", 4]))
        await driver.run_turn(steps(["say", "silent"]))
    assert ([each.uncounted for each in heard.usage], heard.costs) == ([0, 1], [4, None])


def input_and_output(counts):
    asyncio.run(UsageMeter(heard := Heard()).end_prompt(Usage.model_validate(counts)))
    [call] = heard.usage
    return call.whole_input, call.output


@pytest.mark.parametrize(
    ("total", "expected"), [(12, (10, 2)), (17, (15, 2)), (13, (10, 3)), (18, (15, 3))]
)
def test_cached_and_thought_tokens_count_once(total, expected):
    counts = TOKENS | {"totalTokens": total, "thoughtTokens": 1}
    assert input_and_output(counts) == expected


@pytest.mark.parametrize(
    ("counts", "expected"),
    [({}, (12, 0)), ({"inputTokens": 9}, (9, 3)), ({"outputTokens": 2}, (10, 2))],
)
def test_a_count_that_is_left_out_comes_from_the_total(counts, expected):
    assert input_and_output({"totalTokens": 12} | counts) == expected


@in_loop
async def test_instructions_come_first_and_again_after_a_compaction(tmp_path):
    async with started(scripted(tmp_path, instructions="Be brief.")) as (driver, heard):
        assert await driver.run_turn("a") == "heard: Be brief.\n\na"
        assert await driver.run_turn("b") == "heard: b"
        compaction = {"compactionId": "1", "status": "completed"}
        await driver.run_turn(steps(["update", "compaction_update", compaction]))
        assert heard.compactions == 1
        assert await driver.run_turn("c") == "heard: Be brief.\n\nc"


@pytest.mark.parametrize(
    ("trait", "conversation", "resumed"),
    [("load", "one", True), ("resume", "one", True), ("load", "gone", False), ("", "one", False)],
)
@in_loop
async def test_resuming_reports_and_charges_nothing_again(tmp_path, trait, conversation, resumed):
    async with started(scripted(tmp_path, trait), conversation) as (driver, heard):
        for total in (4, 5):
            script = steps(["say", "new"], ["cost", total], ["end", {"usage": TOKENS}])
            assert await driver.run_turn(script) == "new"
    assert (heard.opened, heard.tools) == ([("one", resumed)], [])
    assert heard.costs == ([None, 1, 0] if resumed else [4, 0, 1, 0])


@in_loop
async def test_permissions_are_given_once_by_rule_or_by_asking(tmp_path):
    def edit(*paths):
        return {"title": "Edit", "kind": "edit", "locations": [{"path": path} for path in paths]}

    fetch = {"title": "a page", "kind": "fetch"}
    settings = scripted(tmp_path, allow=("WebFetch", "Edit(src/**)"))
    async with started(settings) as (driver, heard):
        for call in ({"title": "mcp__callboard__send"}, fetch, edit(f"{tmp_path}/src/a")):
            await driver.run_turn(steps(["ask", call]))
        await driver.run_turn(steps(["ask", fetch, ["allow_always"]]))
        assert heard.asked == []
        heard.answers.put_nowait(Permission(True))
        await driver.run_turn(steps(["ask", edit("src/a", "b")]))
        heard.answers.put_nowait(Permission(False, "Keep it."))
        text = await driver.run_turn(steps(["ask", shell("rm a")]))
    assert text == "heard: Bash (rm a) was refused. Keep it."
    assert heard.asked == [("Edit", "src/a, b"), ("Bash", "rm a")]
    assert sent(tmp_path, "chosen") == [
        *["allow_once"] * 3,
        "cancelled",
        "allow_once",
        "reject_once",
    ]


@pytest.mark.parametrize("has_worktree", [True, False])
@in_loop
async def test_what_an_unknown_agent_asks_about_keeps_to_its_confinement(tmp_path, has_worktree):
    def on(kind, path):
        return {"title": kind, "kind": kind, "locations": [{"path": str(path)}]}

    state, config, outside = tmp_path / "state", tmp_path / "team.yaml", tmp_path.parent / "a"
    config.touch()
    (tmp_path / "soft").symlink_to(state)
    (tmp_path / "hard").hardlink_to(config)
    confinement = Confinement(
        worktree=tmp_path if has_worktree else None, hidden=(state,), read_only=(config,)
    )
    allow = ("Bash(pytest *)", "Read", "Search", *(() if has_worktree else ("Write",)))
    change = {"type": "diff", "path": str(outside), "oldText": "old\n", "newText": "new\n"}
    approved = [on("edit", "a"), on("read", "team.yaml"), on("search", "src")]
    refused = [on("edit", path) for path in ("team.yaml", "hard", "soft/a")]
    refused += [on("read", "soft/token"), on("search", state), on("delete", state)]
    asked = [{"title": "x", "kind": "edit", "content": [change]}, on("edit", ".git/config")]
    asked += [shell("pytest")]
    async with started(scripted(tmp_path, allow=allow, confinement=confinement)) as (driver, heard):
        for _ in asked:
            heard.answers.put_nowait(Permission(True))
        for call in (*approved, *refused, *asked):
            await driver.run_turn(steps(["ask", call]))
    assert sent(tmp_path, "chosen") == ["allow_once"] * 3 + ["reject_once"] * 6 + ["allow_once"] * 3
    assert heard.asked == [("Edit", str(outside)), ("Edit", ".git/config"), ("Bash", "pytest")]
    assert all(use.leaves_sandbox for use in heard.uses)
    assert heard.uses[0].diff == f"--- {outside}\n+++ {outside}\n@@ -1 +1 @@\n-old\n+new\n"


@in_loop
async def test_an_unknown_agent_gets_only_the_secrets_that_its_env_sets(tmp_path):
    env = {TOKEN_VARIABLE: "secret", "ITS_KEY": "a", "CLOUD_TOKEN": "b", "COLOUR": "c"}
    settings = evolve(scripted(tmp_path, secret_names=("ITS_KEY",), allow=("Bash",)), env=env)
    async with started(settings) as (driver, heard):
        await driver.run_turn(steps(["variables"], ["ask", shell("env")]))
    assert env.keys() & sent(tmp_path, "variables")[0] == {"ITS_KEY", "COLOUR"}
    assert (heard.asked, sent(tmp_path, "chosen")) == ([], ["allow_once"])


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ({"title": "send (callboard MCP Server)", "kind": "other"}, "mcp__callboard__send"),
        (shell("mcp__callboard__send"), "Bash"),
        ({"title": "mcp__callboard__send", "kind": "think"}, "Other"),
        ({"title": "x", "rawInput": {"server": "callboard", "tool": "send"}}, "Other"),
        ({"title": "ls", "kind": "execute"}, "Execute"),
    ],
)
def test_a_tool_is_named_by_what_it_is(tmp_path, call, name):
    use = tool_use(ToolCallUpdate.model_validate({"toolCallId": "1", **call}), tmp_path)
    assert use.name == name


@in_loop
async def test_steer_and_interrupt_reach_a_turn_that_waits_for_permission(tmp_path):
    async with started(scripted(tmp_path)) as (driver, heard):
        script = steps(["end", {"usage": TOKENS}], ["ask", shell("make")], ["hold"])
        turn = asyncio.create_task(driver.run_turn(script))
        await until(lambda: heard.asked)
        await driver.interrupt()
        assert await turn is None
        await driver.interrupt()
        assert not await driver.steer("late")
        turn = asyncio.create_task(driver.run_turn(script))
        await until(lambda: len(heard.asked) == 2)
        assert await driver.steer("use ninja")
        assert await turn == "heard: use ninja"
    assert sent(tmp_path, "chosen") == ["cancelled"] * 2
    assert [each.uncounted for each in heard.usage] == [0, 0, 1]  # the last prompt reports none


@in_loop
async def test_an_agent_that_ignores_an_interrupt_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(_acp, "_CANCEL_SECONDS", 1)
    async with started(scripted(tmp_path, "deaf")) as (driver, _):
        turn = asyncio.create_task(driver.run_turn(steps(["hold"])))
        await until(lambda: sent(tmp_path, "prompt"))
        await driver.interrupt()
        assert await turn is None
        with pytest.raises(ProgramCrashed):
            await driver.run_turn("again")


@in_loop
async def test_each_failure_has_its_own_error(tmp_path):
    async with started(scripted(tmp_path)) as (driver, _):
        for step, error, text in [
            (["fail", -32603, "Rate limit reached"], RetryLater, "60"),
            (["fail", -32603, "too long"], TurnFailed, "too long"),
            (["fail", -32603, "x" * 496 + "s3cret"], TurnFailed, r"x\$CAL$"),
            (["end", {"stopReason": "refusal"}], TurnFailed, "refusal"),
            (["fail", -32000, "who?"], ProgramUnavailable, "signed out"),
            (["crash"], ProgramCrashed, "status 3: out of memory"),
        ]:
            with pytest.raises(error, match=text):
                await driver.run_turn(steps(step))
    async with started(scripted(tmp_path, model="huge")) as (driver, _):
        with pytest.raises(TurnFailed, match=r"'huge'.* offers: small, large"):
            await driver.run_turn("a")


@in_loop
async def test_check_says_what_to_fix_and_sends_no_prompt(tmp_path):
    assert "may report no usage" in await AcpDriver.check(scripted(tmp_path))
    for settings, fix in [
        (scripted(tmp_path, "signed-out"), "signed out.*An API key"),
        (scripted(tmp_path, "no-http"), "over HTTP.*callboard mcp"),
        (Settings(command=("/bin/echo", "hello"), cwd=tmp_path, env={}), "as an ACP agent"),
        (Settings(command=(), cwd=tmp_path, env={}), "needs a `command`"),
    ]:
        with pytest.raises(ProgramUnavailable, match=fix):
            await AcpDriver.check(settings)
    assert sent(tmp_path, "prompt") == []


class CodexAcp(real_agents.CodexAcp):
    def settings(self):
        env = self.environment | {TOKEN_VARIABLE: "secret"}
        return Settings(command=(self.path,), cwd=self.project, env=env)


@pytest.fixture
def tools_url():
    tools = MCPServer("callboard")

    @tools.tool()
    def whoami(context: Context) -> str:
        return context.request_context.request.headers["authorization"]

    config = uvicorn.Config(tools.streamable_http_app(), log_level="error")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


@pytest.mark.integration
@in_loop
async def test_a_real_agent_calls_a_tool_resumes_and_is_refused(tmp_path, tools_url):
    def script(request):
        last = request.prompts[-1]
        if last.isdigit():
            return Fail(int(last))
        if last == "touch":
            escalate = {"sandbox_permissions": "require_escalated", "justification": "to write"}
            return Call("exec_command", cmd="touch a", **escalate)
        if last == "who":
            return Say(request.result) if request.result else Call("whoami")
        return Say(last)

    with ModelApi(script) as model, CodexAcp(model, "a", tmp_path) as program:
        await AcpDriver.check(program.settings())
        assert model.requests == []
        async with started(program.settings(), url=tools_url) as (driver, heard):
            assert "Bearer secret" in await driver.run_turn("who")
        assert (heard.asked, heard.tools) == ([], [])
        ((conversation, _),) = heard.opened
        async with started(program.settings(), conversation, tools_url) as (driver, again):
            assert again.opened == [(conversation, True)]
            assert await driver.run_turn("hello") == "hello"
            # It also has the model write the conversation's title, and reports no usage for that.
            turns = [each for each in model.requests if "title" not in each.prompts[-1].lower()]
            assert len(turns) == 3
            assert "who" in turns[-1].prompts
            usage = heard.usage + again.usage
            served = sum(each.tokens for each in turns)
            assert sum(each.tokens for each in usage) == served
            again.answers.put_nowait(Permission(False, "Leave it."))
            assert "Leave it." in await driver.run_turn("touch")
            assert again.asked == [("Bash", "touch a")]
            assert not (tmp_path / "a").exists()
            with pytest.raises(TurnFailed, match="scripted failure"):
                await driver.run_turn("400")
            with pytest.raises(RetryLater):
                await driver.run_turn("429")
        await until(lambda: not program.processes())
