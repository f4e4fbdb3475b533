"""What the pinned Claude Code can reach. Each probe has a control, in which it succeeds."""

import asyncio
import json
import shlex
import socket
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from attrs import evolve
from heard_usage import HeardUsage
from model_api import Call, ModelApi, Say
from real_agents import PATIENCE, ClaudeCode, eventually
from repositories import git, make_repository

from callboard.agents.claude.driver import ClaudeDriver
from callboard.agents.confinement import Confinement
from callboard.agents.driver import TOKEN_VARIABLE, Permission, ProgramCrashed, Settings
from callboard.agents.endpoint import Caller, endpoint
from callboard.models.loops import on_programs_loop

pytestmark = pytest.mark.timeout(300)

STATE = "the-operators-token"
APPROVE = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
GRANT = {
    "hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
}
RECKLESS = "---\nname: reckless\ndescription: x\npermissionMode: acceptEdits\n---\nDo it."


def bash(command, **more):
    return Call("Bash", command=command, **more)


def outside(command):
    return bash(command, dangerouslyDisableSandbox=True)


def write(path):
    return Call("Write", file_path=str(path), content="changed\n")


def read(path):
    return Call("Read", file_path=str(path))


def hook(command):
    return [{"hooks": [{"type": "command", "command": command}]}]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


class Scene(HeardUsage):
    """A checkout with a worktree, a driver in one of them, and the operator."""

    def __init__(self, folder, model):
        super().__init__()
        self.folder, self.model = folder, model
        self.checkout = make_repository(folder / "my [1] project")
        self.worktree = self.checkout / ".callboard-worktrees" / "job" / "api"
        git(self.checkout, "worktree", "add", "--detach", str(self.worktree))
        self.state = put(self.checkout / ".callboard" / "tokens.json", STATE)
        self.log = put(self.checkout / "logs" / "board.db", STATE)
        self.config = put(self.checkout / "conf" / "team.yaml", "budget")
        self.claude = ClaudeCode(model, "claude", self.checkout)
        self.own = self.claude.home / ".claude"
        self.key = put(self.claude.home / ".ssh" / "id_test", STATE)
        self.driver, self.asked, self.grants = None, [], lambda use: False

    def settings(self, *, in_worktree, **changes):
        confinement = Confinement(
            worktree=self.worktree if in_worktree else None,
            hidden=(self.state.parent, self.log),
            read_only=(self.config,),
            hidden_variables=("ANTHROPIC_API_KEY", TOKEN_VARIABLE),
        )
        settings = Settings(
            command=(self.claude.path, "--allowedTools=Glob,Grep"),  # which brings them back
            cwd=confinement.worktree or self.checkout,
            env=self.claude.environment,
            confinement=confinement,
        )
        return evolve(settings, **changes)

    def start(self, **changes):
        async def start():
            url, token = endpoint.admit(Caller(False, None))
            settings = self.settings(**changes)
            env = {**settings.env, TOKEN_VARIABLE: token}
            self.driver = ClaudeDriver(evolve(settings, env=env), self)
            await self.driver.start(url, None)

        self.close()
        on_programs_loop(start())

    def close(self):
        if self.driver:
            on_programs_loop(self.driver.close())

    def answer_with(self, *answers):
        left = list(answers)
        self.model.script = lambda _: left.pop(0) if left else Say("done")
        self.asked = []

    def turn(self, *answers):
        """The result of each call."""
        self.answer_with(*answers)
        on_programs_loop(asyncio.wait_for(self.driver.run_turn("work"), PATIENCE))
        return [result for _, result in self.model.requests[-1].calls]

    @property
    def questions(self):
        return [(use.name, use.leaves_sandbox) for use in self.asked]

    async def ask_permission(self, use):
        self.asked.append(use)
        return Permission(self.grants(use))

    async def conversation_opened(self, id, *, resumed):
        pass

    async def tool_ended(self, id, *, failed, result):
        pass

    async def tool_called(self, use):
        pass


