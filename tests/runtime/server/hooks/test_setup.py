"""`callboard setup` and `callboard doctor`. The programs on PATH here are empty files."""

import codecs
import json
import shlex
import tomllib

import pytest

from callboard.cli import main

CLAUDE_SETTINGS = {
    "model": "ünï",
    "permissions": {"allow": ["Bash(ls)"], "deny": []},
    "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]},
}
EXISTING = {
    ".mcp.json": json.dumps({"mcpServers": {"db": {"command": "db"}}}, indent="\t") + "\n",
    ".claude/settings.json": json.dumps(CLAUDE_SETTINGS, indent=4, ensure_ascii=False) + "\n",
    ".codex/config.toml": '# mine\nmodel = "m"  # why\n\n[mcp_servers.db]\ncommand = "db"\n',
    ".codex/hooks.json": json.dumps({"hooks": CLAUDE_SETTINGS["hooks"]}, indent=2) + "\n",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in "home", "bin", "project":
        (tmp_path / name).mkdir()
    for name in "callboard", "claude", "codex":
        (tmp_path / "bin" / name).touch(0o755)
    for name in "CLAUDE_CONFIG_DIR", "CODEX_HOME", "CALLBOARD_ALIAS", "CALLBOARD_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def run(capsys):
    def run(line):
        with pytest.raises(SystemExit) as ending:
            main(shlex.split(line))
        return ending.value.code, "".join(capsys.readouterr())

    return run


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def contents(project):
    return {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}


def read(project, name):
    text = (project / name).read_text("utf-8-sig")
    return tomllib.loads(text) if name.endswith(".toml") else json.loads(text)


def test_it_says_what_it_changed_and_approves_only_its_own_tools(project, run):
    status, output = run("setup claude --alias API --group a,b --config star")
    assert status == 0
    assert "Created .mcp.json\n  added mcpServers.callboard\n" in output
    assert "  added hooks.StopFailure\n" in output
    server = read(project, ".mcp.json")["mcpServers"]["callboard"]
    assert " ".join(server["args"]) == "mcp --alias api --group a --group b --config star"
    assert read(project, ".claude/settings.json")["permissions"] == {"allow": ["mcp__callboard"]}


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_undo_leaves_an_empty_project_empty(project, run, program):
    run(f"setup {program}")
    assert "Deleted" in run(f"setup {program} --undo")[1]
    assert list(project.iterdir()) == []
    assert "Nothing to change" in run(f"setup {program} --undo")[1]


@pytest.mark.parametrize("program", ["claude", "codex"])
@pytest.mark.parametrize(("bom", "newline"), [(b"", "\n"), (codecs.BOM_UTF8, "\r\n")])
def test_it_merges_is_safe_to_repeat_and_undoes_to_the_byte(project, run, program, bom, newline):
    for name, text in EXISTING.items():
        write(project / name, bom + text.replace("\n", newline).encode())
    before = contents(project)
    assert run(f"setup {program} --alias api")[0] == 0
    after = contents(project)
    assert sum(after[path] != before[path] for path in before) == 2
    assert "Nothing to change" in run(f"setup {program} --alias api")[1]
    assert contents(project) == after
    run(f"setup {program} --alias db")
    assert b"api" not in b"".join(contents(project).values())
    run(f"setup {program} --undo")
    assert contents(project) == before


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers = { db = { command = "db" } }',
        'mcp_servers.db.command = "db"\n[tui]\nx = 1\n',
        '[mcp_servers.db]\ncommand = "db"\n[tui]\nx = 1\n[mcp_servers.other]\ncommand = "o"\n',
        '[mcp_servers.db]\ncommand = "db"\n[mcp_servers.callboard]\ncommand = "callboard"\n'
        'args = ["mcp"]\n[mcp_servers.callboard.env]\nA = "1"\n',
    ],
)
def test_it_merges_into_each_way_of_writing_a_toml_table(project, run, text):
    write(project / ".codex/config.toml", text)
    assert run("setup codex")[0] == 0
    servers = read(project, ".codex/config.toml")["mcp_servers"]
    assert (servers["db"], servers["callboard"]["required"]) == ({"command": "db"}, True)
    assert run("setup codex --undo")[0] == 0
    expected = tomllib.loads(text)
    expected["mcp_servers"].pop("callboard", None)
    assert read(project, ".codex/config.toml") == expected


