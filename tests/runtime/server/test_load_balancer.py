"""Servers that share a log in PostgreSQL: it does not matter which of them gets a request."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import pytest
from balancing import Balancer
from databases import PASSWORD, Proxy
from hosting import Background
from serving import LEGACY, MODERN, PATIENCE, Embedded, callboard, environment, eventually, finish

from callboard import Runtime, Views, replay
from callboard.actors.commands import Depart
from callboard.api.served import ServedBoard
from callboard.core.log.location import location_of
from callboard.server.leases import DEFAULT_BUDGET
from callboard.server.project.log_source import tokens_of

TEAM = "groups: {team: {topology: ring}}\nbudget: {turns: 1000}\n"


@pytest.fixture
def log(postgres):
    return postgres.url(postgres.new_schema())


@pytest.fixture
def balancer(tmp_path, log):
    with Balancer(tmp_path, log) as made:
        yield made
    assert not replay(log).differences


@pytest.fixture(scope="module")
def pair(tmp_path_factory, postgres):
    """The first server is active. Each test has aliases of its own."""
    folder, log = tmp_path_factory.mktemp("pair"), postgres.url(postgres.new_schema())
    (folder / "team.yaml").write_text(TEAM)
    with Balancer(folder, log) as made:
        made.add(folder / "team.yaml"), made.add(folder / "team.yaml")
        made.operator = made.token("operator")
        yield made
    assert not replay(log).differences


@pytest.fixture(params=["active-first", "standby-first"])
def sides(request, pair):
    """The two servers, and an alias."""
    servers = pair.servers if request.param == "active-first" else pair.servers[::-1]
    return *servers, f"{request.node.originalname[-20:].strip('_')}-{request.param[0]}"


def peers(server, operator):
    return {p["alias"]: p for p in server.request("GET", "/api/peers", operator).json["peers"]}


def waiting_for_mail(server, token, era=MODERN):
    call = {"name": "peer_inbox", "arguments": {"wait": 30}}
    poll = server.begin_rpc(token, "tools/call", call, era=era)
    server.await_polls(1)
    return poll


def result_of(poll):
    return finish(poll).json["result"]["structuredContent"]


def send(server, operator, to, body):
    assert server.request("POST", "/api/send", operator, {"to": to, "body": body}).json["ok"]


def test_a_token_holds_in_every_process_from_its_issue_to_its_revocation(pair, postgres):
    issued = json.loads(pair.command("token", "api", "--json", CALLBOARD_LOG=pair.log).stdout)
    secret = issued["token"]
    assert all(server.call(secret, "peer_list")["ok"] for server in pair.servers)
    ((saved,),) = postgres.sql("SELECT saved FROM tokens", schema=location_of(pair.log).schema)
    assert issued["id"] in saved
    assert secret[3:] not in saved
    assert issued["id"] in pair.command("token", "--list", "--log", pair.log).stdout

    polls = [waiting_for_mail(server, secret) for server in pair.servers]
    assert pair.command("token", "--revoke", "api", "--log", pair.log).returncode == 0
    for server, poll in zip(pair.servers, polls, strict=True):
        assert server.rpc(secret, "tools/list").json["error"] == "revoked"
        assert result_of(poll)["reason"] == "revoked"
    eventually(lambda: not peers(pair, pair.operator)["api"]["online"])


def test_tokens_that_are_issued_at_once_are_all_kept(pair):
    issuing = [Background(pair.token, "operator") for _ in range(12)]
    secrets = [each.outcome() for each in issuing]
    assert {pair.request("GET", "/api/pins", secret).status for secret in secrets} == {200}


def test_a_token_of_one_machines_folder_holds_in_none(pair):
    secret = pair.servers[0].token("left-over")
    assert [each.rpc(secret, "tools/list").status for each in pair.servers] == [401, 401]


@pytest.mark.parametrize("era", [MODERN, LEGACY])
def test_mail_is_waited_for_in_one_process_and_acknowledged_in_another(pair, sides, era):
    one, other, alias = sides
    token = pair.token(alias)
    if era == LEGACY:
        client = {"name": "test", "version": "1"}
        hello = {"protocolVersion": era, "capabilities": {}, "clientInfo": client}
        assert "mcp-session-id" not in other.rpc(token, "initialize", hello, era=era).headers
    poll = waiting_for_mail(one, token, era)
    send(other, pair.operator, alias, f"hello {era}")
    page = result_of(poll)
    assert [message["body"] for message in page["messages"]] == [f"hello {era}"]
    assert other.call(token, "peer_inbox", era, ack=page["cursor"])["acked"] == 1
    assert one.call(token, "peer_inbox", era)["messages"] == []


def test_a_cancellation_finds_its_wait(pair, sides):
    one, other, alias = sides
    token = pair.token(alias)
    poll = waiting_for_mail(one, token, LEGACY)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    assert other.request("POST", "/mcp", token, cancel).status == 202
    assert result_of(poll)["reason"] == "cancelled"


def test_going_offline_ends_every_lease(pair, sides):
    one, other, alias = sides
    token = pair.token(alias)
    for holders in [one], [one, other]:
        assert all(server.call(token, "peer_list")["ok"] for server in holders)
        assert peers(other, pair.operator)[alias]["online"]
        assert other.request("POST", "/api/presence", token, {"online": False}).status == 200
        assert not peers(one, pair.operator)[alias]["online"]


def test_a_charge_that_is_repeated_elsewhere_counts_once(pair, sides):
    one, other, alias = sides
    token, before = pair.token(alias), other.metric("callboard_tokens_total")
    for server in one, other:
        charges = {"charges": [{"tokens": 70, "key": "call-1"}]}
        assert server.request("POST", "/api/charges", token, charges).json == {"ok": True}
    assert [each.metric("callboard_tokens_total") for each in (one, other)] == [before + 70] * 2


def test_mail_that_was_acknowledged_in_one_process_is_relayed_in_another(pair):
    one, other = pair.servers
    first, second, *_ = [pair.token(f"ring-{n}", "team") for n in range(4)]
    assert one.call(first, "peer_send", to="#team", message="pass it on")["ok"]
    page = one.call(second, "peer_inbox")
    assert one.call(second, "peer_inbox", ack=page["cursor"])["acked"] == 1
    assert other.call(second, "peer_send", relay=page["messages"][0]["id"])["ok"]
    assert peers(pair, pair.operator)["ring-2"]["waiting"] == 1
    for id in page["messages"][0]["id"], "m99999", "other":
        assert not other.call(pair.token("outsider"), "peer_send", relay=id)["ok"]


def test_each_process_labels_the_counts_that_are_its_own(pair):
    token, labels = pair.token("counted"), set()
    for server in pair.servers:
        server.call(token, "peer_card")
        lines = server.request("GET", "/metrics").text.splitlines()
        (line,) = (each for each in lines if 'tool="peer_card"' in each)
        labels.add(line.split('process="')[1].split('"')[0])
    assert len(labels) == 2


def test_a_token_cannot_share_a_session_that_a_program_has_in_another_process(pair):
    with Runtime(log=pair.log) as board:
        board.join("script")
        token = pair.token("script")
        for server in pair.servers:
            assert server.rpc(token, "tools/list").json["error"] == "alias_taken"
            server.request("POST", "/api/presence", token, {"online": False})
        assert peers(pair, pair.operator)["script"]["online"]


def test_the_consoles_feed_goes_on_in_another_process(pair, sides):
    one, other, alias = sides
    pair.token(alias)
    send(one, pair.operator, alias, "long " * 4000)
    seen = one.request("GET", "/api/console", pair.operator).json
    path = f"/api/console?run={seen['run']}&after={seen['n']}"
    assert other.request("GET", path, pair.operator).status == 204
    poll = other.begin("GET", f"{path}&wait=30", pair.operator)
    other.await_polls(1)
    send(one, pair.operator, alias, "news")
    update = finish(poll).json
    assert update["n"] > seen["n"]
    assert not any(isinstance(thread, str) for thread in update["threads"])

    sent = other.request("POST", "/api/send", pair.operator, {"to": alias, "body": "uncut"}).json
    whole = f"/api/console/message?id={sent['id']}&step={sent['id'][1:]}"
    assert one.request("GET", whole, pair.operator).json["body"] == "uncut"


def test_the_operators_commands_work_through_the_balancer(pair):
    issued = pair.command("token", "--operator", "--json", "--log", pair.log)
    remote = {
        "CALLBOARD_URL": pair.url,
        "CALLBOARD_OPERATOR_TOKEN": json.loads(issued.stdout)["token"],
    }
    pair.token("worker")

    def run(*arguments):
        done = pair.command(*arguments, "--json", **remote)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    job = run("start", "worker", "build it")["id"]
    run("cancel", job)
    assert [each["state"] for each in run("jobs")["jobs"] if each["id"] == job] == ["cancelled"]
    run("raise", "--turns", "2000")
    assert "turns is 2000" in pair.command("raise", "--turns", "1500", **remote).stderr
    assert "--operator" in pair.command("peers", CALLBOARD_URL=pair.url).stderr
    assert "--log" in pair.command("token", "api", **remote).stderr


def test_a_servers_own_machine_needs_no_password_but_for_lasting_tokens(pair):
    standby = pair.servers[1]
    assert standby.command("pause").returncode == standby.command("resume").returncode == 0
    refused = standby.command("token", "local")
    assert refused.returncode == 2
    assert "PGPASSWORD" in refused.stderr
    issued = standby.command("token", "local", "--json", PGPASSWORD=PASSWORD)
    assert pair.servers[0].call(json.loads(issued.stdout)["token"], "peer_list")["ok"]
    assert standby.command("usage", CALLBOARD_LOG=pair.log).returncode == 0
    files = [path for path in standby.folder.rglob("*") if path.is_file()]
    assert standby.home.server_file in files
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


@contextmanager
def mcp_client(folder, alias, **variables):
    """Calls a tool through `callboard mcp`."""
    command = [sys.executable, "-m", "callboard", "mcp", "--alias", alias]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment(**variables), **pipes) as process:

        def call(name):
            params = {"name": name, "arguments": {}}
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())["result"]["structuredContent"]

        yield call


def test_callboard_mcp_is_locked_out_and_revoked_from_another_machine(pair):
    here, there = pair.servers
    with mcp_client(there.folder, "coder") as first:
        assert first("peer_list")["ok"]
        send(here, pair.operator, "coder", "hello")
        assert "1 unread" in there.command("wait", "--alias", "coder").stdout
        assert first("peer_inbox")["messages"][0]["body"] == "hello"
        with mcp_client(here.folder, "coder") as second:
            assert second("peer_list")["ok"]
            assert first("peer_list")["reason"] == "replaced"
            assert pair.command("token", "--revoke", "coder", "--log", pair.log).returncode == 0
            assert second("peer_list")["reason"] == "revoked"
    with tokens_of(None, location_of(pair.log)) as tokens:
        eventually(lambda: tokens.refresh() or "coder" not in str(tokens.current()))


def test_callboard_mcp_starts_the_server_again_with_no_password_in_its_arguments(balancer, log):
    server = balancer.add()
    assert server.stop() == 0
    with mcp_client(server.folder, "coder") as call:
        assert "PGPASSWORD" in call("peer_list")["error"]
    try:
        with mcp_client(server.folder, "coder", CALLBOARD_LOG=log) as call:
            assert call("peer_list")["ok"]
        pid = str(server.home.running_server().pid)
        arguments = subprocess.check_output(["ps", "-ww", "-o", "args", "-p", pid], text=True)
        assert "--log=postgresql://app@" in arguments
        assert PASSWORD not in arguments + (server.home.path / "server.out").read_text()
        assert not server.home.log.exists()
    finally:
        server.command("down")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_wait_and_a_lease_outlast_a_takeover(balancer, how):
    active, standby = balancer.add(), balancer.add()
    operator, token = balancer.token("operator"), balancer.token("api")
    assert active.call(token, "peer_list")["ok"]
    poll = waiting_for_mail(standby, token)
    active.stop(how)
    send(balancer, operator, "api", "after")
    page = result_of(poll)
    assert [message["body"] for message in page["messages"]] == ["after"]
    assert balancer.call(token, "peer_inbox", ack=page["cursor"])["acked"] == 1
    assert peers(balancer, operator)["api"]["online"]


def test_a_request_waits_for_the_database_and_holds_up_no_other(balancer, postgres, log):
    with closing(Proxy(postgres.port)) as proxy:
        server = balancer.add(log=postgres.url(location_of(log).schema, port=proxy.port))
        kept, revoked = balancer.token("api"), balancer.token("db")
        assert server.call(revoked, "peer_list")["ok"]
        proxy.stall()
        proxy.until_holding("requests", b"")
        assert balancer.command("token", "--revoke", "db", "--log", log).returncode == 0
        calls = [Background(server.rpc, token, "tools/list") for token in (kept, revoked)]
        assert server.request("GET", "/healthz").status == 200
        assert not any(call.done() for call in calls)
        proxy.cut()
        assert [call.result(PATIENCE).status for call in calls] == [200, 401]
        assert PASSWORD not in server.output


def test_an_edit_that_another_process_applied_first_outlasts_a_takeover(balancer, tmp_path):
    files = [tmp_path / name for name in ("active.yaml", "standby.yaml")]
    for file in files:
        file.write_text("budget: {turns: 5}")
    servers = [balancer.add(file) for file in files]
    for file, server in zip(files, servers, strict=True):
        file.write_text("budget: {turns: 7}")
        eventually(lambda server=server: "reloaded" in server.output)
    servers[0].stop()
    refusal = balancer.request("POST", "/api/raise", balancer.token("operator"), {"turns": 1})
    assert "turns is 7" in refusal.json["detail"]


def test_a_lease_that_ends_in_one_process_leaves_the_agent_online_in_another(tmp_path, log):
    with (
        Embedded(tmp_path / "a", log=log) as patient,
        Embedded(tmp_path / "b", log=log, lease=0.01) as hasty,
        Balancer(tmp_path, log) as balancer,
    ):
        token = balancer.token("api")
        assert patient.call(token, "peer_list")["ok"]
        assert hasty.call(token, "peer_list")["ok"]
        eventually(lambda: len(ServedBoard(patient.board).read(lambda v: v.processes())) == 1)
        assert hasty.peers()["api"].online


def test_an_agent_keeps_its_default_budget_when_its_process_was_taken_for_gone(tmp_path, log):
    with (
        Runtime(log=log) as active,
        Embedded(tmp_path, log=log) as standby,
        Balancer(tmp_path, log) as balancer,
    ):
        assert standby.call(balancer.token("api"), "peer_list")["ok"]
        operations, process = active._operations, ServedBoard(standby.board).process
        active._drive(operations._do(Depart("callboard", process)))
        eventually(lambda: standby.peers()["api"].online)
        assert operations.engine.view.budget("api", 0)[0] == DEFAULT_BUDGET


def test_workers_that_share_a_folder_all_start_and_commands_find_one(tmp_path, log):
    with ExitStack() as first:
        workers = [first.enter_context(Embedded(tmp_path, log=log))]
        workers[0].request("GET", "/healthz")
        with Embedded(tmp_path, log=log) as second:
            assert second.request("GET", "/healthz").status == 200
            assert callboard(tmp_path, "pause").returncode == 0
            first.close()
            eventually(lambda: (info := second.home.running_server()) and info.url == second.url)
            assert callboard(tmp_path, "resume").returncode == 0


def test_a_standby_runs_a_mounted_tool_for_an_outside_agent(tmp_path, log):
    views, refunds = Views(), []

    @views.tool
    def refund() -> str:
        """Give the money back."""
        refunds.append(1)
        return "refunded"

    with Runtime(log=log) as active, Balancer(tmp_path, log) as balancer:
        active.mount(views)
        with Embedded(tmp_path, log=log) as standby:
            standby.run(standby.board.mount(views))
            result = standby.call(balancer.token("api"), "exec_actions", refs=["refund"])
    assert result["ok"], result
    assert refunds == [1]


def test_up_refuses_a_url_and_shows_no_password(tmp_path, log):
    (tmp_path / "team.yaml").write_text("agents: {lead: {run: claude}}")
    done = callboard(tmp_path, "up", "--log", log)
    assert done.returncode == 2
    assert "callboard serve" in done.stderr
    assert PASSWORD not in done.stderr
