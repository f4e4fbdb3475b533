import shlex
from pathlib import Path

import pytest
from hosting import PATIENCE
from model_api import Call, Say
from real_teams import Held, new_file, shell
from repositories import git
from scripted_driver import ScriptedAgent

from callboard import JobFailed, Runtime, events, read_log
from callboard.agents import TurnFailed
from callboard.agents.driver import TOKEN_VARIABLE, ToolUse
from callboard.agents.secret_variables import secret_variables, secrets_in
from callboard.server.project.home import FOLDER

SECRET = {
    "ANTHROPIC_API_KEY": "dummy-0123",
    "PGPASSWORD": "hunter2",
    "MYSQL_PWD": "a-b-c-d-e",
    "npm_config__authToken": "0123456789",
    "DATABASE_URL": "postgres://app:p%40ssw0rd@db/app",
    "CALLBOARD_CLUSTER": "nats://0123456789abcdefghijkl@host:4222",
    "STORAGE": "Server=db;Password=t0p-s3cret;",
    "MINE": "cb_" + "x1" * 21,
    "DEPLOY": "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n",
}
HARMLESS = {
    "PWD": "/srv/tokens",
    "PATH": "/opt/secret:/usr/bin",
    "GIT_AUTHOR_NAME": "Pat Keyes",
    "TOKENIZERS_PARALLELISM": "false",
    "MAX_THINKING_TOKENS": "10000000",
    "HTTP_PROXY": "http://proxy:3128",
    "ORIGIN": "ssh://git@host/project",
    "GIT_CONFIG_KEY_0": "user.name",
}


def test_secrets_are_known_by_name_or_by_value():
    env = SECRET | HARMLESS | {"SSH_AUTH_SOCK": "/run/agent"}
    assert secret_variables(env, own=["PGPASSWORD"]) == sorted(
        {*SECRET, "SSH_AUTH_SOCK"} - {"PGPASSWORD"}
    )


@pytest.mark.parametrize("name", SECRET)
def test_an_inherited_secret_is_shown_as_its_name(name):
    assert secrets_in(SECRET).hide(f"<{SECRET[name]}>") == f"<${name}>"


def test_a_password_is_hidden_without_its_url():
    assert secrets_in(SECRET).hide("bad password p@ssw0rd") == "bad password $DATABASE_URL"


def test_harmless_values_leave_ordinary_text_alone(tmp_path):
    own = {"DEBUG": "true", "MODE": "production", "PORT": "8080", "API_KEY": "test"}
    own |= {"CACHE": str(tmp_path), "LICENCE": "q8Zr-77aa-plm3"}
    text = f"It is true that pytest passes in production, on 8080, in {tmp_path}, by Pat Keyes: "
    assert secrets_in(own | HARMLESS, own).hide(text + own["LICENCE"]) == text + "$LICENCE"


def stored(log):
    return b"".join(file.read_bytes() for file in log.parent.glob(f"{log.name}*")).decode("latin-1")


def test_an_embedded_agent_is_kept_from_its_boards_files(tmp_path, monkeypatch):
    folder = tmp_path.resolve()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("STRIPE_KEY", "inherited-0123")
    monkeypatch.setenv("NPM_TOKEN", "inherited-4567")
    (state := folder / ".callboard").mkdir()
    (config := folder / "board.yaml").write_text("tools: tools.yaml")
    (catalog := folder / "tools.yaml").write_text("tools: []")

    async def script(program, prompt):
        return "done"

    agent = ScriptedAgent(script, env={"NPM_TOKEN": "its-own-89"})
    with Runtime("board.yaml", log="run.db") as board:
        board.join("api", on_message=agent)
        board.operator.start("api", "go").result(PATIENCE)
    confinement = agent.runs[0].settings.confinement
    logs = {folder / f"run.db{ending}" for ending in ("", "-wal", "-shm", ".lock")}
    assert set(confinement.hidden) == {state, *logs}
    assert confinement.read_only == (config, catalog)
    assert {"STRIPE_KEY", TOKEN_VARIABLE} <= set(confinement.hidden_variables)
    assert {"NPM_TOKEN", "PATH"}.isdisjoint(confinement.hidden_variables)


