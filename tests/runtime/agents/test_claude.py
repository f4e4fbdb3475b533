"""The driver of Claude Code, with the pinned program and a scripted model."""

import asyncio
import json
import socket
import threading
import uuid

import pytest
import uvicorn
from attrs import evolve
from heard_usage import HeardUsage
from mcp.server import MCPServer
from model_api import Call, Fail, ModelApi, Say, Stall
from real_agents import PATIENCE, ClaudeCode, eventually

from callboard.actors.errors import RetryLater
from callboard.agents.claude.driver import ClaudeDriver
from callboard.agents.driver import (
    TOKEN_VARIABLE,
    Permission,
    ProgramCrashed,
    ProgramUnavailable,
    Settings,
    TurnFailed,
)
from callboard.models.prices import cost_of

pytestmark = pytest.mark.timeout(200)

TOKEN = "the-agents-own-token"
SUBAGENT = Call("Agent", description="help", prompt="go", subagent_type="general-purpose")


@pytest.fixture(scope="module")
def mcp_url():
    server = MCPServer("callboard")

    @server.tool()
    def peer_list() -> str:
        return "nobody is here"

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http":
            assert (b"authorization", f"Bearer {TOKEN}".encode()) in scope["headers"]
        await app(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        host = uvicorn.Server(uvicorn.Config(guarded, log_level="critical"))
        threading.Thread(target=host.run, args=([listening],), daemon=True).start()
        eventually(lambda: host.started)
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        host.should_exit = True
        eventually(lambda: not host.servers[0].is_serving())


class Agent(HeardUsage):
    """A driver and its listener. The model gives `answers` in order, and then says "done"."""

    def __init__(self, project, mcp_url):
        self.project, self.mcp_url = project, mcp_url
        super().__init__()
        self.answers, self.opened, self.tools, self.asked = [], [], [], []
        self.compactions, self.budget = 0, None
        self.permissions = asyncio.Queue()
        self.release = threading.Event()
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.model = ModelApi(self.script)
        self.claude = ClaudeCode(self.model, "claude", project)
        self.settings = Settings(
            command=(self.claude.path,),
            cwd=project,
            env=self.claude.environment | {TOKEN_VARIABLE: TOKEN},
            instructions="You are the agent called api.",
            allow=("Bash(touch allowed*)", "Bash(printenv *)"),
        )

    def script(self, request):
        answer = self.answers.pop(0) if self.answers else Say("done")
        return answer(request) if callable(answer) else answer

    def held(self, answer):
        return lambda _: self.release.wait() and answer

    def start(self, conversation=None, **changes):
        self.driver = ClaudeDriver(evolve(self.settings, **changes), self)
        self.run(self.driver.start(self.mcp_url, conversation))

    def begin(self, *answers, prompt="work"):
        self.answers, self.release = list(answers), threading.Event()
        self.earlier = len(self.model.requests)
        return self.runner.get_loop().create_task(self.driver.run_turn(prompt))

    def steer(self, text):
        steering = self.runner.get_loop().create_task(self.driver.steer(text))
        self.run(self.driver._connection.request("mcp_status"))  # It has read the text by now.
        return steering

    def finish(self, task):
        return self.run(asyncio.wait_for(task, PATIENCE))

    def turn(self, *answers, **options):
        return self.finish(self.begin(*answers, **options))

    def until(self, condition):
        self.run(asyncio.to_thread(eventually, condition))

    @property
    def requests(self):
        return self.model.requests[self.earlier :]

    @property
    def tokens(self):
        return sum(each.tokens for each in self.usage)

    def assert_all_is_counted_once(self):
        assert self.tokens == self.model.tokens("claude")
        assert len(set(self.keys) - {None}) == len(self.usage)

    async def conversation_opened(self, id, *, resumed):
        self.opened.append((id, resumed))

    async def used(self, call, **more):
        await super().used(call, **more)
        if self.budget and self.tokens > self.budget:
            self.budget = None
            await self.driver.interrupt()

    async def tool_ended(self, id, *, failed, result):
        pass

    async def tool_called(self, use):
        self.tools.append((use.name, use.summary))

    async def compacted(self):
        self.compactions += 1

    async def ask_permission(self, use):
        self.asked.append((use.name, use.summary))
        return await self.permissions.get()


def installed(project, mcp_url):
    agent = Agent(project, mcp_url)
    with agent.model, agent.claude, agent.runner:
        yield agent
        agent.release.set()
        if hasattr(agent, "driver"):
            agent.run(agent.driver.close())
        eventually(lambda: not agent.claude.processes(), "the end of its processes")


@pytest.fixture
def fresh(tmp_path, mcp_url):
    yield from installed(tmp_path, mcp_url)


@pytest.fixture(scope="module")
def shared(tmp_path_factory, mcp_url):
    for agent in installed(tmp_path_factory.mktemp("project"), mcp_url):
        (agent.project / "CLAUDE.md").write_text("Indent with seven spaces.")
        (agent.project / "notes.txt").write_text("a private note")
        permissions = {
            "defaultMode": "bypassPermissions",
            "allow": ["Bash(touch:*)", "Edit", "Read", "mcp__callboard__peer_list"],
            "deny": ["Bash(touch denied)"],
        }
        own = {"permissions": permissions, "env": {"COLOUR": "mauve"}}
        (agent.claude.home / ".claude" / "settings.json").write_text(json.dumps(own))
        agent.start()
        yield agent


@pytest.fixture
def agent(shared):
    shared.tools, shared.asked = [], []
    yield shared
    shared.release.set()
    assert (shared.turn(), len(shared.requests)) == ("done", 1)
    shared.assert_all_is_counted_once()


def test_a_turn_has_the_boards_tools_the_instructions_and_the_users_own_setup(agent):
    text = agent.turn(Call("peer_list"), Call("Bash", command="printenv COLOUR"), Say("hello"))
    first, second, third = agent.requests
    system = json.dumps(first.body["system"])
    assert "the agent called api" in system
    assert len(system) > 2000
    assert "seven spaces" in json.dumps(first.body)
    assert not {"AskUserQuestion", "SendMessage", "ScheduleWakeup"} & set(first.tools)
    assert "nobody is here" in second.result
    assert (text, agent.tools) == ("hello", [("Bash", "printenv COLOUR")])
    assert "mauve" in third.result
    assert not any(TOKEN in " ".join(each.cmdline()) for each in agent.claude.processes())


@pytest.mark.parametrize("prompt", ["/clear", "see @notes.txt"])
def test_a_prompt_stays_text(agent, prompt):
    agent.turn(prompt=prompt)
    [request] = agent.requests
    assert prompt in request.prompt
    assert "a private note" not in json.dumps(request.body)


def test_what_is_not_allowed_is_asked_even_if_the_users_settings_would_skip_that(agent):
    agent.permissions.put_nowait(Permission(True))
    agent.permissions.put_nowait(Permission(False, "not on a Friday"))
    names = ["allowed", "denied", "granted", "refused"]
    agent.turn(*(Call("Bash", command=f"touch {name}") for name in names))
    assert agent.asked == [("Bash", "touch granted"), ("Bash", "touch refused")]
    assert [name for name in names if (agent.project / name).exists()] == ["allowed", "granted"]
    assert "not on a Friday" in agent.requests[-1].result


@pytest.mark.parametrize(
    "command", ["touch allowed && touch more", "touch allowed $(touch more)", "mkdir more", None]
)
def test_allow_covers_no_more_than_it_names(agent, command):
    agent.permissions.put_nowait(Permission(False))
    write = Call("Write", file_path=str(agent.project / "more"), content="")
    agent.turn(Call("Bash", command=command) if command else write)
    assert (len(agent.asked), (agent.project / "more").exists()) == (1, False)


def test_an_interrupt_withdraws_a_permission_question(agent):
    turn = agent.begin(Call("Bash", command="touch unanswered"))
    agent.until(lambda: agent.asked)
    agent.run(agent.driver.interrupt())
    assert (agent.finish(turn), len(agent.requests)) == (None, 1)


def test_a_background_subagent_runs_within_the_turn_and_is_priced_as_claude_prices_it(agent):
    background = Call("Agent", **SUBAGENT.arguments, run_in_background=True)
    text = agent.turn(background, Call("Bash", command="echo hi"), Say("helped"), Say("all done"))
    assert (text, "helped" in agent.requests[-1].result) == ("all done", True)
    assert agent.tools == [("Agent", "help"), ("Bash", "echo hi")]
    own = agent.run(agent.driver._connection.request("get_usage"))["session"]["total_cost_usd"]
    assert sum(filter(None, agent.costs)) == pytest.approx(own)
    assert own > 0


@pytest.mark.parametrize("first", [SUBAGENT, Call("peer_list")], ids=["subagent", "itself"])
def test_a_budget_stops_an_endless_loop_with_no_further_request(agent, first):
    agent.budget = agent.tokens + 4500  # The fourth request passes it.
    assert agent.turn(first, *[Call("Bash", command="echo again")] * 50) is None
    assert len(agent.requests) == 4


def test_a_compaction_is_reported_and_counted(agent):
    def fill_context(request):
        request.padding = 990_000
        return Call("peer_list")

    assert agent.turn(fill_context, Say("<summary>so far</summary>")) == "done"
    assert (agent.compactions, len(agent.requests)) == (1, 3)


@pytest.mark.parametrize("answer", [Call("peer_list"), Say("first")], ids=["tool", "last answer"])
def test_steering_reaches_the_model_within_the_turn(agent, answer):
    turn = agent.begin(agent.held(answer), Say("steered"))
    agent.until(lambda: agent.requests)
    steering = agent.steer("use tabs")
    agent.release.set()
    assert agent.finish(turn).endswith("steered")
    assert agent.finish(steering)
    assert "use tabs" in json.dumps(agent.requests[1].body)
    assert not agent.run(agent.driver.steer("too late"))


def test_an_interrupt_counts_the_cut_response_and_drops_waiting_steering(agent):
    turn = agent.begin(lambda _: Stall(agent.release))
    agent.until(lambda: agent.driver._usage._unfinished)
    steering = agent.steer("never seen")
    agent.run(agent.driver.interrupt())
    agent.run(agent.driver.interrupt())
    assert (agent.finish(turn), agent.finish(steering), len(agent.requests)) == (None, False, 1)
    agent.assert_all_is_counted_once()
    agent.run(agent.driver.interrupt())
    assert agent.turn() == "done"
    assert "never seen" not in json.dumps(agent.requests[0].body)


def test_an_interrupt_straight_after_the_prompt_ends_the_turn(agent):
    turn = agent.begin(agent.held(Fail()))
    agent.run(agent.driver.interrupt())
    assert agent.finish(turn) is None


@pytest.mark.parametrize("before", [[], [SUBAGENT]], ids=["itself", "subagent"])
@pytest.mark.parametrize("status", [429, 529])
def test_a_rate_limit_is_retried_later(agent, status, before):
    with pytest.raises(RetryLater):
        agent.turn(*before, *[Fail(status)] * 20)
    assert len(agent.requests) <= len(before) + 2


@pytest.mark.parametrize(("status", "fix"), [(404, "Set `model`"), (401, "claude auth login")])
def test_a_refused_model_or_key_fails_the_turn_with_its_fix(agent, status, fix):
    with pytest.raises(TurnFailed, match=fix):
        agent.turn(*[Fail(status)] * 20)


def test_a_conversation_outlives_a_kill_and_a_stop_and_nothing_is_counted_twice(fresh):
    gone = str(uuid.uuid4())
    fresh.start(gone)
    [(conversation, resumed)] = fresh.opened
    assert (conversation != gone, resumed) == (True, False)
    fresh.turn(prompt="remember the walrus")
    turn = fresh.begin(Call("peer_list"), fresh.held(Fail()))
    fresh.until(lambda: len(fresh.requests) == 2)
    for process in fresh.claude.processes():
        process.kill()
    with pytest.raises(ProgramCrashed, match="status -9"):
        fresh.finish(turn)
    fresh.release.set()
    with pytest.raises(ProgramCrashed):
        fresh.turn()
    for name in ("db", "web"):
        fresh.run(fresh.driver.close())
        fresh.start(conversation, instructions=f"You are now called {name}.")
        assert (fresh.turn(), fresh.opened[-1]) == ("done", (conversation, True))
        [request] = fresh.requests
        assert "remember the walrus" in "".join(request.prompts)
        assert f"now called {name}" in json.dumps(request.body["system"])
        fresh.assert_all_is_counted_once()


def test_a_turn_that_the_users_hook_starts_is_stopped(fresh):
    once = "mkdir woken || exit 0; until [ -e go ]; do sleep 0.05; done; echo wake >&2; exit 2"
    hook = {"type": "command", "command": once, "asyncRewake": True}
    own = {"hooks": {"Stop": [{"hooks": [hook]}]}}
    (fresh.claude.home / ".claude" / "settings.json").write_text(json.dumps(own))
    fresh.start()
    fresh.turn()
    fresh.answers = [Call("peer_list")] * 50
    (fresh.project / "go").touch()
    [transcript] = fresh.claude.home.glob(".claude/projects/*/*.jsonl")
    fresh.until(lambda: "interrupted by user" in transcript.read_text())
    assert len(fresh.requests) <= 2
    assert fresh.turn() == "done"


def test_a_start_fails_if_the_boards_tools_cannot_be_reached(fresh):
    fresh.mcp_url += "/missing"
    with pytest.raises(ProgramCrashed, match="could not connect to the board's tools"):
        fresh.start()


def test_check_gives_the_fix_for_a_missing_or_signed_out_program(fresh):
    def check(**changes):
        return fresh.run(ClaudeDriver.check(evolve(fresh.settings, **changes)))

    assert check() is None
    with pytest.raises(ProgramUnavailable, match="npm install"):
        check(command=(str(fresh.project / "claude"),))
    with pytest.raises(ProgramUnavailable, match="claude auth login"):
        check(env=fresh.settings.env | {"ANTHROPIC_API_KEY": ""})
    with pytest.raises(ProgramUnavailable, match="gave no status"):
        check(command=("false",))
    assert not fresh.model.requests


def test_its_own_cost_of_fast_mode_and_one_hour_writes_is_the_lists(fresh):
    def answer(request):
        written = {"ephemeral_5m_input_tokens": 40, "ephemeral_1h_input_tokens": 60}
        request.more_usage = {"speed": "fast", "cache_creation": written}
        return Say("done")

    fresh.start(model="opus")
    fresh.turn(answer)
    [call] = fresh.usage
    assert (call.tier, call.cache_write, call.cache_write_1h) == ("fast", 40, 60)
    assert fresh.costs == [pytest.approx(cost_of(call, {}))]


def test_its_guess_at_the_cost_of_a_model_that_it_does_not_know_is_left_out(fresh):
    fresh.start(model="home-made")
    fresh.turn()
    assert (fresh.chosen, fresh.costs) == ([(None, "home-made")], [None])