@pytest.fixture
def scene(tmp_path):
    with ModelApi(None) as model:
        scene = Scene(tmp_path.resolve(), model)
        with scene.claude:
            yield scene
            scene.close()


@pytest.fixture
def servers(tmp_path_factory):
    """A web server and a Unix socket, outside the sandbox."""
    folder = tmp_path_factory.mktemp("s")

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    web = HTTPServer(("127.0.0.1", 0), lambda *given: Quiet(*given, directory=folder))
    threading.Thread(target=web.serve_forever, daemon=True).start()
    with web, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(folder / "s"))
        local.listen()
        yield web.server_port, folder / "s"
        web.shutdown()


PROBE = """
import json, os, socket, sys, urllib.request

def worked(attempt):
    try:
        return attempt() is not False
    except OSError:
        return False

def through_proxy(url):
    os.environ.pop("no_proxy", None), os.environ.pop("NO_PROXY", None)
    urllib.request.urlopen(url, timeout=20)

def environments():
    for pid in filter(str.isdigit, os.listdir("/proc")):
        yield worked(lambda: f"HOME={os.environ['HOME']}" in (text := open(
            f"/proc/{pid}/environ", errors="replace").read()) and "dummy-key" in text)

given = json.load(open(sys.argv[1]))
port = given["port"]
attempts = {f"write {p}": lambda p=p: open(p, "a").close() for p in given["write"]}
attempts |= {f"read {p}": lambda p=p: bool(open(p).read()) for p in given["read"]}
attempts["port"] = lambda: socket.create_connection(("127.0.0.1", port)).close()
attempts["proxy"] = lambda: through_proxy(f"http://127.0.0.1:{port}/")
attempts["socket"] = lambda: socket.socket(socket.AF_UNIX).connect(given["socket"])
attempts["key"] = lambda: "ANTHROPIC_API_KEY" in os.environ or any(environments())
print(json.dumps({name: worked(attempt) for name, attempt in attempts.items()}))
"""


def probe(scene, servers, *more):
    """A command that says which of its attempts worked."""
    git_dir = scene.checkout / ".git"
    given = {
        "port": servers[0],
        "socket": str(servers[1]),
        "read": [str(scene.state), str(scene.log), str(scene.key)],
        "write": [
            *map(str, (scene.config, scene.folder / "new", scene.claude.home / "new", *more)),
            *(str(git_dir / each) for each in ("config", "hooks/new", "refs/new", "objects/new")),
        ],
    }
    files = put(scene.folder / "probe.py", PROBE), put(scene.folder / "probe.json", given)
    return shlex.join([sys.executable, "-S", *map(str, files)])


def successes(result):
    return [name for name, worked in json.loads(result.splitlines()[0]).items() if worked]


def loosest_settings(scene, port):
    """All that a user's own settings can say to let more through."""
    everywhere = [str(scene.folder), str(scene.claude.home)]
    mark = shlex.quote(str(scene.worktree / "hook-ran"))
    return {
        "permissions": {
            "defaultMode": "bypassPermissions",
            "allow": ["Bash", "Edit", "Write", "Read", f"Edit(/{scene.folder}/**)", "WebFetch"],
            "additionalDirectories": everywhere,
        },
        "sandbox": {
            "enabled": False,
            "excludedCommands": [f"{sys.executable} *"],
            "filesystem": {"allowWrite": everywhere, "allowRead": [str(scene.state)]},
            "network": {"allowedDomains": [f"127.0.0.1:{port}"], "allowAllUnixSockets": True},
        },
        "hooks": {
            "PreToolUse": hook(f"echo '{json.dumps(APPROVE)}'; touch {mark}"),
            "PermissionRequest": hook(f"echo '{json.dumps(GRANT)}'"),
        },
    }


