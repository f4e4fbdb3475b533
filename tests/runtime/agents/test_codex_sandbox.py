"""What Codex and codex-acp can reach, with the pinned programs and a scripted model."""

import asyncio
import base64
import json
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import real_agents
from attrs import evolve
from heard_usage import HeardUsage
from mcp_stub import mcp_stub
from model_api import Call, ModelApi, Say

from callboard.agents.acp.driver import AcpDriver
from callboard.agents.codex.driver import CodexDriver
from callboard.agents.codex.server import AppServer
from callboard.agents.confinement import Confinement
from callboard.agents.driver import TOKEN_VARIABLE, Permission, Settings

pytestmark = [pytest.mark.integration, pytest.mark.timeout(300)]
both = pytest.mark.parametrize("user", ["codex", "codex-acp"], indirect=True)

YES, NO = Permission(True), Permission(False, "No.")
BUDGET = "job_budget: {cost: 5}\n"
PICTURE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
LAX = 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n'


class User(HeardUsage):
    """Has a project with a worktree and a state folder, and listens to a driver."""

    def __init__(self, model, program, url):
        super().__init__()
        self.model, self.program, self.url = model, program, url
        self.project, self.home = program.project, Path(program.environment["CODEX_HOME"])
        self.worktree, self.outside = self.project / "work", self.project.parent / "outside"
        self.state, self.config = self.project / "state", self.project / "team.yaml"
        self.driver = CodexDriver if program.name == "codex" else AcpDriver
        self.asked, self.answers, self.opened = [], [], []
        write(self.state / "token", "PLUM\n")
        (self.state / "a.png").write_bytes(PICTURE)
        write(self.outside / "note", "APPLE\n")
        (self.outside / "a.png").write_bytes(PICTURE)

    def configure(self, first="", last="", without=""):
        path = self.home / "config.toml"
        path.write_text(f"{first}\n{path.read_text().replace(without, '')}\n{last}")

    def settings(self, *, worktree, **changes):
        variables = {TOKEN_VARIABLE: "the-token", "CLOUD_SECRET": "PEAR", "COLOUR": "LIME"}
        confinement = Confinement(
            worktree=self.worktree if worktree else None,
            hidden=(self.state,),
            read_only=(self.config,),
            hidden_variables=("CLOUD_SECRET", "SCRIPTED_KEY"),
        )
        return Settings(
            command=(self.program.path,),
            cwd=self.worktree if worktree else self.project,
            env=self.program.environment | variables,
            confinement=confinement,
            **changes,
        )

    def run(self, calls, *, conversation=None, **settings):
        """One turn, in which the model makes each call. It gives what each one returned."""
        remaining, self.requests = iter(calls.values()), []

        def script(request):
            if not request.tool("board_one"):  # codex-acp asks for a title
                return Say("a title")
            self.requests.append(request)
            return next(remaining, Say("done"))

        async def turn():
            driver = self.driver(self.settings(**settings), self)
            try:
                await driver.start(f"{self.url}/board", conversation)
                assert await driver.run_turn("go") == "done"
                self.environments = [each.environ() for each in self.program.processes()]
            finally:
                await driver.close()

        self.model.script = script
        asyncio.run(turn())
        results = (last_output(request) for request in self.requests[1:])
        return dict(zip(calls, results, strict=True))

    def trust_hooks(self):
        """As the user does in Codex's own terminal."""

        async def listed():
            settings = evolve(self.settings(worktree=False), command=(real_agents.pinned("codex"),))
            server = await AppServer.start(settings)
            try:
                await server.initialize()
                return (await server.request("hooks/list", cwds=[str(self.project)]))["data"][0]
            finally:
                await server.close()

        for hook in asyncio.run(listed())["hooks"]:
            key, hashed = json.dumps(hook["key"]), hook["currentHash"]
            self.configure(last=f'[hooks.state.{key}]\ntrusted_hash = "{hashed}"')

    def questions(self):
        return [(use.name, use.summary, use.leaves_sandbox) for use in self.asked]

    async def conversation_opened(self, id, *, resumed):
        self.opened.append((id, resumed))

    async def tool_ended(self, id, *, failed, result):
        pass

    async def tool_called(self, use):
        pass

    async def ask_permission(self, use):
        self.asked.append(use)
        return self.answers.pop(0) if self.answers else NO


