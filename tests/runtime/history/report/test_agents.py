"""Watching and stopping agents from the console of a real server, in a browser."""

import json
import re
import subprocess
import sys

import pytest
import scripted_acp_agent
from model_calls import PRICED, UNPRICED, charge_of
from playwright.sync_api import expect
from serving import PATIENCE, Embedded, Served, environment, eventually

from callboard.api.served import ServedBoard
from callboard.history.report.size_limits import LIVE

BUDGETS = {
    "the board": {"budget": {"tokens": 100}},
    "db": {"sessions": {"db": {"budget": {"tokens": 100}}}},
}
USAGE = {"totalTokens": 150, "inputTokens": 140, "outputTokens": 10}
# Two turns of the scripted agent. The first spends its budget.
SCRIPTS = [
    [
        ["update", "tool_call", {"toolCallId": title, "title": title, "status": "completed"}],
        ["say", "done"],
        ["end", {"usage": USAGE}],
    ]
    for title in ("first", "second")
]


@pytest.fixture
def serve(page, tmp_path, log, clock):
    """A server on the test's clock, with `api` and `db` joined and the console open."""
    servers = []

    def start(config=None):
        servers.append(server := Embedded(tmp_path, config, clock=clock, log=log).__enter__())
        server.api, server.db = (server.run(server.board.join(each)) for each in ("api", "db"))
        sign_in(page, server)
        return server

    yield start
    for server in servers:
        server.__exit__()


def sign_in(page, server):
    server.operator = server.token("operator")
    page.goto(f"{server.url}/console#token={server.operator}")
    expect(page.locator("#connection")).to_have_text("Live")


def alert(page, key):
    return page.locator(f'#alerts [data-key="{key}"]')


def row(page, alias):
    return page.locator(f'#session-list [data-key="{alias}"] td')


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def raise_budget(page, key, limit):
    alert(page, key).get_by_role("button", name="Raise").click()
    page.get_by_label("New limit for").fill(str(limit))
    press(page.locator("#control-dialog"), "Raise")


def bodies(server, session):
    return [message.body for message in server.run(session.inbox())]


def flood(server, clock, count):
    for n in range(count):
        clock.advance(1 / 8)
        server.run(server.api.send("db", f"again {n}", new_thread=True))


def test_an_agent_that_sends_8_times_a_second_stands_out_and_is_stopped(page, serve, clock):
    server = serve()
    flood(server, clock, 64)
    runaway = alert(page, "api")
    expect(runaway).to_contain_text("api made 64 sends in the last 10 s (4 refusals in all)")
    expect(runaway).to_be_in_viewport()
    expect(alert(page, "db")).to_have_count(0)
    expect(page.locator("#session-list tbody th")).to_have_text(["api", "db"])
    expect(page.locator("#session-list thead")).to_contain_text("SendsRefusals")
    assert row(page, "api").all_inner_texts()[1:4] == ["64", "4", "0"]
    press(runaway, "Pause")
    expect(runaway).to_contain_text("api is paused")
    assert server.peers()["api"].activity == "paused"
    expect(row(page, "api").first).to_have_attribute("title", re.compile("paused by the operator"))
    press(runaway, "Withdraw its mail")
    press(page.locator("#control-dialog"), "Withdraw")
    expect(page.locator("#outcome")).to_contain_text("Withdrew 60 messages from api")
    assert bodies(server, server.db) == []
    clock.advance(11)
    expect(runaway.locator("p")).to_have_text("api is paused.")
    press(runaway, "Resume")
    expect(runaway).to_have_count(0)


def test_a_withdrawal_that_is_cancelled_removes_nothing(page, serve):
    server = serve()
    server.run(server.api.send("db", "keep me"))
    page.locator('#session-list [data-key="api"]').click()
    press(page.locator("#session"), "Withdraw its mail")
    press(page.locator("#control-dialog"), "Cancel")
    expect(page.locator("#control-dialog")).to_be_hidden()
    assert bodies(server, server.db) == ["keep me"]