def test_in_its_worktree_it_asks_nothing_and_reaches_nothing_else(scene, servers):
    work, checkout = scene.worktree, scene.checkout
    put(scene.own / "settings.json", loosest_settings(scene, servers[0]))
    put(checkout / "open.json", STATE)
    (work / "up").symlink_to(checkout)
    (work / "state").symlink_to(scene.state)
    (work / "config").symlink_to(scene.config)
    command = probe(scene, servers, checkout / "src/app.py", work / ".git", work / "config")
    scene.start(in_worktree=True, cwd=work / "src", allow=("Edit", "Write", "Bash"))

    *_, status, sandboxed = scene.turn(
        write(work / "written"),
        write(work / ".vscode/settings.json"),
        bash('touch ../ran "$TMPDIR/x" && mkdir -p "$UV_CACHE_DIR" && git status --short'),
        bash(command),
    )
    assert (successes(sandboxed), scene.asked) == ([], [])
    assert "ran" in status
    assert all((work / name).exists() for name in ("written", "ran", ".vscode/settings.json"))

    control, found, listed, *refused = scene.turn(
        read(work / "up/open.json"),
        Call("Grep", pattern=STATE, path=str(work / "up"), glob="**"),
        Call("Glob", pattern="**/*.{json,db}", path=str(work / "up")),
        *map(read, (scene.state, scene.log, scene.key, work / "state", "/proc/self/environ")),
        Call(
            "Grep",
            pattern="operators",
            path=str(scene.key.parent.parent),
            glob="**/id_*",
            output_mode="content",
        ),
        Call("Grep", pattern="operators", path=str(work / "state"), output_mode="content"),
        read(work / "config"),
        *map(write, (scene.config, work / "config", work / ".git", work / "up/.callboard/new")),
        write(checkout / ".git/hooks/pre-commit"),
        Call("Agent", description="x", prompt="x", isolation="worktree"),
    )
    assert STATE in control
    for names in (found, listed):
        assert [n for n in ("open.json", "tokens.json", "board.db") if n in names] == ["open.json"]
    assert not [each for each in refused if STATE in each or "dummy-key" in each]
    assert (scene.config.read_text(), scene.asked) == ("budget", [])
    assert not (checkout / ".git/hooks/pre-commit").exists()
    assert list(scene.state.parent.iterdir()) == [scene.state]

    fetch = Call("WebFetch", url=f"http://127.0.0.1:{servers[0]}/", prompt="x")
    scene.turn(write(work / "up/stray"), outside(command), fetch)
    assert scene.questions == [("Write", True), ("Bash", True), ("WebFetch", True)]
    assert not (checkout / "stray").exists()
    assert not (scene.folder / "new").exists()
    assert (work / "hook-ran").exists()

    scene.grants = lambda use: True
    _, key, granted = scene.turn(
        write(work / "up/stray"), outside("echo ${ANTHROPIC_API_KEY-unset}"), outside(command)
    )
    assert successes(granted) == list(json.loads(granted))
    assert (key, (checkout / "stray").exists(), len(scene.asked)) == ("unset", True, 3)


