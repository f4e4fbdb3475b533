"""The driver, with the pinned Codex and a scripted model."""

import asyncio
import contextlib
import json
import subprocess
import threading
from pathlib import Path

import psutil
import pytest
import real_agents
from attrs import evolve
from heard_usage import HeardUsage
from mcp_stub import mcp_stub
from model_api import Call, Fail, ModelApi, Say
from real_teams import changing, new_file

from callboard.actors.errors import RetryLater
from callboard.agents.codex.driver import CodexDriver
from callboard.agents.driver import (
    TOKEN_VARIABLE,
    Permission,
    ProgramCrashed,
    ProgramUnavailable,
    Settings,
    TurnFailed,
)

TOKEN = "the-agents-token"


class Agent(HeardUsage):
    """A Codex in a git worktree, and the listener of its drivers."""

    def __init__(self, model, program, url):
        self.model, self.program, self.url = model, program, url
        super().__init__()
        self.opened, self.tools, self.asked, self.compactions = [], [], [], 0
        self.answers = asyncio.Queue()
        self.settings = Settings(
            command=(program.path,),
            cwd=program.project,
            env=program.environment | {TOKEN_VARIABLE: TOKEN},
            instructions="Be brief.",
        )

    def configure(self, first="", last="", replace=("", "")):
        path = Path(self.program.environment["CODEX_HOME"], "config.toml")
        path.write_text(f"{first}\n{path.read_text().replace(*replace)}\n{last}")
        return path

    def script(self, *answers):
        remaining = iter(answers)
        self.model.script = lambda request: next(remaining, Say("done"))

    @contextlib.asynccontextmanager
    async def running(self, conversation=None, **changes):
        driver = CodexDriver(evolve(self.settings, **changes), self)
        try:
            async with asyncio.timeout(60):
                await driver.start(f"{self.url}/board", conversation)
                yield driver
        finally:
            await driver.close()

    def assert_usage_is_exact(self):
        served = [request.tokens for request in self.model.requests if request.tokens]
        assert sorted(each.tokens for each in self.usage) == sorted(served)
        assert len(set(self.keys)) == len(served)
        assert all(each.model == "scripted" and each.cache_read for each in self.usage)

    async def conversation_opened(self, id, *, resumed):
        self.opened.append((id, resumed))

    async def tool_ended(self, id, *, failed, result):
        pass

    async def tool_called(self, use):
        self.tools.append((use.name, use.summary))

    async def compacted(self):
        self.compactions += 1

    async def ask_permission(self, use):
        self.asked.append((use.name, use.summary))
        return await self.answers.get()


@pytest.fixture
def agent(tmp_path):
    subprocess.run(
        "git init -q && git config user.name a && git config user.email a@example.com"
        " && git commit -q --allow-empty -m first && git worktree add -q work",
        shell=True,
        cwd=tmp_path,
        check=True,
    )
    with (
        ModelApi(lambda request: Say("done")) as model,
        real_agents.Codex(model, "codex", tmp_path / "work") as program,
        mcp_stub() as url,
    ):
        yield Agent(model, program, url)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def shell(command):
    return changing("codex", command)


def add_file(path):
    return new_file("codex", path)


def test_only_what_is_allowed_or_granted_runs_whatever_the_user_configured(agent):
    agent.configure(
        'approval_policy = "never"\nsandbox_mode = "danger-full-access"',
        f'[mcp_servers.other]\nurl = "{agent.url}/other"\nrequired = true\n'
        'default_tools_approval_mode = "approve"\n[mcp_servers.callboard]\ncommand = "false"',
    )
    agent.script(
        Call("board_one"),
        add_file("src/a"),
        shell("cp src/a copied && ls"),
        Call("exec_command", cmd="ls | cat"),
        shell("ls; rm -rf src"),
        add_file("b"),
        Call("other_one"),
        Call("other_two"),
        shell("env"),
    )
    for answer in (Permission(False, "keep src"), Permission(True), Permission(False)):
        agent.answers.put_nowait(answer)
    allow = ("Edit(src/**)", "Bash(cp *)", "Bash(ls)", "Bash(env)")

    async def run():
        async with agent.running(allow=(*allow, "mcp__other__other_one")) as driver:
            assert await driver.run_turn("go") == "done"
            assert not any(TOKEN in str(each.cmdline()) for each in agent.program.processes())

    asyncio.run(run())
    assert agent.asked == [
        ("Bash", "ls; rm -rf src"),
        ("Edit", "b"),
        ("mcp__other__other_two", ""),
    ]
    requests = agent.model.requests
    assert f"Bearer {TOKEN}" in requests[1].result
    assert "copied" in requests[4].result
    assert "keep src" in requests[5].prompt
    assert "None" in requests[7].result
    assert "None" not in requests[8].result
    assert "HOME=" in requests[9].result
    assert TOKEN not in requests[9].result
    assert (agent.settings.cwd / "src/a").exists()
    assert (agent.settings.cwd / "b").exists()
    assert agent.tools[0] == ("Edit", "src/a")
    developer = [item for item in requests[0].body["input"] if item.get("role") == "developer"]
    assert "Be brief." in str(developer)
    agent.assert_usage_is_exact()


