"""The pinned Claude Code and Codex, set up by the guide's steps, against a scripted model."""

import contextlib
import json
import re
import shlex
import subprocess
import threading
from pathlib import Path

import pytest
from model_api import Call, Fail, ModelApi, Say
from real_agents import PATIENCE, ClaudeCode, Codex, eventually

from callboard.server.project.client import NoServer, as_operator
from callboard.server.project.home import FOLDER, Home

pytestmark = pytest.mark.timeout(900)

GUIDE = (Path(__file__).parents[4] / "docs/guides/agents.md").read_text("utf-8")
STEPS = re.search(r"```sh\n(callboard setup .*?)```", GUIDE, re.DOTALL)[1]
COMMANDS = [shlex.split(line, comments=True) for line in STEPS.splitlines() if line]
WAKE = "Read with peer_inbox"


class Team:
    """Each agent's model reads its mail when told to, acts on it, and acknowledges it."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.home = Home(folder / FOLDER)
        self.model = stack.enter_context(ModelApi(self._script))
        self.users, self.terminals = {}, {}
        self.read = {"lead": [], "api": [], "db": []}  # the bodies that each model was shown
        self.failing = False
        self.hanging, self._released = threading.Event(), threading.Event()
        stack.callback(self._released.set)
        self._tripped = set()

    def _script(self, request):
        if not request.tool("peer_inbox"):
            return Say("no tools")
        if self.failing:
            return Fail()
        if "Do the subtask" in request.prompt and WAKE not in request.prompt:
            return Say("subtask done")
        if not request.calls:
            is_told = WAKE in request.prompt or "Read your" in request.prompt
            return Call("peer_inbox") if is_told else Say("idle now")
        return self._act(request)

    def _act(self, request):
        last = max(n for n, (tool, _) in enumerate(request.calls) if tool.endswith("peer_inbox"))
        text = request.calls[last][1]
        page = json.JSONDecoder().raw_decode(text[text.index("{") :])[0]
        bodies = [message["body"] for message in page.get("messages", ())]
        if not bodies:
            return Say("idle now")
        done = len(request.calls) - last - 1
        if not done:
            self.read[request.agent] += bodies
        for body in {"hang", "fail"}.intersection(bodies) - self._tripped:
            self._tripped.add(body)
            if body == "hang":
                self.hanging.set()
                self._released.wait(PATIENCE)
            else:
                self.failing = True
            return Fail()
        actions = [action for body in bodies if (action := _action(request, body))]
        return [*actions, Call("peer_inbox", ack=page["cursor"])][done]

    def user(self, alias):
        if alias not in self.users:
            kind = Codex if _start_command(alias)[0] == "codex" else ClaudeCode
            self.users[alias] = self._stack.enter_context(kind(self.model, alias, self.folder))
        return self.users[alias]

    def set_up(self, alias):
        for command in COMMANDS:
            if command[:2] == ["callboard", "setup"]:
                done = self.user(alias).shell(command)
                assert done.returncode == 0, done.stderr

    def start(self, alias, *arguments):
        is_first, user = alias not in self.terminals, self.user(alias)
        arguments = arguments or _start_command(alias)[1:]
        self.terminals[alias] = terminal = user.open(*arguments, CALLBOARD_ALIAS=alias)
        if is_first and user.name == "codex":
            terminal.await_text("Trust all and continue")
            terminal.press("Down", "Enter")
        return terminal

    def command(self, *arguments):
        return next(iter(self.users.values())).shell(["callboard", *arguments])

    def send(self, alias, body):
        done = self.command("send", alias, body)
        assert done.returncode == 0, done.stdout + done.stderr

    def peers(self):
        with contextlib.suppress(NoServer), as_operator(self.home) as operator:
            return {peer["alias"]: peer for peer in operator.get("/api/peers")["peers"]}
        return {}

    def until(self, condition, what):
        try:
            eventually(condition, what)
        except AssertionError as error:
            error.add_note(f"read: {self.read}")
            for terminal in self.terminals.values():
                error.add_note(re.sub(r"\s*\n", "\n", terminal.screen))
            raise

    def await_handled(self, alias, body, times=1):
        self.until(lambda: self.read[alias].count(body) >= times, f"{alias} to read {body!r}")
        self.until(lambda: not self.peers()[alias]["waiting"], f"{alias} to acknowledge {body!r}")

    def served(self, alias):
        """A request with no tools names the conversation, and is in no transcript."""
        return sum(request.tokens for request in self.model.requests_of(alias) if request.tools)

    def charged(self):
        usage = json.loads(self.command("usage", ".callboard/board.db", "--json").stdout)
        return {alias: row["tokens"] for alias, row in usage["sessions"].items()}

    def await_tokens(self, *aliases):
        def are_equal():
            charged = self.charged()
            return all(charged.get(alias) == self.served(alias) > 0 for alias in aliases)

        try:
            self.until(are_equal, "the board's tokens to equal those served")
        except AssertionError as error:
            error.add_note(f"{self.charged()}, not {[self.served(alias) for alias in aliases]}")
            raise


def _action(request, body):
    if body.startswith("plan the release"):
        return Call("peer_send", to="#team", message="do your part")
    if body == "do your part":
        return Call("peer_send", to="#team", message=f"{request.agent} is done")
    if body == "delegate" and request.tool("spawn_agent"):
        return Call("spawn_agent", message="Do the subtask")
    if body == "delegate":
        return Call("Agent", description="subtask", prompt="Do the subtask")
    return None


def _start_command(alias):
    return next(words[1:] for words in COMMANDS if words[0] == f"CALLBOARD_ALIAS={alias}")


@pytest.fixture
def team(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Team(tmp_path.resolve(), stack)


def test_two_claude_codes_and_a_codex_work_as_a_star_and_report_their_tokens(team):
    aliases = "lead", "api", "db"
    team.set_up("lead")
    for alias in aliases:
        team.start(alias)
    team.until(lambda: all(team.peers().get(a, {}).get("online") for a in aliases), "the team")
    assert not team.model.requests_of("lead")

    assert team.user("lead").shell(COMMANDS[-1]).returncode == 0
    for alias in "api", "db":
        team.await_handled("lead", f"{alias} is done")
        team.await_handled(alias, "do your part")
        assert team.read[alias] == ["do your part"]
        team.send(alias, "delegate")
        team.await_handled(alias, "delegate")
        team.until(
            lambda alias=alias: any(
                "Do the subtask" in request.prompt and WAKE not in "".join(request.prompts)
                for request in team.model.requests_of(alias)
                if request.tools
            ),
            f"the subagent of {alias}",
        )
    team.await_tokens(*aliases)


@pytest.mark.parametrize(
    ("alias", "resume"), [("api", ["--continue"]), ("db", ["resume", "--last", "--no-daemon"])]
)
def test_an_agent_wakes_after_an_api_error_a_kill_and_a_resume(team, alias, resume):
    team.set_up(alias)
    terminal = team.start(alias)
    team.until(lambda: team.peers().get(alias, {}).get("online"), "the agent")
    team.send(alias, "hello")
    team.await_handled(alias, "hello")

    team.send(alias, "fail")
    terminal.await_text("scripted failure")
    team.failing = False
    team.await_handled(alias, "fail", times=2)

    team.send(alias, "hang")
    team.until(team.hanging.is_set, "the model to read its mail")
    team.until(lambda: _has_saved(team.user(alias), "hang"), "the transcript")
    terminal.kill()
    terminal = team.start(alias, *resume)
    team.await_handled(alias, "hang", times=2)

    team.await_tokens(alias)
    terminal.kill()
    team.send(alias, "while you were away")
    team.start(alias, *resume)
    team.await_handled(alias, "while you were away")
    team.await_tokens(alias)
    doctor = team.user(alias).shell(["callboard", "doctor", "--json"])
    findings = json.loads(doctor.stdout)["findings"]
    assert [each["fix"] for each in findings if each["subject"] == team.user(alias).name] == [None]


def test_codex_wakes_in_its_daemon_too(team):
    team.set_up("db")
    terminal = team.start("db", "Read your mail")
    team.until(lambda: team.peers().get("db", {}).get("online"), "the agent")
    terminal.await_text("idle now")
    team.send("db", "hello")
    team.await_handled("db", "hello")


def _has_saved(user, body):
    """A kill before the program has written a call down would lose that call's tokens."""
    return any(f'\\"{body}\\"' in path.read_text() for path in user.home.rglob("*.jsonl"))


