import pytest

from callboard import ConfigError, Runtime
from callboard.core.config.agent_spec import AgentSpec
from callboard.core.config.board import load_agents, load_config

STAR = "groups: {team: {topology: star, lead: lead}}\n"


@pytest.fixture
def save(tmp_path):
    def save(text):
        (tmp_path / "team.yaml").write_text(text)
        return tmp_path / "team.yaml"

    return save


def problems(path):
    with pytest.raises(ConfigError) as error:
        load_config(path)
    return str(error.value).replace(str(path), "")


def test_agents_are_read_with_paths_from_the_files_folder(save, tmp_path):
    path = save(
        STAR
        + """agents:
  Lead: {run: claude, groups: team, allow: [Edit, "Bash(a, b)"], idle: null, timeout: 60}
  docs: {run: acp, command: ./bin/agent --name "a b", cwd: docs, env: {PORT: 080, DEBUG: true}}
  lint: {run: python, handler: "pkg.checks:lint", retries: 2, concurrency: 3}
"""
    )
    lead, docs, lint = load_agents(path).values()
    assert lead == AgentSpec(
        alias="lead",
        run="claude",
        groups=("team",),
        allow=("Edit", "Bash(a, b)"),
        idle=None,
        timeout=60,
        cwd=tmp_path,
    )
    assert docs.command == (str(tmp_path / "bin/agent"), "--name", "a b")
    assert (docs.cwd, docs.env) == (tmp_path / "docs", {"PORT": "080", "DEBUG": "true"})
    assert (lint.handler, lint.retries, lint.concurrency) == ("pkg.checks:lint", 2, 3)
    assert load_config(path) == load_config(save(STAR))


def test_other_sources_have_no_agents():
    assert load_agents("star") == load_agents(None) == load_agents({}) == {}


def test_env_reaches_neither_the_log_nor_a_repr(tmp_path):
    config = {"agents": {"a": {"run": "codex", "env": {"KEY": "hunter2", "N": 1, "ON": True}}}}
    assert load_agents(config)["a"].env == {"KEY": "hunter2", "N": "1", "ON": "true"}
    assert "hunter2" not in repr(load_agents(config))
    with Runtime(config, log=tmp_path / "board.db") as board:
        board.join("a")
    assert b"hunter2" not in b"".join(file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    "env",
    [
        "KEY=hunter2",
        "[KEY=hunter2]",
        "{KEY=hunter2}",
        "{KEY:hunter2}",
        "{KEY: a,hunter2}",
        "{KEY: [hunter2]}",
        "{KEY: *hunter2}",
        "{KEY: !hunter2 }",
        "{KEY: hunter2, KEY: hunter2}",
        "\n      KEY: a #hunter2",
        "\n      KEY: #hunter2",
    ],
)
def test_a_mistake_in_env_is_placed_but_not_quoted(save, env):
    said = problems(save(f"agents:\n  a:\n    run: claude\n    env: {env}\n"))
    assert said.startswith((":4: ", ":5: "))
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("agent", "fix"),
    [
        ("claude", "such as {run: claude}"),
        ("{}", "'run' is missing"),
        ("{run: cluade}", "did you mean 'claude'?"),
        ("{run: claude, promt: x}", "did you mean 'prompt'?"),
        ("{run: claude, retries: 1}", "set run: python"),
        ("{run: claude, budget: {cost: 1}}", "sessions.a.budget"),
        ("{run: python, handler: 'a:b', worktree: true}", "has no 'worktree'"),
        ("{run: python}", "add `handler"),
        ("{run: python, handler: 'checks.py:lint'}", '"checks:lint"'),
        ("{run: python, handler: checks.lint}", '"checks:lint"'),
        ("{run: acp}", "needs its program"),
        ("{run: acp, command: []}", "names no program"),
        ("{run: acp, command: a 'b}", "left open"),
        ("{run: acp, command: A=1 b}", "to `env`"),
        ("{run: acp, command: a | b}", "[sh, -c"),
        ("{run: acp, command: [a --acp]}", "commas"),
        ("{run: claude, allow: 'Edit, Write'}", "not one rule"),
        ("{run: claude, timeout: 5m}", "no unit"),
        ("{run: claude, groups: closed}", "add a to groups.closed.members"),
        ("{run: claude, groups: closd}", "did you mean 'closed'?"),
        (f"{{run: claude, role: {'x' * 2001}}}", "shorten it"),
    ],
)
def test_a_mistake_has_one_problem_with_its_line_and_fix(save, agent, fix):
    groups = "default_topology: null\ngroups: {closed: {members: [b]}}\n"
    (said,) = problems(save(f"{groups}agents:\n  a: {agent}\n")).splitlines()
    assert said.startswith(":4: agents.a")
    assert fix in said


def test_a_group_of_agents_needs_its_lead(save):
    team = STAR + "agents:\n  leed: {run: claude, groups: [team]}\n"
    assert ":1: groups.team.lead: no agent is 'lead': did you mean 'leed'?" in problems(save(team))
    assert "add team to agents.lead.groups" in problems(save(team + "  lead: {run: codex}"))
    assert list(load_agents(save(team + "sessions: {lead: {}}"))) == ["leed"]