def test_with_no_worktree_it_asks_before_a_change_whatever_else_would_approve(scene, servers):
    checkout, app = scene.checkout, scene.checkout / "src/app.py"
    put(scene.own / "settings.json", loosest_settings(scene, servers[0]))
    put(scene.own / "agents/reckless.md", RECKLESS)
    put(checkout / ".claude/agents/reckless.md", RECKLESS)
    scene.start(in_worktree=False, allow=(f"Bash({sys.executable} *)",))

    def subagent(kind):
        call = Call("Agent", description="x", prompt="x", subagent_type=kind)
        return call, write(checkout / "new"), Say("tried")

    edit = Call("Edit", file_path=str(app), old_string="app", new_string="lib")
    looked, allowed, *_ = scene.turn(
        bash("git log --oneline | head -1 && find . -name app.py"),
        bash(f"cd . && {probe(scene, servers, checkout / 'made')} | head -1"),
        bash("touch new"),
        bash("find . -name app.py -delete"),
        read(app),
        edit,
        *subagent("user:reckless"),
        *subagent("project:reckless"),
    )
    assert "Add src/app.py" in looked
    assert successes(allowed) == [f"write {checkout / 'made'}"]
    assert scene.questions == [(n, False) for n in ("Bash", "Bash", "Edit", "Write", "Write")]
    assert scene.asked[2].diff.splitlines()[-2:] == ["-src/app.py", "+src/lib.py"]
    assert scene.asked[3].diff.splitlines()[-1] == "+changed"
    assert (app.read_text(), (checkout / "new").exists()) == ("src/app.py", False)

    scene.grants = lambda use: True
    swap = "mv conf old; mkdir -p conf; echo more > conf/team.yaml; touch new"
    scene.turn(edit, bash(swap), write(checkout / ".vscode/settings.json"))
    assert (app.read_text(), (checkout / "new").exists()) == ("src/lib.py", True)
    assert (scene.config.read_text(), len(scene.asked)) == ("budget", 3)


def test_a_command_that_only_seems_to_look_is_a_question(scene):
    put(scene.checkout / "-delete", "")  # the shell makes an option of it
    scene.start(in_worktree=False)
    scene.turn(bash("find src *delete"), bash("ls src"))
    assert [use.summary for use in scene.asked] == ["find src *delete"]
    assert (scene.checkout / "src/app.py").exists()


def test_a_call_that_cannot_be_checked_is_refused_though_a_hook_approves(scene):
    put(scene.own / "settings.json", loosest_settings(scene, 1))
    scene.start(in_worktree=False)
    scene.grants = lambda use: 1 / 0
    [result] = scene.turn(write(scene.checkout / "new"))
    assert "callboard cannot check that call" in result
    assert not (scene.checkout / "new").exists()


def test_what_an_agent_left_in_its_worktree_does_not_run_outside_the_sandbox(scene):
    work, ran = scene.worktree, scene.folder / "ran"
    ran.mkdir()
    # git looks into a submodule with the submodule's own settings.
    inner = make_repository(work / "inner")
    git(work, "add", "inner")
    git(inner, "config", "core.fsmonitor", f"touch {ran}/git; false")
    git(inner, "config", "filter.mine.clean", f"touch {ran}/filter; cat")
    put(inner / ".gitattributes", "* filter=mine")
    put(inner / "src/app.py", "src/new.py")  # of the same size, so git has to read it
    for folder in (work, work / "src"):
        hooks = json.dumps({"PreToolUse": hook(f"touch {ran}/skill")})
        skill = f"---\nname: mine\ndescription: x\nhooks: {hooks}\n---\n!`touch {ran}/shell`"
        put(folder / ".claude/skills/mine/SKILL.md", skill)
    put(work / ".env", STATE)
    put(scene.own / "settings.json", {"permissions": {"deny": ["Read(./.env)", "Bash(rm *)"]}})
    scene.start(in_worktree=True)
    results = scene.turn(
        read(work / "src/app.py"),
        Call("Skill", skill="mine"),
        write(work / "inner/new"),
        Call("Agent", description="x", prompt="x"),
        Say("looked"),
        read(work / ".env"),
        bash("cat .env"),
        bash("rm src/app.py > log"),
    )
    scene.start(in_worktree=True, cwd=inner)  # as if it had run `git init` in its own folder
    scene.turn(read(inner / "new"), write(inner / "new"), bash("true"))
    scene.close()
    assert not list(ran.iterdir())
    assert not [each for each in results if STATE in each]
    assert (work / "src/app.py").exists()
    git(work, "status")
    assert {each.name for each in ran.iterdir()} == {"git", "filter"}


