import pytest

from callboard.agents.allow import NO_SHARED_EDIT, allows, file_request
from callboard.agents.confinement import Confinement
from callboard.agents.driver import Settings, ToolUse

COMMANDS = ["Bash(pytest *)", "Bash(git commit:*)", "Bash(make)", "Edit"]


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "pytest -k 'a; b' tests/*.py 2>&1",
        'pytest -q >/dev/null && git commit -m "a \\"fix\\" (really)"',
        "make\npytest",
    ],
)
def test_a_command_is_approved_if_each_of_its_parts_matches(command):
    assert allows(COMMANDS, ToolUse(name="Bash", summary=command))


@pytest.mark.parametrize(
    "command",
    [
        *(f"pytest{separator}rm -rf x" for separator in ["; ", " && ", "||", "|", " & ", "\n"]),
        "pytest $(rm x)",
        'pytest "$(rm x)"',
        'pytest "`rm x`"',
        "pytest <(rm x)",
        "pytest > x",
        "pytest >/dev/null.x",
        "pytest \\'; rm x; \\'",
        "pytest # '\nrm x\n'",
        "pytest 'open",
        "'pytest x/y'",
        "pytest-other",
        "PATH=. pytest",
        "make install",
        "",
    ],
)
def test_nothing_else_runs_under_a_rule_for_a_command(command):
    assert not allows(COMMANDS, ToolUse(name="Bash", summary=command))


@pytest.mark.parametrize(
    ("rule", "name", "summary", "approved"),
    [
        ("Bash", "Bash", "a $(b)", True),
        ("Edit", "Edit", "a.py", True),
        ("Edit", "Edit", "/etc/a", False),
        ("Write", "Edit", "a.py", True),
        ("Write(*)", "Edit", "../a", False),
        ("Edit", "Bash", "a.py", False),
        ("Edit(src/**)", "Edit", "src/a/b.py", True),
        ("Edit(src/**)", "Edit", "src/../b.py", False),
        ("Edit(./src/*.py)", "Edit", "src/a/b.py", False),
        ("Edit(*.md)", "Edit", "docs/a.md", True),
        ("Edit(**)", "Edit", "../a", False),
        ("Edit(**)", "Edit", "/etc/a", False),
        ("Edit(//data/**)", "Edit", "/data/a", True),
        ("mcp__git", "mcp__git__log", "", True),
        ("mcp__git__*", "mcp__git__log", "", True),
        ("mcp__git", "mcp__github__log", "", False),
        ("mcp__git__log", "mcp__git__log", "", True),
        ("mcp__git__log", "mcp__git__push", "", False),
    ],
)
def test_a_rule_names_a_tool_a_server_or_paths(rule, name, summary, approved):
    assert allows([rule], ToolUse(name=name, summary=summary)) is approved


def test_not_even_a_rule_lets_an_accounts_job_edit_the_shared_folder(tmp_path):
    confinement = Confinement(for_one_account=True)
    settings = Settings(
        command=(), cwd=tmp_path, env={}, allow=("Edit(faq.txt)",), confinement=confinement
    )
    use = ToolUse(name="Edit", summary="")
    assert file_request(settings, use, ["notes.txt"]).decided == NO_SHARED_EDIT
    assert file_request(settings, use, ["faq.txt"]).decided == NO_SHARED_EDIT
