"""`callboard serve`, as a process."""

import datetime
import json
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from serving import LEGACY, MODERN, PATIENCE, Served, callboard, eventually, finish

POLL = {"name": "peer_inbox", "arguments": {"wait": 50}}
FEW_FILES = """
import resource

def limit(board):
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
"""
SETUPS = """
def plain(board):
    board.bind("pay", lambda session, step, args: f"paid by {session.alias}")

async def awaited(board):
    await board.bind("pay", lambda session, step, args: f"paid by {session.alias}")
"""


def write_certificate(folder):
    """For a name that is not this machine's, from an issuer that nobody trusts."""
    key, issuer_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={n}") for n in ("board.example", "ca"))
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(builder.sign(issuer_key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_answers_every_long_poll_and_exits_cleanly(tmp_path, how):
    with Served(tmp_path) as server:
        api = server.token("api")
        calls = [server.begin_rpc(api, "tools/call", POLL, era=era) for era in (MODERN, LEGACY)]
        polls = [
            server.begin("GET", "/api/wait", api),
            server.begin("GET", "/api/inbox?wait=50", server.token("operator")),
        ]
        server.await_polls(4)
        assert server.stop(how) == 0
        reasons = [finish(call).json["result"]["structuredContent"]["reason"] for call in calls]
        assert reasons + [finish(poll).json["error"] for poll in polls] == ["stopping"] * 4
        assert len(server.output.splitlines()) == 4, server.output
        assert server.home.running_server() is None


def test_after_a_kill_its_saved_arguments_bring_back_the_port_tokens_and_mail(tmp_path):
    with Served(tmp_path, "star", "--log", "team.db", "--lease", "9") as server:
        api, db, url = server.token("api"), server.token("db"), server.url
        server.call(api, "peer_send", to="db", message="durable")
        second = server.command("serve")
        assert (second.returncode, url in second.stderr) == (2, True)
        server.kill()
        assert "no server is running" in server.command("peers").stderr
        server.arguments = server.home.last_server().arguments[1:]
        server.start()
        assert server.url == url
        assert server.call(db, "peer_inbox")["messages"][0]["body"] == "durable"
        assert server.request("POST", "/api/presence", db).json["lease_seconds"] == 9


def test_serve_says_that_it_does_not_run_a_configs_agents(tmp_path):
    (tmp_path / "team.yaml").write_text("agents: {lead: {run: acp, command: my-agent}}")
    with Served(tmp_path, "team.yaml") as server:
        eventually(lambda: "callboard up team.yaml" in server.output, "the warning")
        assert "does not run the config's agents (lead)" in server.output


def test_a_changed_config_or_catalog_is_loaded_and_a_bad_one_reported_and_ignored(tmp_path):
    config, catalog = tmp_path / "team.yaml", tmp_path / "catalog.yaml"
    config.write_text("tools: catalog.yaml\nbudget: {cost: 5}")
    catalog.write_text("tools: [{name: pay}]")
    with Served(tmp_path, "team.yaml") as server:
        api = server.token("api")
        server.token("db")
        assert "warning: budget limits tokens or cost" in server.output

        def change(path, text, expected):
            before = server.output.count(expected)
            path.write_text(text)
            eventually(lambda: server.output.count(expected) > before, expected)

        change(catalog, "tools: [{name: refund}]", "warning: budget")
        assert "refund" in str(server.call(api, "get_fragments"))
        change(config, "sessions: {db: {inbound: hold, budget: {tokens: 9}}}", "list is fixed")
        assert "warning: sessions.db.budget limits tokens" in server.output
        change(config, "sesions: {}", "sesions")
        sent = server.call(api, "peer_send", to="db", message="x")
        assert sent["recipients"]["db"]["status"] == "held"
        change(config, "{}", "list is fixed")
        assert server.call(api, "peer_send", to="db", message="y")["ok"]


def test_a_raised_budget_lasts_until_the_file_changes_that_budget(tmp_path):
    (config := tmp_path / "team.yaml").write_text("budget: {turns: 2}")

    def limit():
        return server.request("GET", "/api/console", operator).json["budget"][0]["limit"]

    def save(text):
        reloads = server.output.count("reloaded")
        config.write_text(text)
        eventually(lambda: server.output.count("reloaded") > reloads, "a reload")

    with Served(tmp_path, "team.yaml") as server:
        operator = server.token("operator")
        server.request("POST", "/api/budget", operator, {"budget": {"turns": 9}})
        save("budget: {turns: 2}\nlimits: {hops: 3}")
        assert limit() == 9
        eventually(lambda: "budget stays as the operator raised it" in server.output)
    with Served(tmp_path, "team.yaml") as server:
        assert limit() == 9
        save("budget: {turns: 3}")
        assert limit() == 3


@pytest.mark.parametrize("function", ["plain", "awaited"])
def test_python_binds_the_catalogs_tools(tmp_path, function):
    (tmp_path / "team.yaml").write_text("tools: {tools: [{name: pay}]}")
    (tmp_path / "shop.py").write_text(SETUPS)
    with Served(tmp_path, "team.yaml", "--tools", f"shop:{function}") as server:
        assert "paid by api" in str(server.call(server.token("api"), "exec_actions", refs=["pay"]))


def test_views_are_served_as_the_catalog(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from callboard import Views\n"
        "views = Views()\n"
        "views.add(lambda amount: f'paid {amount}', name='pay', view='till')\n"
    )
    (config := tmp_path / "team.yaml").write_text("{}")
    with Served(tmp_path, "team.yaml", "--tools", "shop:views") as server:
        for count, hops in enumerate((3, 40)):  # by the second, the first has said all it will
            config.write_text(f"limits: {{hops: {hops}}}")
            eventually(lambda n=count: server.output.count("reloaded") > n, "a reload")
        assert "list is fixed" not in server.output
        paid = server.call(server.token("api"), "exec_actions", refs=["pay"], args={"amount": 3})
        assert "paid 3" in str(paid)
    config.write_text("tools: {tools: [{name: refund}]}")
    refused = server.command("serve", "team.yaml", "--tools", "shop:views", "--port", "0")
    assert (refused.returncode, "one catalog" in refused.stderr) == (2, True)


def test_a_server_that_is_restarted_without_its_tools_says_so(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from callboard import Views\nviews = Views()\nviews.add(lambda: 1, name='pay')\n"
    )
    for _ in range(2):
        with Served(tmp_path, "star", "--tools", "shop:views") as server:
            assert "nothing runs" not in server.output
    with Served(tmp_path, "star") as server:
        assert "nothing runs pay, which an earlier run had: use `serve --tools`" in server.output


def test_commands_reach_a_tls_server_by_its_own_certificate_and_past_any_proxy(tmp_path):
    write_certificate(tmp_path)
    with Served(tmp_path, "--tls-cert", "cert.pem", "--tls-key", "key.pem") as server:
        assert server.url.startswith("https://127.0.0.1:")
        with socket.create_server(("127.0.0.1", 0)) as silent:
            proxy = f"http://127.0.0.1:{silent.getsockname()[1]}"
            listing = server.command("peers", "--json", https_proxy=proxy, no_proxy="")
        assert json.loads(listing.stdout) == {"peers": []}
        assert server.call(server.token("api"), "peer_list")["ok"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all of 127/8 on loopback")
def test_host_and_origin_are_checked_on_another_bind_address(tmp_path):
    with Served(tmp_path, "--host", "127.0.0.2") as server:
        cases = [{}, {"Host": "other.example"}, {"Origin": "http://other.example"}]
        statuses = [server.request("GET", "/healthz", headers=each).status for each in cases]
        assert statuses == [200, 421, 403]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.yaml"], "missing.yaml"),
        (["--tools", "shop"], "module:function"),
        (["--tools", "shop:bind"], "No module named 'shop'"),
        (["--tls-cert", "missing.pem"], "missing.pem"),
        (["--tls-key", "key.pem"], "needs --tls-cert"),
        (["--allow-origin", "app.example"], "not an origin"),
        ([], "is in use"),
    ],
)
def test_bad_options_are_explained_and_start_no_log(tmp_path, arguments, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = callboard(tmp_path, "serve", "--port", taken.getsockname()[1], *arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert words in result.stderr
    assert not list(tmp_path.rglob("*.db"))


def test_a_missing_extra_is_explained(tmp_path):
    code = "import sys; sys.modules['mcp'] = None; from callboard.cli import main; main(['serve'])"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "pip install '.[mcp]'" in result.stderr


def test_a_log_that_cannot_be_written_stops_the_server_with_the_cause(tmp_path):
    (tmp_path / "full.py").write_text(
        "import resource\n"
        "def disk(board): resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    )
    with Served(tmp_path, "--tools", "full:disk") as server:
        sent = server.call(server.token("api"), "peer_send", to="operator", message="x" * 250_000)
        assert not sent["ok"]
        assert server.process.wait(PATIENCE) == 2
        assert "board.db" in server.output.splitlines()[-1]


def serving_one_tool(folder, body):
    (folder / "team.yaml").write_text("tools: {tools: [{name: run}]}")
    (folder / "shop.py").write_text(
        "import pathlib, sys, threading\n"
        f"def run(session, step, args):\n    {body}\n"
        "def setup(board):\n    board.bind('run', run)\n"
    )
    return Served(folder, "team.yaml", "--tools", "shop:setup")


def test_a_tool_that_calls_exit_fails_and_the_server_goes_on(tmp_path):
    with serving_one_tool(tmp_path, "sys.exit(3)") as server:
        api = server.token("api")
        for era in MODERN, LEGACY:
            result = server.call(api, "exec_actions", era, refs=["run"])
            assert (result["reason"], "SystemExit" in result["error"]) == ("failed", True)
        assert server.stop() == 0


def test_a_stop_cuts_a_hung_tool_short_with_no_traceback(tmp_path):
    hang = "pathlib.Path(session.alias).touch(); threading.Event().wait()"
    run = {"name": "exec_actions", "arguments": {"refs": ["run"]}}
    with serving_one_tool(tmp_path, hang) as server:
        calls = [
            server.begin_rpc(server.token(era), "tools/call", run, era=era)
            for era in (MODERN, LEGACY)
        ]
        eventually(lambda: all((tmp_path / era).exists() for era in (MODERN, LEGACY)), "the tools")
        assert server.stop() == 0
        assert [finish(call).status for call in calls] == [500, 500]
        assert "Traceback" not in server.output


@pytest.mark.parametrize("tls", [[], ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]])
def test_connections_past_the_open_file_limit_get_503_and_the_rest_are_served(tmp_path, tls):
    write_certificate(tmp_path)
    (tmp_path / "few_files.py").write_text(FEW_FILES)
    with Served(tmp_path, "--tools", "few_files:limit", *tls) as server:
        api, operator = server.token("api"), server.token("operator")
        kept = server.begin("GET", "/healthz")
        kept.getresponse().read()
        polls = [server.begin("GET", "/api/wait", api) for _ in range(79)]
        with ExitStack() as silent:
            for _ in range(200):
                silent.enter_context(socket.create_connection((kept.host, kept.port)))
        refused = [server.begin("POST", "/api/presence", api, {}) for _ in range(16)]
        for reply in map(finish, refused):
            assert (reply.status, reply.json["error"]) == (503, "too_many_connections")
            assert reply.headers["Retry-After"] == "1"
        mail = json.dumps({"to": "api", "body": "hi"})
        kept.request("POST", "/api/send", mail, {"Authorization": f"Bearer {operator}"})
        assert finish(kept).json["ok"]
        assert [finish(poll).json["count"] for poll in polls] == [1] * 79
        eventually(lambda: server.request("GET", "/healthz").status == 200)
        assert server.stop() == 0
    assert server.output.count("room for 80 connections") == 1
    assert "Traceback" not in server.output