@pytest.mark.parametrize(
    ("alias", "arguments"),
    [("api", ["-p"]), ("api", []), ("db", ["exec", "--skip-git-repo-check", "-m", "gpt-5"])],
)
def test_a_one_shot_run_has_its_tools_and_reports_its_tokens_and_no_hook_waits(
    team, alias, arguments
):
    team.set_up(alias)
    if alias == "db":
        team.start(alias, "--no-daemon").await_text("Ask Codex")  # to trust the hooks
        team.terminals.pop(alias).kill()
    done = team.user(alias).run(*arguments, "Read your mail", CALLBOARD_ALIAS=alias)
    assert (done.returncode, done.stdout.strip()) == (0, "idle now"), done.stderr
    assert not (team.home.path / f"hook-{alias}.json").exists()
    team.await_tokens(alias)
    usage = json.loads(team.command("usage", ".callboard/board.db", "--json").stdout)
    assert usage["sessions"][alias]["cost"] > 0


def test_claude_code_under_an_editor_starts_and_wakes_after_a_turn(team):
    team.set_up("api")
    user, formats = team.user("api"), ["--input-format=stream-json", "--output-format=stream-json"]
    with subprocess.Popen(
        [user.path, *formats, "--verbose"],
        cwd=team.folder,
        env=user.environment | {"CALLBOARD_ALIAS": "api"},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            prompt = {"type": "user", "message": {"role": "user", "content": "hi"}}
            print(json.dumps(prompt), file=process.stdin, flush=True)
            team.until(lambda: team.served("api") and "api" in team.peers(), "its first turn")
            team.send("api", "hello")
            team.await_handled("api", "hello")
        finally:
            process.kill()