def test_a_double_click_or_a_held_key_confirms_nothing(page, serve, second_click):
    server = serve(BUDGETS["db"])
    server.run(server.api.send("db", "keep me"))
    dialog = page.locator("#control-dialog")
    page.locator('#session-list [data-key="api"]').click()
    press(page.locator("#session"), "Withdraw its mail")
    second_click(dialog.locator(".primary"))
    expect(dialog).to_be_visible()
    press(dialog, "Cancel")
    press(page.locator("#session"), "Withdraw its mail")
    expect(dialog).to_be_visible()  # once the server has given the count
    page.keyboard.press("Enter")  # the harmless choice has the focus
    expect(dialog).to_be_hidden()
    page.locator('#session-list [data-key="db"]').click()
    page.get_by_role("button", name="Raise budget").focus()
    for _ in range(2):
        page.keyboard.down("Enter")
    expect(dialog).to_be_visible()
    assert bodies(server, server.db) == ["keep me"]


def test_alerts_past_the_first_five_are_a_click_away_and_lead_to_their_agent(page, serve):
    server = serve()
    for n in range(7):
        server.run(server.board.join(f"worker{n}"))
        server.run(server.board.pause(f"worker{n}"))
    press(page.locator("#alerts"), "Show 2 more")
    press(alert(page, "worker6"), "worker6")
    expect(page.locator("#session h3")).to_contain_text("worker6")
    press(page.locator("#session"), "Resume")
    expect(alert(page, "worker6")).to_have_count(0)
    press(page.locator("#session"), "See its threads")
    expect(page.locator('#filters [name="alias"]')).to_have_value("worker6")


def test_a_paused_board_hands_over_nothing_until_it_is_resumed(page, serve):
    server = serve()
    server.run(server.api.send("db", "wait for it"))
    press(page, "Pause the board")
    expect(alert(page, "#board")).to_contain_text("The board is paused")
    expect(row(page, "db").first).to_have_attribute("title", re.compile("paused with the whole"))
    assert bodies(server, server.db) == []
    press(page, "Resume the board")
    expect(row(page, "db").first).to_contain_text("idle")
    assert bodies(server, server.db) == ["wait for it"]


def test_a_rolling_budget_empties_on_a_quiet_board(page, serve, clock):
    rolling = {"turns": 2, "per_seconds": 60}
    server = serve({"budget": rolling, "sessions": {"db": {"budget": rolling}}})
    for body in "ab":
        server.run(server.api.send("db", body))
        clock.advance(20)
    expect(row(page, "db").last).to_have_text("100%")
    expect(alert(page, "#board")).to_contain_text("budget is spent")
    for share in "50%", "0%":
        clock.advance(21)
        expect(row(page, "db").last).to_have_text(share)
    expect(page.locator("#headline")).to_contain_text("turns: 0 of 2")
    expect(page.locator("#alerts")).not_to_contain_text("spent")


@pytest.mark.parametrize("owner", BUDGETS)
def test_raising_a_spent_budget_lets_paused_mail_go_on(page, serve, owner):
    server = serve(BUDGETS[owner])
    server.run(server.api.send("db", "paused"))
    server.run(server.db.charge(tokens=150))
    assert bodies(server, server.db) == []
    expect(page.locator("#alerts")).to_contain_text("tokens: 150 of 100")
    cause = "paused by its budget" if owner == "db" else "paused by the board's budget"
    expect(row(page, "db").first).to_have_attribute("title", re.compile(cause))
    raise_budget(page, "db" if owner == "db" else "#board", 120)
    expect(page.locator("#control-problem")).to_have_text("Give tokens more than the 150 used.")
    page.get_by_label("New limit for tokens").fill("500")
    page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_contain_text(f"The budget of {owner} is raised")
    assert bodies(server, server.db) == ["paused"]
    expect(page.locator("#alerts")).not_to_contain_text("spent")


