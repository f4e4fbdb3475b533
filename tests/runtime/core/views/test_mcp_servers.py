"""Real MCP servers behind views."""

import asyncio
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from hosting import PATIENCE
from serving import eventually

from callboard import (
    AskFailed,
    AsyncRuntime,
    BadArgument,
    CallboardError,
    Runtime,
    Views,
    read_log,
    replay,
)
from callboard.core.views.mcp_address import address_of

pytestmark = pytest.mark.integration
SAMPLE = [sys.executable, Path(__file__).parents[3] / "support" / "sample_mcp_server.py"]
# It never answers, and outlives the end of its input.
SILENT = [sys.executable, "-c", "import threading; threading.Event().wait()"]


@pytest.fixture(autouse=True)
def processes():
    """Gives the processes that the test has started. None may be left at its end."""
    before = set(psutil.Process().children())

    def started():
        return set(psutil.Process().children()) - before

    yield started
    assert not started()


def views_of(server, **options):
    views = Views()
    views.add_mcp(server, view="main", **options)
    return views


def call(session, name, **arguments):
    return {tool.name: tool for tool in session.scoped_tools()}[name](**arguments)


def test_mcp_server_git_is_one_process_behind_two_views(tmp_path, processes):
    def git(*words):
        return subprocess.check_output(["git", "-C", tmp_path, *words], text=True)

    git("init", "-q")
    git("config", "user.name", "Ada")
    git("config", "user.email", "ada@example.com")
    git("-c", "commit.gpgsign=false", "commit", "-q", "--allow-empty", "-m", "Begin")
    (tmp_path / "notes.txt").write_text("hello")
    server = [sys.executable, "-m", "mcp_server_git", "--repository", tmp_path]
    views, repo = Views(), {"repo_path": str(tmp_path)}
    views.add_mcp(server, view="read", only=["git_status", "git_log"], next=["git_add"])
    views.add_mcp(server, view="write", only=["git_add", "git_commit", "git_checkout"])
    with Runtime(log=tmp_path / "team.db") as board:
        board.mount(views)
        lead = board.join("lead")
        assert len(processes()) == 1
        assert [tool.name for tool in lead.scoped_tools()] == ["git_status", "git_log", "go_to"]
        assert "Leads to: git_add (in write)" in lead.scoped_tools()[0].description
        assert "notes.txt" in str(call(lead, "git_status", **repo)["result"])
        assert call(lead, "git_status")["reason"] == "bad_args"
        call(lead, "go_to", view="write")

        args = repo | {"files": ["notes.txt"], "message": "Add notes"}
        run = lead.execute(
            ["git_add", "git_checkout", "git_commit"], args | {"branch_name": "nowhere"}
        )
        assert (run.reason, run.remaining) == ("failed", ["git_checkout", "git_commit"])
        assert "nowhere" in run.error
        assert git("log", "--format=%s") == "Begin\n"
        assert call(lead, "git_commit", **repo, message="Add notes")["ok"]
        assert git("log", "--format=%s") == "Add notes\nBegin\n"
    assert not replay(tmp_path / "team.db").differences


def test_a_server_that_dies_fails_that_call_and_is_started_again(processes):
    with Runtime() as board:
        board.mount(views_of(SAMPLE, env={"SECRET": "sesame"}))
        lead = board.join("lead")
        first = call(lead, "process_id")["result"]
        run = lead.execute(["die", "process_id"])
        assert (run.reason, run.ran, "went away" in run.error) == ("failed", [], True)
        with ThreadPoolExecutor() as pool:
            (second,) = set(pool.map(lambda _: call(lead, "process_id")["result"], range(4)))
        assert second != first

        psutil.Process(int(second)).kill()  # between calls, so none need fail
        eventually(lambda: not processes(), "the end of the server")
        assert call(lead, "secret")["result"] == {"secret": "sesame"}


KEY = "sk-" + "0123456789" * 4