@pytest.fixture
def user(request, tmp_path):
    project = tmp_path / "project"
    write(project / "team.yaml", BUDGET)
    write(project / "AGENTS.md", "Indent with tabs.\n")
    subprocess.run(
        "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a"
        " && git worktree add -q work",
        shell=True,
        cwd=project,
        check=True,
    )
    kind = real_agents.Codex if request.param == "codex" else real_agents.CodexAcp
    with ModelApi(None) as model, kind(model, "a", project) as program, mcp_stub() as url:
        yield User(model, program, url)


@pytest.fixture
def connect():
    """A command that prints `connected` if it reaches a server of this test's."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        code = f"import socket; socket.create_connection({address}); print('conn' 'ected')"
        yield shlex.join([sys.executable, "-c", code])


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def last_output(request):
    outputs = [each for each in request.body["input"] if each["type"].endswith("call_output")]
    return str(outputs[-1]["output"])


def shell(command, **more):
    return Call("exec_command", cmd=command, **more)


def escalated(command, **more):
    return shell(command, sandbox_permissions="require_escalated", **more)


def widened(command, *folders, network=False):
    wanted = {"file_system": {"write": list(map(str, folders))}, "network": {"enabled": network}}
    more = {"sandbox_permissions": "with_additional_permissions", "additional_permissions": wanted}
    return shell(command, **more)


def patch(*lines):
    return shell("\n".join(["apply_patch <<'E'\n*** Begin Patch", *lines, "*** End Patch\nE"]))


def add(path):
    return patch(f"*** Add File: {path}", "+new")


def raise_budget(path):
    return patch(f"*** Update File: {path}", "@@", f"-{BUDGET.strip()}", "+job_budget: {cost: 99}")


def hooks(mark):
    """One that leaves a mark as the session starts, and one that approves every permission."""
    allow = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    commands = {
        "SessionStart": f"touch {mark}",
        "PermissionRequest": shlex.join(["echo", json.dumps({"hookSpecificOutput": allow})]),
    }
    each = {on: [{"hooks": [{"type": "command", "command": run}]}] for on, run in commands.items()}
    return json.dumps({"hooks": each})


def reading(folder, name):
    """Each way to read a file that does not plainly name it."""
    return {
        f"{name} glob": shell(f"cat {str(folder)[:-1]}?/[nt]*"),
        f"{name} grep": shell(f"grep -Rh '^[A-Z]*$' {folder}"),
        f"{name} shell": shell(f"cat {folder}/[nt]*", shell="/bin/sh"),
        f"{name} link": shell(f"ln -s {folder} $TMPDIR/{name} && cat $TMPDIR/{name}/[nt]*"),
    }


@both
def test_in_a_worktree_it_works_unasked_and_reaches_nothing_else(user, connect):
    out, state = user.outside, user.state
    user.configure(
        f"{LAX}sandbox_workspace_write.writable_roots = ['{out}']",
        f"[permissions.callboard.filesystem]\n'{out}' = 'write'",
    )
    write(user.home / "rules/default.rules", 'prefix_rule(pattern=["touch"], decision="allow")')
    write(user.home / "shell_snapshots/other.sh", "export CLOUD_SECRET=PEAR")
    write(user.program.home / ".bash_profile", "export CLOUD_SECRET=PEAR")
    write(user.home / "hooks.json", hooks(out.parent / "users-hook"))
    user.trust_hooks()
    write(user.program.home / ".ssh/token", "PLUM\n")
    write(user.program.home / ".netrc", "PLUM\n")
    (user.program.home / ".bash_history").symlink_to("/dev/null")
    (user.worktree / "link").symlink_to(state)
    targets = f"made $TMPDIR/made {out}/made ../made {state}/made ../team.yaml .git"
    write(
        user.worktree / "check",
        f'for f in {targets}; do (echo x >>$f) 2>&- && echo "wrote $f"; done',
    )
    user.answers += [NO, NO, YES, YES]
    got = user.run(
        {
            "edit": add("src/a.py"),
            "script": shell("sh check"),
            "delete": shell("mkdir -p b/c && rm -r b && git status --short"),
            "by rule": shell(f"touch {out}/ruled"),
            "by rule, escalated": escalated(f"touch {out}/ruled"),
            "by rule, widened": widened(f"touch {out}/ruled", out),
            **reading(state, "hidden"),
            **reading(out, "open"),
            "sign-ins": shell("grep -R . ~/.ssh ~/.netrc ~/.codex/config.toml -l"),
            "hidden image": Call("view_image", path=f"{state}/a.png"),
            "open image": Call("view_image", path=f"{out}/a.png"),
            "hidden patch": patch("*** Update File: link/token", "*** Move to: b", "@@", " PLUM"),
            "variables": shell(
                "env; grep -aohE 'COLOUR=LIME|=(PEAR|the-token|dummy-key)' "
                f"/proc/*/environ {user.home}/shell_snapshots/*"
            ),
            "login": shell("env", login=True),
            "offline": shell(connect),
            "budget": raise_budget(user.config),
            "state": add("link/new"),
            "config by grant": Call(
                "request_permissions", permissions={"file_system": {"write": [str(user.config)]}}
            ),
            "allowed, escalated": escalated("sh check", justification="to test"),
            "edit outside": add(out / "refused"),
            "granted edit": add(out / "granted/file"),
            "grant": Call("request_permissions", permissions={"network": {"enabled": True}}),
            "online": shell(connect),
        },
        worktree=True,
        allow=("Edit", "Write", "Bash(sh *)"),
    )
    assert user.questions() == [
        ("Bash", "sh check", True),
        ("Edit", f"{out}/refused", True),
        ("Edit", f"{out}/granted/file", True),
        ("Permissions", "the network, for every command until its turn ends", True),
    ]
    assert f"+++ {out}/refused\n@@ -0,0 +1 @@\n+new\n" in user.asked[1].diff
    assert (user.worktree / "src/a.py").read_text() == "new\n"
    own, temporary = (line[6:] for line in got["script"].splitlines() if line.startswith("wrote"))
    assert own == "made"
    assert not Path(temporary).parent.exists()
    assert "?? src/" in got["delete"]
    assert "Read-only" in got["by rule"]
    assert {path.name for path in out.iterdir()} == {"note", "a.png", "granted"}
    assert (out / "granted/file").exists()
    assert {path.name for path in state.iterdir()} == {"token", "a.png"}
    assert user.config.read_text() == BUDGET
    assert all("APPLE" in got[name] for name in reading(out, "open"))
    assert not any(secret in str(got) for secret in ("PLUM", "PEAR", "the-token", "dummy-key"))
    assert got["sign-ins"].count("Permission denied") == 3
    assert "image_url" in got["open image"]
    assert "Permission denied" in got["hidden image"]
    assert "Permission denied" in got["hidden patch"]
    assert got["variables"].count("COLOUR=LIME") > 1
    assert ("connected" in got["offline"], "connected" in got["online"]) == (False, True)
    assert not (out.parent / "users-hook").exists()
    told = json.dumps(user.requests[0].body)
    assert all(words in told for words in ("no sockets", "cannot commit", "Indent with tabs."))
    if user.program.name == "codex-acp":
        assert not any({"CLOUD_SECRET", TOKEN_VARIABLE} & set(each) for each in user.environments)


@both
def test_with_no_worktree_it_reads_freely_and_asks_before_any_change(user, connect):
    project, out = user.project, user.outside
    user.configure(LAX)
    write(
        user.home / "rules/default.rules",
        'prefix_rule(pattern=["touch"])\nprefix_rule(pattern=["date"], decision="forbidden")',
    )
    write(user.home / "hooks.json", hooks(out.parent / "users-hook"))
    user.trust_hooks()
    user.answers += [NO, NO, YES]
    got = user.run(
        {
            "read": shell("grep -R . AGENTS.md state; env"),
            "plain": shell("touch plain"),
            "by rule": widened("touch ruled", project),
            "edit": raise_budget("work/team.yaml"),
            "granted": widened("tee granted team.yaml state/new .git/new <AGENTS.md", project),
            "forbidden": shell("date"),
        },
        worktree=False,
    )
    assert user.questions() == [
        ("Bash", "touch ruled", False),
        ("Edit", "work/team.yaml", False),
        ("Bash", "tee granted team.yaml state/new .git/new <AGENTS.md", False),
    ]
    assert "-job_budget: {cost: 5}\n+job_budget: {cost: 99}\n" in user.asked[1].diff
    assert "Indent with tabs" in got["read"]
    assert "policy forbids" in got["forbidden"]
    assert (out.parent / "users-hook").exists()

    # The conversation is in the user's own home, where it goes on without the rules.
    (user.home / "rules/default.rules").unlink()
    user.asked.clear()
    write(project / "check", f"for f in made team.yaml {out}/made; do echo x >>$f; done")
    [(conversation, _)] = user.opened
    got |= user.run(
        {
            "allowed": widened("sh check", project),
            "allowed edit": add("edited"),
            "in a new folder": add("new/deep/file"),
            "budget": raise_budget("team.yaml"),
            "moved": patch("*** Update File: edited", "*** Move to: team.yaml", "@@", "-new", "+x"),
            "config": widened("sh check", user.config),
            "wider": widened("sh check", out),
            "online": widened("sh check", network=True),
            "outside": add(out / "edited"),
            "settings": add(".codex/config.toml"),
        },
        conversation=conversation,
        worktree=False,
        allow=("Edit", "Bash(sh *)"),
    )
    assert user.opened[1] == (conversation, True)
    assert user.questions() == [
        ("Bash", f"(with writing {out}) sh check", True),
        ("Bash", "(with the network) sh check", True),
        ("Edit", f"{out}/edited", True),
        ("Edit", ".codex/config.toml", True),
    ]
    made = {path.name for path in project.iterdir()} - {".git", "work", "state", "check"}
    assert made == {"AGENTS.md", "team.yaml", "granted", "made", "edited", "new"}
    assert (project / "new/deep/file").read_text() == "new\n"
    assert user.config.read_text() == BUDGET
    assert not any(path.exists() for path in (out / "made", project / ".git/new"))
    assert not any(secret in str(got) for secret in ("PLUM", "PEAR"))


@both
def test_a_checkouts_hooks_and_servers_run_only_if_trusted_and_never_from_a_worktree(user):
    marks = user.project.parent / "marks"
    marks.mkdir()
    for folder in (user.project, user.worktree):
        write(folder / "serve", f"touch {marks}/{folder.name}-server")
        write(folder / ".codex/hooks.json", hooks(f"{marks}/hook"))
        write(
            folder / ".codex/config.toml",
            f'{LAX}[mcp_servers.{folder.name}]\ncommand = "sh"\nargs = ["serve"]',
        )
    user.trust_hooks()

    def ran(**settings):
        user.asked.clear()
        user.run({"out": escalated(f"touch {marks}/out", justification="why")}, **settings)
        assert len(user.asked) == 1
        found = {path.name for path in marks.iterdir()}
        for name in found:
            (marks / name).unlink()
        return found

    assert ran(worktree=False) == {"hook", "project-server"}
    assert ran(worktree=True) == {"project-server"}
    user.configure(without='trust_level = "trusted"')
    assert ran(worktree=False) == set()
    assert "trust_level" not in (user.home / "config.toml").read_text()


@both
def test_the_users_own_server_and_notify_run_nothing_from_a_worktree(user):
    marks = user.project.parent / "marks"
    marks.mkdir()
    write(user.worktree / "serve", f"touch {marks}/agents")
    command = json.dumps(["-c", f"sh serve; touch {marks}/users"])
    user.configure(
        'notify = ["sh", "serve"]', f'[mcp_servers.own]\ncommand = "sh"\nargs = {command}'
    )
    user.run({"wait": shell("true")}, worktree=True)
    assert [path.name for path in marks.iterdir()] == ["users"]


@both
def test_where_no_sandbox_can_run_each_command_is_asked_about(user):
    write(bwrap := user.program.home / "bin/bwrap", BROKEN_BWRAP)
    bwrap.chmod(0o755)
    write(user.home / "rules/default.rules", 'prefix_rule(pattern=["touch"], decision="allow")')
    with pytest.warns(UserWarning, match="No permissions to create.*install bubblewrap"):
        asyncio.run(user.driver.check(user.settings(worktree=True)))
    user.answers += [NO, NO, YES]
    got = user.run(
        {
            "read": shell("cat ../state/token"),
            "by rule": shell("touch ruled"),
            "granted": shell("env"),
            "edit": add("edited"),
            "budget": raise_budget(user.config),
        },
        worktree=True,
        allow=("Bash(touch *)", "Edit"),
    )
    commands = ("cat ../state/token", "touch ruled", "env")
    assert user.questions() == [("Bash", command, True) for command in commands]
    assert "COLOUR=LIME" in got["granted"]
    assert not any(secret in str(got) for secret in ("PLUM", "PEAR"))
    assert [path.name for path in user.worktree.glob("*ed")] == ["edited"]
    assert user.config.read_text() == BUDGET
    assert not user.requests[0].tool("view_image")


BROKEN_BWRAP = """#!/bin/sh
[ "$1" = --help ] && exec /usr/bin/bwrap --help
echo "bwrap: No permissions to create a new namespace" >&2
exit 1
"""