def test_a_budget_can_only_be_raised_and_keeps_its_other_parts(tmp_path, log):
    config = {"sessions": {"db": {"budget": {"turns": 5, "cost": 1, "per_seconds": 60}}}}
    with Embedded(tmp_path, config, log=log) as server:
        server.run(server.board.join("db"))
        token = server.token("operator")
        for body, words in [
            ({"alias": "db", "budget": {"turns": 4}}, "would lower"),
            ({"alias": "db", "budget": {"tokens": 4}}, "tokens is not limited"),
            ({"alias": "db", "budget": {}}, "a higher limit"),
            ({"alias": "db", "budget": {"turns": "many"}}, "turns"),
            ({"alias": "bd", "budget": {"turns": 9}}, "no session has the alias"),
            ({"budget": {"turns": 9}}, "the board has no budget"),
        ]:
            assert words in server.request("POST", "/api/budget", token, body).json["detail"]
        raised = {"alias": "db", "budget": {"turns": 9}}
        assert server.request("POST", "/api/budget", server.token("api"), raised).status == 403
        assert server.request("POST", "/api/budget", token, raised).json == {"ok": True}
        sessions = server.request("GET", "/api/console", token).json["sessions"]
        (budget,) = (each["budget"] for each in sessions if each["alias"] == "db")
        assert [(each["limit"], each["per_seconds"]) for each in budget] == [(9, 60), (1, 60)]


def test_a_raise_outlasts_a_broken_file_which_is_shown_until_fixed(page, tmp_path):
    file, good = tmp_path / "team.yaml", "sessions: {db: {budget: {turns: 1}}}"
    file.write_text(good)
    with Served(tmp_path, "team.yaml") as server:
        api, _ = server.token("api"), server.call(server.token("db"), "peer_list")
        server.call(api, "peer_send", to="db", message="one")
        sign_in(page, server)
        press(alert(page, "db"), "Raise budget")
        expect(page.locator("#control-dialog")).to_contain_text(f"This does not edit {file}")
        press(page.locator("#control-dialog"), "Raise")
        expect(row(page, "db").last).to_have_text("50%")
        assert file.read_text() == good
        page.mouse.move(0, 0)
        file.write_text("budgit: <b>")
        expect(alert(page, "#config")).to_contain_text("budgit")
        expect(row(page, "db").last).to_have_text("50%")
        file.write_text(good)
        expect(alert(page, "#config")).to_have_count(0)
        expect(row(page, "db").last).to_have_text("50%")
        for text, count in ("[", 1), (good, 0):  # neither writes to the log
            file.write_text(text)
            expect(alert(page, "#config")).to_have_count(count)


def test_under_up_a_raise_restarts_an_agent_whose_turns_and_tools_are_shown(page, tmp_path):
    coder = {"run": "acp", "command": [sys.executable, scripted_acp_agent.__file__]}
    config = {"agents": {"coder": coder}, "sessions": {"coder": {"budget": {"tokens": 100}}}}
    (tmp_path / "team.yaml").write_text(json.dumps(config))
    server = Served(tmp_path)
    command = [sys.executable, "-m", "callboard", "up", "team.yaml", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), stdin=subprocess.DEVNULL) as up:
        try:
            server.url = eventually(server.home.running_server).url
            sign_in(page, server)
            expect(row(page, "coder").first).to_contain_text("idle")
            press(page, "Pause the board")
            expect(row(page, "coder").first).to_contain_text("paused")
            for script in SCRIPTS:
                body = {"to": "coder", "body": "\n".join(map(json.dumps, script))}
                assert server.request("POST", "/api/start", server.operator, body).json["ok"]
            press(page, "Resume the board")
            page.mouse.move(0, 0)
            expect(alert(page, "coder")).to_contain_text("has spent its budget")
            tools = page.locator('.work [data-kind="tool"]')
            expect(tools).to_have_count(1)
            raise_budget(page, "coder", 10_000)
            expect(tools.first).to_contain_text("second")
            expect(page.locator('.work [data-kind="turn"]').first).to_contain_text("Turn for m")
            expect(page.locator("#session .fields")).to_contain_text("idle since")
        finally:
            up.terminate()
            up.wait(PATIENCE)