def test_a_dying_servers_output_goes_to_the_logger_alone(tmp_path, caplog):
    broken = tmp_path / "broken"
    script = f'[ -e {broken} ] && echo "no room for $SECRET" >&2 && exit 1; exec "$@"'
    views = Views(log_values=True)
    views.add_mcp(["sh", "-c", script, "sh", *SAMPLE], view="main", env={"SECRET": KEY})
    with Runtime(log=tmp_path / "team.db") as board:
        board.mount(views)
        board.join("a", on_message=lambda session, message: str(call(session, message.body)))
        told = board.operator.ask("a", "die", timeout=PATIENCE).body
        broken.touch()
        told += board.operator.ask("a", "secret", timeout=PATIENCE).body
    assert "went away" in told
    assert "did not start" in told
    logged = told + str(list(read_log(tmp_path / "team.db")))
    assert [each for each in ("out of memory", "no room", KEY) if each in logged] == []
    assert caplog.text.count("stderr='out of memory, with $SECRET'") == 1
    assert "stderr='no room for $SECRET'" in caplog.text
    assert KEY not in caplog.text


def test_a_server_that_ends_between_calls_is_logged_but_not_one_that_is_stopped(caplog, processes):
    with Runtime() as board:
        board.mount(views_of(SAMPLE))
        processes().pop().kill()
        eventually(lambda: "mcp_server_failed" in caplog.text, "the warning")
        assert call(board.join("lead"), "process_id")["ok"]
    assert caplog.text.count("mcp_server_failed") == 1


def test_a_cut_of_a_servers_output_leaves_no_tail_of_a_secret(board, caplog):
    program = "import os; exit(os.environ['KEY'] + 'x' * 980)"
    with pytest.raises(CallboardError, match=r"ends: \$KEYx+$") as caught:
        board.mount(views_of([sys.executable, "-c", program, KEY], env={"KEY": KEY}))
    assert "6789" not in str(caught.value) + caplog.text


def test_a_secret_in_a_servers_stray_output_is_not_logged(board, caplog):
    command = ["sh", "-c", 'echo "$SECRET"; exec "$@"', "sh", *SAMPLE]
    board.mount(views_of(command, env={"SECRET": KEY}))
    assert "Failed to parse" in caplog.text
    assert KEY[:8] not in caplog.text


def test_a_mount_by_a_handler_or_a_tool_tells_others_nothing_of_the_output(board, lead):
    def mount_more(session=None, message=None):
        board.mount(views_of([sys.executable, "-c", "exit('no key'.upper())"]))

    views = Views()
    views.add(mount_more)
    board.mount(views)
    board.join("a", on_message=mount_more)
    with pytest.raises(AskFailed) as failed:
        lead.ask("a", "go", timeout=PATIENCE)
    for told in (failed.value.detail, lead.execute("mount_more").error):
        assert "did not start" in told
        assert "NO KEY" not in told


def test_a_urls_credentials_are_hidden_in_each_form_that_its_server_sees():
    secrets = address_of("http://robot:p%40ssword@host/mcp?key=a%2Bb-cd", None, None).secrets()
    said = "robot p@ssword p%40ssword Basic cm9ib3Q6cEBzc3dvcmQ= a+b-cd a%2Bb-cd"
    assert secrets.hide(said) == "$USER $PASSWORD $PASSWORD Basic $CREDENTIALS $QUERY $QUERY"


def test_mounting_other_views_ends_the_servers_and_their_calls(tmp_path, processes):
    async def main():
        async with AsyncRuntime() as board:
            views = views_of(SAMPLE, timeout=None)
            views.add_mcp(SAMPLE, view=None, only="hang", prefix="brief_", timeout=0.01)
            await board.mount(views)
            lead, mark = await board.join("lead"), tmp_path / "called"
            brief = await lead.execute("brief_hang", {"mark": str(tmp_path / "brief")})
            assert "no answer in 0.01 s" in brief.error
            hung = asyncio.create_task(lead.execute("hang", {"mark": str(mark)}))
            await asyncio.to_thread(eventually, mark.exists, "the call")
            before = processes()
            await board.mount(views)
            assert "mounted other views" in (await hung).error
            (after,) = processes()
            assert after not in before
            assert (await lead.execute("process_id")).results == [str(after.pid)]

    asyncio.run(main())