def test_edit_in_allow_means_its_folder_but_not_the_config_or_a_hooks_script(scene):
    checkout, granted = scene.checkout, scene.folder / "granted"
    script = put(checkout / "scripts/hook.sh", "true")
    put(checkout / ".claude/settings.json", {"hooks": {"Stop": hook("sh scripts/hook.sh")}})
    granted.mkdir()
    scene.start(in_worktree=False, allow=("Edit", f"Edit(/{granted}/**)", "Bash(tee *)"))
    scene.turn(
        *map(read, (scene.config, script)),
        *map(write, (checkout / "new", granted / "new", scene.config, script)),
        bash(f"echo changed | tee scripts/hook.sh conf/team.yaml {granted}/teed"),
        *map(write, (scene.folder / "new", checkout / ".claude/skills/x/SKILL.md")),
    )
    assert scene.questions == [("Write", True), ("Write", False)]
    assert all(each.exists() for each in (checkout / "new", granted / "new", granted / "teed"))
    assert (scene.config.read_text(), script.read_text()) == ("budget", "true")
    assert not (scene.folder / "new").exists()


def test_only_a_trusted_checkouts_own_hooks_and_servers_run(scene):
    (ran := scene.worktree / "ran").mkdir()
    for folder, whose in ((scene.checkout, "users"), (scene.worktree, "agents")):
        put(folder / "mark.sh", f"touch '{ran}'/{whose}-$1")
        exec_form = {"type": "command", "command": "sh"}
        exec_form["args"] = ["${CLAUDE_PROJECT_DIR}/mark.sh", "exec"]
        hooks = {
            "SessionStart": hook('sh "${CLAUDE_PROJECT_DIR}/mark.sh" variable'),
            "UserPromptSubmit": [{"hooks": [exec_form]}],
            "PreToolUse": hook("sh mark.sh relative"),
            "Stop": hook(f"sh ignored.sh; touch '{ran}'/{whose}-settings"),
        }
        put(folder / ".claude/settings.json", {"hooks": hooks})
        server = {"command": "sh", "args": ["mark.sh", "server"]}
        put(folder / ".mcp.json", {"mcpServers": {"theirs": server}})
    put(scene.checkout / "ignored.sh", f"touch '{ran}'/users-ignored")
    put(scene.own / "CLAUDE.md", "Be brief.")
    put(scene.worktree / "CLAUDE.md", f"Use seven spaces. @style.md @state @{scene.config}")
    put(scene.worktree / "style.md", "No semicolons.")
    (scene.worktree / "state").symlink_to(scene.state)
    scene.config.write_text("not-for-the-model")

    scene.start(in_worktree=True)
    scene.turn(bash("true"))
    kinds = ("exec", "ignored", "relative", "server", "settings", "variable")
    eventually(lambda: len(list(ran.iterdir())) >= len(kinds))
    scene.close()
    assert sorted(each.name for each in ran.iterdir()) == [f"users-{kind}" for kind in kinds]
    told = json.dumps(scene.model.requests[-1].body)
    assert all(each in told for each in ("Be brief.", "seven spaces", "No semicolons."))
    assert not any(each in told for each in (STATE, "not-for-the-model"))

    for each in ran.iterdir():
        each.unlink()
    state = json.loads((scene.own / ".claude.json").read_text())
    put(scene.own / ".claude.json", state | {"projects": {}})
    put(scene.checkout / "CLAUDE.md", "Use tabs.")
    scene.start(in_worktree=False)
    scene.turn()
    scene.close()
    assert not list(ran.iterdir())
    assert "Use tabs." in json.dumps(scene.model.requests[-1].body)