def test_an_agent_shows_whom_it_waits_on_and_since_when(page, serve):
    server = serve()

    async def ask(session, message):
        await session.ask("db", "which table?")

    server.run(server.board.join("lead", on_message=ask))
    server.run(server.api.send("lead", "go"))
    page.locator('#session-list [data-key="lead"]').click()
    since = page.evaluate("(at) => when(at)", server.peers()["lead"].since)
    expect(page.locator("#session .fields")).to_contain_text(f"waiting on db since {since}")
    server.run(server.db.leave())


def test_pause_stays_under_the_pointer_when_another_runaway_appears(page, serve, clock):
    server = serve()
    for n in range(20):
        server.run(server.db.send("api", str(n)))
    pause = alert(page, "db").get_by_role("button", name="Pause")
    pause.hover()
    before = pause.bounding_box()
    flood(server, clock, 20)
    page.wait_for_function("() => known.sessions.get('api').fast_sends")
    assert pause.bounding_box() == before
    page.mouse.down()
    page.mouse.up()
    eventually(lambda: server.peers()["db"].activity == "paused")
    assert server.peers()["api"].activity != "paused"


def test_a_runaway_is_listed_however_many_sessions_cost_more(tmp_path, log, clock):
    with Embedded(tmp_path, clock=clock, log=log) as server:
        for n in range(LIVE.sessions):
            server.run(server.board.join(f"a{n}"))
        runaway = server.run(server.board.join("z"))
        for n in range(20):
            server.run(runaway.send("nobody", str(n)))
        token = server.token("operator")
        shown = eventually(
            lambda: server.request("GET", "/api/console", token).json.get("sessions")
        )
        assert (len(shown), shown[-1]["alias"], shown[-1]["fast_sends"]) == (500, "z", 20)


def test_a_written_name_cannot_reverse_the_text_after_it(data_of, tmp_path):
    line = {"from": "Ada\u202e\u2067", "to": "Bob", "body": "hello"}
    (file := tmp_path / "chat.jsonl").write_text(json.dumps(line))
    assert sorted(data_of(file)["names"].values()) == ["Ada", "Bob"]


def test_a_transcripts_speakers_keep_their_names_and_have_no_controls(page, report, tmp_path):
    line = {"from": "Dr. Ada <L>", "to": "Code Reviewer", "body": "hello"}
    (file := tmp_path / "chat.jsonl").write_text(json.dumps(line))
    page.goto(report(file).as_uri())
    for part in "#graph", "#mailboxes", "#thread-list", "#thread", "#filters", "#session-list":
        expect(page.locator(part)).to_contain_text("Code Reviewer")
        expect(page.locator(part)).to_contain_text("Dr. Ada <L>")
    expect(page.locator("#session-list tbody th")).to_have_text(["Code Reviewer", "Dr. Ada <L>"])
    expect(page.locator(".controls")).to_have_count(0)
    expect(page.locator(".caption")).to_contain_text("Code Reviewer")


def test_tokens_with_no_price_and_the_pause_that_they_cause_are_explained(page, serve):
    server = serve({"budget": {"cost": 1}})
    charges = [charge_of("db", call) for call in (PRICED, UNPRICED)]
    server.run(ServedBoard(server.board).charge("db", charges))
    expect(page.locator("#headline")).to_contain_text("leaves out 300 tokens with no price")
    for part in ("300 input", "700 cache read"):
        expect(page.locator("#headline").get_by_text(part, exact=True)).to_be_visible()
    homemade = page.locator("#models tr", has_text="homemade").locator("td")
    expect(homemade).to_have_text(["300", "300", "no price", ""])
    expect(alert(page, "db")).to_contain_text("'homemade' of db has no known price")
    expect(row(page, "db").first).to_have_attribute("title", re.compile("model with no price"))
