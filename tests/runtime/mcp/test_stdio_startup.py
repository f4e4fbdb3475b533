"""What `callboard mcp` loads and waits for before a client has its tools."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from attaching import Project
from serving import LEGACY, MODERN, Embedded, Served, environment

from callboard.cli.mcp import mcp, plain_arguments
from callboard.mcp.tool_list import expected_tools
from callboard.tools.mcp_listing import listing

SLOW = {
    "anyio",
    "callboard.core.engine",
    "httpx2",
    "jsonschema",
    "mcp",
    "pydantic",
    "pykka",
    "rich",
}
CATALOG = "tools: {tools: [{name: pay}]}"


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project


def imported(errors):
    return {line.rpartition("|")[2].strip() for line in errors.splitlines()}


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_nothing_slow_is_imported_before_a_tool_call(project, era):
    with Embedded(project.folder) as server:
        server.request("GET", "/healthz")
        api = project.attach("api", "--config", "star", era=era, PYTHONPROFILEIMPORTTIME="1")
        assert api.tools() == listing(False)
        modules = imported(api.close())
    assert "callboard.mcp.connection" in modules
    assert not modules & SLOW


def test_a_hook_imports_nothing_slow(project):
    done = project.command("wait", "--alias", "api", "--timeout=0", PYTHONPROFILEIMPORTTIME="1")
    assert "callboard.server.project.client" in imported(done.stderr)
    assert imported(done.stderr) & SLOW <= {"pydantic"}  # Typer's


def test_the_quick_parser_reads_every_option_and_leaves_the_rest_to_typer(monkeypatch):
    monkeypatch.setenv("CALLBOARD_ALIAS", "api")
    read = plain_arguments(["--group", "a", "--group=b", "--config=star", "--home", "state"])
    assert read == {"alias": "api", "group": ["a", "b"], "config": "star", "home": Path("state")}
    assert read.keys() == inspect.signature(mcp).parameters.keys()
    for words in ["-h"], ["--alias"], ["--alias="], ["--al", "db"], ["db"]:
        assert plain_arguments(words) is None


def test_the_tools_are_listed_before_the_server_starts_and_mail_waits_for_it(project):
    (project.folder / "team.yaml").write_text(CATALOG)
    with project.home.lock("start"):  # no server can start
        api = project.attach("api", "--config", "team.yaml", PYTHONPROFILEIMPORTTIME="1")
        early = api.tools()
        sending = project.spawn("send", "api", "hello")
    assert sending.wait() == 0
    assert early == api.tools() == listing(True)
    assert not imported(api.close()) & SLOW


def test_a_catalog_that_only_the_log_has_is_listed_and_remembered(project):
    (project.folder / "team.yaml").write_text(CATALOG)
    assert expected_tools(project.home, None) == listing(False)
    Served(project.folder, "team.yaml").start().stop()
    assert expected_tools(project.home, None) == listing(True)
    assert expected_tools(project.home, "star") == listing(False)
    Served(project.folder).start().stop()
    assert expected_tools(project.home, None) is None
    assert project.attach("api").tools() == listing(True)
    project.stop_server()
    assert expected_tools(project.home, None) == listing(True)


@pytest.mark.parametrize(
    ("command", "status"),
    [("serve", 2), ("mcp --alias a", 2), ("token a", 2), ("peers", 2), ("down", 2), ("-h", 0)],
)
def test_a_system_without_fcntl_gets_a_message(tmp_path, command, status):
    code = "import sys; sys.modules['fcntl'] = None; from callboard.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *command.split()],
        cwd=tmp_path,
        env=environment(),
        input="",
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)
    assert ("need Linux or macOS" in done.stderr) == bool(status)