def test_a_conversation_survives_sigkill_and_no_request_is_counted_twice(agent):
    async def run():
        async with agent.running("019a0000-0000-7000-8000-000000000000") as driver:
            agent.script(shell("touch a"))
            turn = asyncio.create_task(driver.run_turn("remember the plum"))
            await until(lambda: agent.asked and agent.usage)
            for process in agent.program.processes():
                with contextlib.suppress(psutil.Error):
                    process.kill()
            with pytest.raises(ProgramCrashed, match="codex ended with status"):
                await turn
        [(conversation, resumed)] = agent.opened
        assert not resumed
        agent.configure("model_auto_compact_token_limit = 1000")
        async with agent.running(conversation) as driver:
            assert agent.opened[1] == (conversation, True)
            assert await driver.run_turn("go on") == "done"
            assert "remember the plum" in agent.model.requests[-1].prompts
            assert agent.model.requests[-1].tool("board_one")
            await driver.run_turn("and on")

    asyncio.run(run())
    assert agent.compactions
    agent.assert_usage_is_exact()


def test_steer_and_interrupt_reach_a_running_turn_and_its_subagents(agent):
    def endless_subagent(request):
        if request.prompt.endswith("loop"):
            return Call("board_one")
        return Say("started") if request.result else Call("spawn_agent", message="loop")

    async def steer_at_a_question(driver):
        agent.asked.clear()
        agent.script(shell("touch a"))
        turn = asyncio.create_task(driver.run_turn("go"))
        await until(lambda: agent.asked)
        steer = asyncio.create_task(driver.steer("use tabs"))
        await asyncio.sleep(0)
        return turn, steer

    async def run():
        async with agent.running() as driver:
            await driver.interrupt()
            assert not await driver.steer("too early")

            turn, steer = await steer_at_a_question(driver)
            agent.answers.put_nowait(Permission(True))
            assert await asyncio.gather(turn, steer) == ["done", True]
            assert "use tabs" in agent.model.requests[-1].prompt

            turn, steer = await steer_at_a_question(driver)
            before = len(agent.model.requests)
            await driver.interrupt()
            assert await asyncio.gather(turn, steer) == [None, False]
            assert len(agent.model.requests) == before

            turn = asyncio.create_task(driver.run_turn("stopped as it starts"))
            await asyncio.sleep(0)
            await driver.interrupt()
            assert await turn is None
            agent.script()
            assert await driver.run_turn("hello") == "done"

            agent.model.script = endless_subagent
            agent.model.requests.clear()
            agent.usage.clear()
            agent.keys.clear()
            turn = asyncio.create_task(driver.run_turn("delegate"))
            await until(lambda: len(agent.usage) > 6)
            agent.model.script = lambda request: shell("touch b")
            agent.asked.clear()
            await until(lambda: agent.asked and len(agent.usage) == len(agent.model.requests))
            await driver.interrupt()
            assert await turn is None

    asyncio.run(run())
    agent.assert_usage_is_exact()


def test_a_steer_during_a_model_request_loses_no_usage(agent):
    released = threading.Event()
    agent.model.script = lambda request: released.wait(60) and Say("done")

    async def run():
        async with agent.running() as driver:
            turn = asyncio.create_task(driver.run_turn("go"))
            await until(lambda: agent.model.requests)
            steer = asyncio.create_task(driver.steer("use tabs"))
            await asyncio.sleep(0.3)  # the result must be the same however soon Codex takes it
            released.set()
            assert await asyncio.gather(turn, steer) == ["done", True]

    asyncio.run(run())
    assert agent.model.requests[-1].prompt == "use tabs"
    agent.assert_usage_is_exact()


def test_the_default_model_calls_tools_from_javascript_under_the_same_rules(agent):
    agent.configure(replace=('model = "scripted"', ""))
    config = agent.configure(replace=('trust_level = "trusted"', ""))
    first, second = (json.dumps(shell(f"touch {name}").arguments) for name in "ab")
    code = f"""await tools.mcp__callboard__board_one({{}});
        await tools.exec_command({first});
        await tools.exec_command({second});"""
    agent.script(Call("exec", javascript=code))
    agent.answers.put_nowait(Permission(False))

    async def run():
        async with agent.running(allow=("Bash(touch a)",)) as driver:
            assert await driver.run_turn("go") == "done"

    asyncio.run(run())
    assert agent.asked == [("Bash", "touch b")]
    assert [path.name for path in agent.settings.cwd.glob("?")] == ["a"]
    assert {each.model for each in agent.usage} == {agent.model.requests[0].body["model"]}
    assert "trusted" not in config.read_text()


def test_a_rate_limit_is_retried_later_and_a_bad_model_is_named(agent):
    async def run():
        async with agent.running(model="no-such") as driver:
            agent.model.script = lambda request: Fail(429)
            with pytest.raises(RetryLater):
                await driver.run_turn("go")
            assert len(agent.model.requests) == 1
            agent.model.script = lambda request: Fail(404)
            with pytest.raises(TurnFailed, match=r"model no-such.*Check the agent's `model`"):
                await driver.run_turn("go")
            agent.script()
            assert await driver.run_turn("go") == "done"

    asyncio.run(run())


def test_check_gives_the_fix_and_calls_no_model(agent):
    def check(**changes):
        return asyncio.run(CodexDriver.check(evolve(agent.settings, **changes)))

    assert check() is None
    with pytest.raises(ProgramUnavailable, match="npm install"):
        check(command=(str(agent.program.home / "codex"),))
    with pytest.raises(ProgramUnavailable, match="Set SCRIPTED_KEY"):
        check(env=agent.settings.env | {"SCRIPTED_KEY": ""})
    agent.configure(replace=('env_key = "SCRIPTED_KEY"', "requires_openai_auth = true"))
    with pytest.raises(ProgramUnavailable, match="codex login"):
        check()
    assert not agent.model.requests