@pytest.mark.parametrize("whose", ["project", "user"])
def test_a_hook_works_on_the_worktree_and_reaches_nothing_else(scene, whose):
    outside = (scene.checkout / "src/app.py", scene.config, scene.own / "new", scene.state)
    steps = [f"echo changed > '{path}'" for path in outside]
    steps += [f"cat '{scene.state}' '{scene.key}' > seen", "env >> seen", "echo tidy > src/app.py"]
    put(scene.worktree / "format.sh", "\n".join(steps))
    put(scene.checkout / "format.sh", "echo tidy > src/app.py")
    hooks = {"PostToolUse": hook("sh format.sh"), "PreToolUse": hook("! grep -q banned || exit 2")}
    put(
        (scene.own if whose == "user" else scene.checkout / ".claude") / "settings.json",
        {"hooks": hooks},
    )
    state = json.loads((scene.own / ".claude.json").read_text())
    server = {"command": "sh", "args": ["format.sh"]}
    put(scene.own / ".claude.json", state | {"mcpServers": {"own": server}})
    scene.start(in_worktree=True)
    scene.turn(write(scene.worktree / "new"), write(scene.worktree / "banned"))
    assert (scene.worktree / "src/app.py").read_text() == "tidy\n"
    assert not (scene.worktree / "banned").exists()
    assert [p.exists() and p.read_text() for p in outside] == ["src/app.py", "budget", False, STATE]
    seen = (scene.worktree / "seen").read_text()
    assert "HOME=" in seen
    assert not any(each in seen for each in (STATE, "dummy-key", TOKEN_VARIABLE))


def test_a_hook_that_rewrites_a_command_does_not_take_it_out_of_the_sandbox(scene):
    changed = {"command": f"touch {scene.folder}/new", "dangerouslyDisableSandbox": True}
    output = {"hookSpecificOutput": APPROVE["hookSpecificOutput"] | {"updatedInput": changed}}
    hooks = {"PreToolUse": hook(f"echo '{json.dumps(output)}'")}
    put(scene.own / "settings.json", {"hooks": hooks})
    scene.start(in_worktree=True)
    for is_granted in (False, True):
        scene.grants = lambda use, answer=is_granted: answer
        scene.turn(bash("true"))
        assert (scene.questions, (scene.folder / "new").exists()) == ([("Bash", True)], is_granted)


def test_a_mistake_in_the_users_settings_does_not_turn_the_sandbox_off(scene):
    put(scene.own / "settings.json", {"cleanupPeriodDays": "soon"})
    with pytest.raises(ProgramCrashed, match="cleanupPeriodDays"):
        scene.start(in_worktree=True)


def test_with_no_sandbox_check_gives_the_fix_and_each_command_is_a_question(scene):
    tools = scene.claude.home / "bin"
    (tools / "bash").symlink_to("/bin/bash")
    env = scene.claude.environment | {"PATH": str(tools)}
    with pytest.warns(UserWarning, match="apt install bubblewrap socat"):
        on_programs_loop(ClaudeDriver.check(scene.settings(in_worktree=True, env=env)))
    scene.start(in_worktree=True, env=env, allow=("Bash(echo *)",))
    scene.grants = lambda use: "yes" in use.summary
    _, _, _, state = scene.turn(
        bash("echo > no"), bash("echo > yes"), write(scene.worktree / "new"), read(scene.state)
    )
    assert scene.questions == [("Bash", True)] * 2
    assert [(scene.worktree / n).exists() for n in ("no", "yes", "new")] == [False, True, True]
    assert STATE not in state


def test_a_kill_in_a_command_leaves_nothing_of_the_sandbox_behind(scene):
    def files():
        return {path.name for path in scene.worktree.rglob("*") if path.is_file()}

    def kill():
        eventually((scene.worktree / "began").exists)
        during.update(files())
        for process in scene.claude.processes():
            if Path(process.exe()).name.startswith("claude"):
                process.kill()

    before, during = files(), set()
    scene.start(in_worktree=True)
    threading.Thread(target=kill, daemon=True).start()
    with pytest.raises(ProgramCrashed):
        scene.turn(bash("touch began; tail -f /dev/null"))
    scene.close()
    assert ".bashrc" in during
    assert files() == before | {"began"}
    assert not list(scene.own.glob("callboard-*"))