def test_a_url_is_connected_to_again_after_its_server_restarts():
    with socket.create_server(("127.0.0.1", 0)) as listener, Runtime() as board:
        url, lead = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", board.join("lead")
        for mount in (True, False):
            fd = listener.fileno()
            with subprocess.Popen([*SAMPLE, str(fd)], pass_fds=[fd]) as server:
                try:
                    if mount:
                        board.mount(views_of(url, headers={"X-Secret": "Bearer sesame"}))
                    assert call(lead, "secret")["result"] == {"secret": "Bearer sesame"}
                    assert "$X-Secret has expired" in call(lead, "refuse")["error"]
                    assert "went away" in call(lead, "die")["error"]
                finally:
                    server.kill()


def test_a_url_that_cannot_be_reached_is_named_without_its_secrets(board):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unheard.getsockname()[1]}/mcp"
        with pytest.raises(CallboardError, match=f"{place} could not be reached") as caught:
            board.mount(views_of(f"http://me:sesame@{place}?key=sesame"))
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ("/no/such/server --flag", "/no/such/server --flag did not start.*No such file"),
        ([sys.executable, "-c", "exit('x' * 99999 + 'no key'.upper())"], "-c .*ends: x+NO KEY$"),
    ],
)
def test_a_server_that_does_not_start_is_named_and_changes_nothing(board, lead, server, words):
    board.mount(views := Views())
    views.add_mcp(server, view="main")
    with pytest.raises(CallboardError, match=words):
        board.mount(views)
    assert lead.scoped_tools() == []


def test_a_server_that_never_answers_is_ended(board, monkeypatch):
    monkeypatch.setattr("callboard.core.views.mcp_client.START_SECONDS", 0.05)
    with pytest.raises(CallboardError, match=r"did not start \(no answer in 0.05 s"):
        board.mount(views_of(SILENT))


def test_closing_the_board_ends_a_server_that_is_starting(board, processes):
    with ThreadPoolExecutor() as pool:
        mounting = pool.submit(board.mount, views_of(SILENT))
        eventually(processes, "the server")
        board.close()
        assert not processes()
        assert isinstance(mounting.exception(PATIENCE), CallboardError)


def test_cancelling_a_mount_ends_its_servers(processes):
    async def main():
        async with AsyncRuntime() as board:
            mounting = asyncio.create_task(board.mount(views_of(SILENT)))
            await asyncio.to_thread(eventually, processes, "the server")
            mounting.cancel()
            await asyncio.wait([mounting])
            assert mounting.cancelled()
            assert not processes()

    asyncio.run(main())


def test_the_sdk_is_imported_late_and_a_board_that_is_never_closed_leaves_no_process():
    program = f"""
import sys
from callboard import Runtime, Views
board, views = Runtime(), Views()
board.mount(views)
assert "mcp" not in sys.modules
views.add_mcp({list(map(str, SAMPLE))}, view="main")
board.mount(views)
print(board.join("lead").execute("process_id").results[0])
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert not psutil.pid_exists(int(ran.stdout))


@pytest.mark.parametrize(
    ("only", "words"), [("secret", "two tools are called secret"), ("secrt", "did you mean secret")]
)
def test_a_tool_that_is_missing_or_there_twice_is_named_with_its_server(board, only, words):
    views = views_of(SAMPLE, only=only)
    views.add(lambda: 1, name="secret")
    with pytest.raises(BadArgument, match=f"sample_mcp_server.py: .*{words}"):
        board.mount(views)


@pytest.mark.parametrize(
    ("server", "options", "words"),
    [
        ("", {}, "server"),
        ("git 'open", {}, "quotation"),
        (["git", 1], {}, "server"),
        ("git", {"only": []}, "only"),
        ("git", {"only": 1}, "only"),
        ("git", {"env": {"KEY": None}}, "env"),
        ("git", {"headers": {"a": "b"}}, "headers are for a URL"),
        ("git", {"timeout": 0}, "timeout"),
    ],
)
def test_a_bad_argument_is_refused_at_once(server, options, words):
    with pytest.raises(BadArgument, match=words):
        views_of(server, **options)