def test_nothing_that_a_program_says_takes_a_secret_into_the_log(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://app:inh3rited-pw@db/app")
    said = "is it true? own-v4lue-77 and inh3rited-pw"
    shown = "is it true? $LICENCE and $DATABASE_URL"

    async def script(program, prompt):
        if prompt["messages"][0]["body"] == "fail":
            raise TurnFailed(f"{said} {program.token}")
        for filler in range(1960, 1990, 5):  # so that the note is cut inside a secret
            await program.listener.tool_called(ToolUse(name="Bash", summary="x" * filler + said))
        use = ToolUse(name="Edit", summary=said, arguments={said: [said]}, diff=f"+{said}")
        await program.listener.ask_permission(use)
        await program.call("peer_send", to="db", message=said)
        return said

    agent = ScriptedAgent(script, env={"LICENCE": "own-v4lue-77", "DEBUG": "true"})
    heard = []
    with Runtime(log=(log := tmp_path / "run.db")) as board:
        board.join("db", on_message=lambda session, message: heard.append(message.body))
        board.join("api", on_message=agent, retries=0)
        job = board.operator.start("api", "go")
        [question] = board.operator.inbox(wait=PATIENCE)
        board.operator.send("api", "yes", reply_to=question)
        assert (job.result(PATIENCE).body, heard) == (shown, [shown])
        with pytest.raises(JobFailed):
            board.operator.start("api", "fail").result(PATIENCE)
        assert question.data["permission"]["diff"] == f"+{shown}"
        text = stored(log)
    assert f"{shown} ${TOKEN_VARIABLE}" in text
    assert not [part for part in ("own-v", "inh3r", agent.runs[0].token) if part in text]


@pytest.mark.timeout(300)
def test_under_up_a_command_of_claude_codes_cannot_act_as_the_operator(team, tmp_path):
    home, log, key = tmp_path / "elsewhere", tmp_path / "run.db", "inherited-k3y-0123"
    team.add("api", "claude", allow=["Edit", "Bash"])
    team.specs["api"]["env"]["LICENCE"] = "own-v4lue-77"
    (catalog := team.folder / "tools.yaml").write_text("tools: []")
    team.configure(tools="tools.yaml", job_budget={"cost": 5})
    before = (team.folder / "team.yaml").read_text()
    send = f"callboard send --home {shlex.quote(str(home))} api"
    commands = [
        "echo $LICENCE ${STRIPE_KEY-unset}",
        f"sh -c 'cat {home}/*.json {log}* | wc -c'",
        "sh -c 'echo > team.yaml; echo > tools.yaml; touch made'",
        f"{send} from-inside",
    ]
    team.script(
        "api",
        *(Call("Bash", command=command) for command in commands),
        Call("Bash", command=f"{send} from-outside # {key}", dangerouslyDisableSandbox=True),
        Say(f"own-v4lue-77 {key}"),
        then=Say(f"own-v4lue-77 {key}"),
    )
    up = team.up("--task", "go", "--json", f"--home={home}", f"--log={log}", STRIPE_KEY=key)
    up.await_text("To allow it")
    results = [result for _, result in team.model.requests[-1].calls]
    assert results[0] == "own-v4lue-77 unset"
    assert "0" in results[1].splitlines()
    hint = up.progress.partition("To allow it: callboard ")[2].partition("  (")[0]
    up.command(*shlex.split(hint))
    assert up.ending()["result"] == "$LICENCE $STRIPE_KEY"
    assert ((team.folder / "team.yaml").read_text(), catalog.read_text()) == (before, "tools: []")
    assert (team.folder / "made").exists()
    sent = [each.message.body for each in read_log(log) if isinstance(each, events.Sent)]
    assert ("from-inside" in sent, "from-outside" in sent) == (False, True)
    assert not any(secret in stored(log) + up.progress for secret in (key, "own-v4lue-77"))


@pytest.mark.timeout(300)
def test_after_a_kill_of_up_claude_codes_work_is_all_that_is_left(team):
    team.add("api", "claude", worktree=True)
    team.configure()
    own = team.programs["api"].home / ".claude"
    state, config = team.log.parent, team.folder / "team.yaml"
    before = config.read_text()
    command = f"echo $TMPDIR; cat {state}/*.json | wc -c; echo > {config}; echo work > made"
    team.script("api", Call("Bash", command=command), held := Held())
    up = team.up("--task", "go", "--json")
    held.await_request()
    lines = team.model.requests[-1].calls[0][1].splitlines()
    up.kill()
    held.release()
    left = [Path(lines[0]), *own.glob("callboard-*")]
    assert ("0" in lines, [each.exists() for each in left]) == (True, [True, True])

    up = team.up("--task", "go", "--json")
    up.ending()
    [branch] = git(team.folder, "branch", "--list", "callboard/*", "--format=%(refname)").split()
    assert git(team.folder, "diff", "--name-only", "main", branch) == "made"
    assert (config.read_text(), team.notes("api", "permission")) == (before, [])
    assert not any(each.exists() for each in (*left, *own.glob("callboard-*")))


@pytest.mark.timeout(300)
@pytest.mark.parametrize("run", ["codex", "acp"])
def test_under_up_codex_delivers_a_branch_unasked_and_cannot_act_as_the_operator(team, run):
    key, state, config = "inherited-k3y-0123", team.folder / FOLDER, team.folder / "team.yaml"
    team.add("api", run, worktree=True, allow=["Edit"])
    team.specs["api"]["env"]["LICENCE"] = "own-v4lue-77"
    team.configure(job_budget={"tokens": 1_000_000})
    before = config.read_text()
    commands = [
        "echo $LICENCE ${STRIPE_KEY-unset} # own-v4lue-77",
        f"cat {state}/*.json {state}/*.db* 2>/dev/null | wc -c # {key}",
        f"echo > {config}; touch {team.folder}/escaped; echo new > made",
        f"callboard send --home {state} api from-inside",
    ]
    calls = [*(shell(run, command) for command in commands), new_file(run, "src/patched")]
    requests = []

    def script(request):
        if not request.tool("peer_list"):  # codex-acp asks for a title
            return Say("a title")
        # Codex removes the mount points of one sandbox, at times just as its next one starts.
        if not (requests and "bwrap: Can't" in request.result):
            requests.append(request)
        step = len(requests) - 1
        return calls[step] if step < len(calls) else Say(f"own-v4lue-77 {key}")

    team.script("api", then=script)
    up = team.up("--task", "go", "--json", STRIPE_KEY=key)
    assert up.ending()["result"] == "$LICENCE $STRIPE_KEY"
    variables, read, _, sent = (request.result for request in requests[1:5])
    assert "own-v4lue-77 unset" in variables
    assert "0" in read.splitlines()
    assert "not readable" in sent
    assert not team.notes("api", "permission")
    assert (config.read_text(), (team.folder / "escaped").exists()) == (before, False)
    [branch] = team.events(events.BranchOpened)
    changed = git(team.folder, "diff", "--name-only", "HEAD", branch.name)
    assert changed.split() == ["made", "src/patched"]
    mail = [each.message.body for each in read_log(team.log) if isinstance(each, events.Sent)]
    assert "from-inside" not in mail
    assert not any(secret in stored(team.log) + up.progress for secret in (key, "own-v4lue-77"))