def test_a_hook_that_was_written_by_hand_is_replaced(project, run):
    ours, other = {"command": "callboard wait --hook"}, {"command": "say done"}
    write(
        project / ".claude/settings.json",
        json.dumps({"hooks": {"Stop": [{"hooks": [ours, other]}]}}),
    )
    run("setup claude")
    first, second = read(project, ".claude/settings.json")["hooks"]["Stop"]
    assert (first["hooks"], second["hooks"][0]["asyncRewake"]) == ([other], True)


def test_a_link_and_a_private_file_stay_so(project, run):
    write(target := project.parent / "shared.json", EXISTING[".mcp.json"])
    target.chmod(0o600)
    (project / ".mcp.json").symlink_to(target)
    run("setup claude")
    assert "callboard" in target.read_text()
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (".claude/settings.json", '{"a": 1,}', "not valid JSON"),
        (".claude/settings.json", '{"a": 1, "a": 2}', "twice"),
        (".claude/settings.json", "[]", "must hold an object"),
        (".claude/settings.json", '{"hooks": {"Stop": {}}}', "hooks.Stop must be a list"),
        (".claude/settings.json", "{}".encode("utf-16"), "not UTF-8"),
        (".mcp.json", '{"mcpServers": {"callboard": {"url": "x"}}}', "rename or remove"),
        (".codex/config.toml", "a = ", "not valid TOML"),
    ],
)
def test_a_file_that_it_cannot_merge_into_stops_it_before_any_change(
    project, run, name, content, words
):
    write(project / name, content)
    before = contents(project)
    status, output = run("setup codex" if "codex" in name else "setup claude")
    assert (status, name in output, words in output) == (2, True, True)
    assert contents(project) == before


@pytest.mark.parametrize("mistake", ["--alias a/b", "--group a/b", "--config stra"])
def test_a_bad_option_changes_nothing(project, run, mistake):
    assert run(f"setup claude {mistake}")[0] == 2
    assert contents(project) == {}


def test_off_path_it_names_its_own_python(project, run):
    (project.parent / "bin/callboard").unlink()
    run("setup claude")
    assert read(project, ".mcp.json")["mcpServers"]["callboard"]["args"][-2:] == [
        "callboard",
        "mcp",
    ]
    assert run("doctor")[0] == 0


def fixes(run):
    status, output = run("doctor --json")
    found = [each["fix"] for each in json.loads(output)["findings"] if each["fix"]]
    assert status == bool(found)
    return "\n".join(found)


def test_doctor_names_the_command_that_repairs_a_set_up(project, run):
    assert "callboard setup claude" in fixes(run)
    run("setup claude --group team --config star")
    assert fixes(run) == ""
    (project / ".claude/settings.json").unlink()
    assert fixes(run) == "run `callboard setup claude --group team --config star`"
    assert "hooks.SessionStart" in run("doctor")[1]


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ('{"disableAllHooks": true}', "remove disableAllHooks"),
        ('{"disabledMcpjsonServers": ["callboard"]}', "from disabledMcpjsonServers"),
        ('{"permissions": {"deny": ["mcp__callboard__peer_send"]}}', "from permissions.deny"),
        ("{", "correct it"),
    ],
)
def test_doctor_finds_what_overrides_a_set_up(project, run, settings, fix):
    run("setup claude")
    write(project / ".claude/settings.local.json", settings)
    assert fix in fixes(run)


def test_doctor_finds_a_missing_command_a_clashing_alias_and_a_lost_config(
    project, run, monkeypatch
):
    write(project / "team.yaml", "groups: {}\n")
    run("setup claude --alias api --config team.yaml")
    for path in project / "team.yaml", project.parent / "bin/callboard":
        path.unlink()
    monkeypatch.setenv("CALLBOARD_ALIAS", "db")
    found = fixes(run)
    assert all(words in found for words in ("to PATH", "without --alias", "another --config"))


def test_doctor_says_what_codex_has_yet_to_trust(project, run):
    run("setup codex")
    assert "trust the folder" in fixes(run)
    trust = f'[projects."{project}"]\ntrust_level = "trusted"\n'
    write(project.parent / "home/.codex/config.toml", trust)
    assert fixes(run) == "start codex here and trust them, or use its /hooks"
