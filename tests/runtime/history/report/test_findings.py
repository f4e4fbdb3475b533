"""Findings, cost by model, what-ifs and the time axis, and the options of `callboard report`."""

import json
import subprocess
import sys

import pytest
from attrs import evolve
from model_work import PYTEST_FAILS, ClaudeSession, tool
from playwright.sync_api import expect
from serving import Served

import callboard
from callboard.history import in_order, open_history
from callboard.history.report.page_data import report_of
from callboard.history.report.size_limits import REPORT
from callboard.testing import run_scenario

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 390, "height": 800}


def limited(log, **bounds):
    with open_history(log) as history:
        return report_of([history], in_order([history.records()]), evolve(REPORT, **bounds))


def repeat(board, clock, sender="lead", costs=(6, 1, 1)):
    """A task and its copies, each in a thread of its own. It returns their ids."""
    lead, api = board.join(sender), board.join(f"{sender}-api")
    ids = []
    for cost in costs:
        ids.append(lead.send(api.alias, f"Add the orders endpoint. {MARKUP}").id)
        api.charge(100 * cost, cost, message=ids[-1])
        api.ack(*api.inbox())
        clock.advance(100)
    return ids


@pytest.fixture
def chat(tmp_path):
    (path := tmp_path / "chat.jsonl").write_text('{"from": "a", "to": "#team", "body": "hello"}\n')
    return path


@pytest.fixture
def members(tmp_path):
    (path := tmp_path / "members.yaml").write_text("groups: {team: {members: [a, b, c, lead]}}")
    return path


@pytest.fixture
def asked(log):
    """An answered ask, and a broadcast that a star would keep from one member."""
    answer = {"charge": {"tokens": 12_345_678, "cost": 1234.5}, "reply": "yes"}
    sessions = {alias: {"groups": ["team"]} for alias in ("lead", "database-migration-reviewer")}
    steps = [
        {"send": {"from": "db", "to": "#team", "body": "index built"}},
        {"ask": {"from": "lead", "to": "db", "body": "ready?"}},
    ]
    db = {"groups": ["team"], "on_message": [answer]}
    run_scenario({"sessions": sessions | {"db": db}, "steps": steps}, log=log)
    return log


def test_a_finding_has_its_share_its_advice_and_links_to_its_threads(
    page, record, report, log, clock
):
    with record() as board:
        ids = repeat(board, clock)
    page.goto(report(log).as_uri())
    [found] = callboard.audit(log, what_if=False).findings
    expect(page.locator("#findings h3")).to_have_text(
        "1 finding: 2 of 3 turns, and 25.0% of the cost."
    )
    expect(page.locator(".finding .share")).to_have_text("25.0%")
    expect(page.locator(".finding .advice")).to_contain_text(found.advice.replace("`", ""))
    expect(page.locator(".finding .example")).to_contain_text(MARKUP)
    links = page.locator(".found-in .link")
    expect(links).to_have_text(ids[1:])
    links.last.click()
    expect(page.locator("#thread h3").first).to_contain_text(f"Thread {ids[2]}")
    expect(page.locator("#thread .message")).to_be_in_viewport()


def test_findings_lead_with_each_kinds_total_and_list_costly_results_apart(page, report, tmp_path):
    read = tool("Read", "x" * 40_000, file_path=MARKUP)
    work = ClaudeSession(tmp_path / "session.jsonl").prompt("Fix the tests.")
    work.call(read, grows=50_000).call(read, grows=11_000).call(PYTEST_FAILS)
    work.call(read=0, after=600).says("Fixed.")
    page.set_viewport_size(PHONE)
    page.goto(report(work.path).as_uri())
    kinds = ["Lost cache", "Repeated tool calls", "Failed tool calls"]
    expect(page.locator("#waste-kinds tbody th")).to_have_text(kinds)
    expect(page.locator(".finding h4")).to_have_text(kinds)
    expect(page.locator(".finding .example").first).to_contain_text("a pause of 10.0 minutes")
    page.get_by_text("Tool results that cost most to carry").click()
    expect(page.locator("#carried tbody th").first).to_contain_text(MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.locator(".found-in .link").first.click()
    expect(page.locator("#thread")).to_contain_text("Fix the tests.")


def test_a_link_goes_to_the_first_flagged_message_of_a_long_thread(page, record, report, log):
    with record() as board:
        pair, last = [board.join("a"), board.join("b")], None
        for n, body in enumerate([*(f"part {n} is in file{n}.py" for n in range(20)), "Thanks!"]):
            last = pair[n % 2].send(pair[1 - n % 2].alias, body, reply_to=last).id
    page.goto(report(log).as_uri())
    page.locator(".found-in .link").click()
    expect(page.locator("#thread .message", has_text="Thanks!")).to_be_in_viewport()


def test_the_smaller_findings_are_a_click_away(page, record, report, log, clock):
    with record() as board:
        for n in range(5):
            repeat(board, clock, f"lead{n}", (1, n + 1))
    page.goto(report(log).as_uri())
    expect(page.locator(".finding .share")).to_have_text(["25.0%", "20.0%", "15.0%"])
    page.get_by_role("button", name="Show 2 more findings").click()
    expect(page.locator(".finding")).to_have_count(5)
    page.get_by_role("button", name="Show fewer").click()
    expect(page.locator(".finding")).to_have_count(3)


def test_findings_and_their_links_are_bounded_and_the_totals_are_not(record, log, clock):
    with record() as board:
        repeat(board, clock, "one", (1, 1, 1, 1))
        repeat(board, clock, "two", (1, 1))
    audit = limited(log, findings=1, finding_threads=2)["audit"]
    [first] = audit["findings"]
    assert (audit["count"], audit["wasted_turns"]) == (2, 4)
    assert (first["count"], len(first["threads"])) == (3, 2)


def test_a_finding_links_to_its_own_boards_thread(record, log, data_of, clock, tmp_path):
    with record() as board:
        repeat(board, clock, costs=(1,))
    with record(to=tmp_path / "other.db") as board:
        repeat(board, clock, "other")
    data = data_of(log, tmp_path / "other.db")
    [finding] = data["audit"]["findings"]
    senders = {thread["key"]: thread["messages"][0]["from"] for thread in data["threads"]}
    assert finding["log"] == "other.db"
    assert [senders[link["key"]] for link in finding["threads"]] == ["other", "other"]


def test_the_models_add_up_to_the_total(page, record, report, log):
    with record() as board:
        session = board.join("a")
        session.charge(3000, 1, model="small")
        session.charge(1000, 6, model=MARKUP)
        session.charge(500, 3)
    page.goto(report(log).as_uri())
    expect(page.locator("#models tbody tr > *")).to_have_text(
        [
            *(MARKUP, "1,000", "$6.00", "60.0%"),
            *("small", "3,000", "$1.00", "10.0%"),
            *("No model named", "500", "$3.00", "30.0%"),
        ]
    )
    assert limited(log, models=1)["models"]["others"] == {"count": 1, "tokens": 3000, "cost": 1}


def test_an_imported_log_says_what_was_inferred_and_skipped(page, report, cli, tmp_path):
    entries = [
        {"role": "human", "content": "Find the date."},
        {"role": "Orchestrator (thought)", "content": "I should search."},
        {"role": "Orchestrator (-> WebSurfer)", "content": "Search for the date."},
        {"role": "WebSurfer", "content": "It is 4 May."},
    ]
    (path := tmp_path / "run.json").write_text(json.dumps({"history": entries}))
    notes = json.loads(cli("report", path, "-o", tmp_path / "r.html", "--json"))["notes"]
    page.goto(report(path).as_uri())
    expect(page.locator("#import-notes p")).to_have_text([n.replace("`", "") for n in notes])
    for word in "inferred", "skipped":
        expect(page.locator("#import-notes")).to_contain_text(word, ignore_case=True)
    expect(page.locator("#findings h3")).to_contain_text("no waste")
    expect(page.locator("#models")).to_be_hidden()
    expect(page.locator("#axis")).to_be_hidden()


@pytest.mark.parametrize("folders", ["a", "ab"])
def test_a_page_does_not_say_where_its_logs_are_kept(data_of, tmp_path, folders):
    paths = [tmp_path / folder / "run.json" for folder in folders]
    for path in paths:
        path.parent.mkdir()
        path.write_text(json.dumps([{"name": name, "content": "Thanks!"} for name in "xyx"]))
    data = data_of(*paths)
    notes = [*data["import_notes"], *data["audit"]["notes"]]
    names = {"a/run.json", "b/run.json"} if len(paths) > 1 else {"run.json"}
    assert {note.split()[0] for note in data["audit"]["notes"]} == names
    assert data["import_notes"]
    assert str(tmp_path) not in "".join(notes)


def test_the_console_follows_cost_by_model_and_the_time_axis(page, tmp_path):
    with Served(tmp_path, "--log", "team.db") as server:
        api, _ = server.token("api"), server.token("db")
        page.goto(f"{server.url}/console#token={server.token('operator')}")
        server.call(api, "peer_send", to="db", message="ready?")
        page.get_by_label("Axis").select_option("time")
        expect(page.locator("#scale")).to_contain_text("1 turn, 1 send")
        charges = {"charges": [{"tokens": 900, "cost": 2, "model": "large"}]}
        assert server.request("POST", "/api/charges", api, charges).status == 200
        expect(page.locator("#models tbody tr > *")).to_have_text(
            ["large", "900", "$2.00", "100.0%"]
        )
        expect(page.get_by_label("Axis")).to_have_value("time")
        expect(page.locator("#findings")).to_be_hidden()


def test_a_saving_with_every_answer_kept_is_green(page, report, log):
    rule = {"match": "job", "send": {"to": "#team", "body": "news"}, "reply": "done"}
    listener = {"groups": ["team"], "on_message": [{"charge": {"cost": 1}}]}
    sessions = {"lead": listener, "api": listener | {"on_message": [rule]}, "db": listener}
    steps = [{"start": {"from": "operator", "to": "api", "body": "job"}}, {"wait": 1}]
    run_scenario({"sessions": sessions, "steps": steps}, log=log)
    page.goto(report(log, "--config", "star").as_uri())
    expect(page.locator("#what-if .good")).to_have_text(
        "No answer is lost. It lowers cost from 2 to 1."
    )


def test_a_what_if_that_cannot_tell_says_why_and_keeps_the_logs_names(page, report, tmp_path):
    lines = [{"name": name, "content": f"part {n}"} for n, name in enumerate(["Al", "Bo", "Cy"])]
    (path := tmp_path / "chat.json").write_text(json.dumps(lines))
    page.goto(report(path, "--config", "ring").as_uri())
    expect(page.locator(".verdict h3")).to_contain_text("cannot tell")
    doubts = callboard.replay(path, "ring").what_if.doubts
    expect(page.locator(".verdict .note")).to_have_text(list(doubts.values()))
    expect(page.locator("#what-if .good")).to_have_count(0)
    expect(page.locator("#what-if .message b").first).to_have_text("Al")
    expect(page.locator("#what-if .verdicts span").nth(1)).to_have_text("Cy")


def test_a_what_if_leads_with_lost_answers_and_calls_nothing_a_saving(
    page, report, asked, tmp_path
):
    (shut := tmp_path / "shut.yaml").write_text("sessions: {db: {inbound: refuse}}")
    page.goto(report(asked, "--config", shut).as_uri())
    expect(page.locator("#what-if h3").first).to_have_text("Loses 1 of 1 answer: 1 ask.")
    expect(page.locator("#what-if .lost .body")).to_have_text(["ready?"])
    expect(page.locator("#what-if tbody tr").first.locator("td")).to_have_text(["1", "0", "−1"])  # noqa: RUF001
    cost = page.locator("#what-if tr", has_text="cost").locator("td").nth(1)
    expect(cost).to_have_text("$0.00 to $1,234.50")
    expect(page.locator("#what-if")).not_to_contain_text("sav")
    expect(page.locator("#what-if .good")).to_have_count(0)


def test_each_config_has_its_what_if(page, report, asked):
    page.goto(report(asked, "--config", "star", "--config", "mesh", "--config", "star").as_uri())
    expect(page.locator("#what-if h2")).to_have_text(["What if: star", "What if: mesh"])
    summaries = [callboard.replay(asked, name).what_if.summary for name in ("star", "mesh")]
    expect(page.locator(".verdict h3")).to_have_text(summaries)


def test_configs_with_one_file_name_are_told_apart(data_of, asked, tmp_path):
    paths = [tmp_path / folder / "team.yaml" for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text("limits: {hops: 3}")
    runs = data_of(asked, "--config", paths[0], "--config", paths[1])["what_ifs"]
    assert [run["config"] for run in runs] == ["a/team.yaml", "b/team.yaml"]


def test_a_what_if_is_readable_on_a_phone(page, report, asked, tmp_path):
    (config := tmp_path / "shut.yaml").write_text(
        "{sessions: {db: {inbound: refuse}}, groups: {team: {topology: star, lead: lead}}}"
    )
    page.set_viewport_size(PHONE)
    page.goto(report(asked, "--config", config).as_uri())
    labels = page.locator("#what-if tbody th")
    expect(labels).to_contain_text(["sends", "#team", "database-migration-reviewer"])
    assert all(label.bounding_box()["height"] < 40 for label in labels.all())  # one line each
    cut = page.locator("#what-if :is(th, td, .scroll)").evaluate_all(
        "(all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.textContent)"
    )
    assert cut == []


def test_a_config_that_only_names_members_is_no_what_if(page, report, chat, members):
    page.goto(report(chat, "--config", members).as_uri())
    expect(page.locator("#total-turns")).to_have_text("3")
    expect(page.locator("#what-if")).to_be_hidden()


def test_one_config_gives_the_members_and_another_the_what_if(data_of, chat, members):
    [run] = data_of(chat, "--config", "star", "--config", members)["what_ifs"]
    assert (run["config"], run["turns"]) == ("star", {"recorded": 3, "replayed": 1})


def test_a_dash_writes_only_the_page_to_standard_output(report, asked, tmp_path):
    command = [sys.executable, "-m", "callboard", "report", asked, "-o", "-"]
    ran = subprocess.run(command, capture_output=True, cwd=tmp_path, check=True)
    assert ran.stdout == report(asked).read_bytes()
    assert ran.stderr.startswith(b"Wrote the page")
    assert not (tmp_path / "-").exists()


def test_the_page_and_json_cannot_share_standard_output(cli, chat):
    assert "give -o a file" in cli("report", chat, "-o", "-", "--json", status=2)


@pytest.fixture
def burst(record, log, clock):
    """A message every ten minutes for an hour, and 20 more at once after half an hour."""
    with record() as board:
        a, _ = board.join("a"), board.join("b")
        for n in range(7):
            clock.advance(600 * bool(n))
            for part in range(21 if n == 3 else 1):
                a.send("b", f"report {n}.{part}")
    return log


def test_the_time_axis_shows_a_burst_where_it_happened(page, report, burst):
    page.goto(report(burst).as_uri())
    page.get_by_label("Axis").select_option("time")
    scrubber, so_far = page.get_by_label("Timeline"), page.locator("#so-far")
    expect(page.locator("#scale")).to_contain_text("A column is 30 s.")
    expect(page.locator("#scale")).to_contain_text("21 turns, 21 sends.")
    page.get_by_role("button", name="Busiest at").click()
    expect(scrubber).to_have_value("61")
    expect(so_far).to_have_text("24 turns")
    for stop in "60", "59":  # it moves on through a stretch in which nothing happened
        scrubber.press("ArrowLeft")
        expect(scrubber).to_have_value(stop)
        expect(so_far).to_have_text("3 turns")
    page.get_by_label("Axis").select_option("steps")
    expect(so_far).to_have_text("3 turns")
    expect(page.locator("#scale")).to_be_empty()


def test_play_follows_the_time_axis_to_its_end(page, report, burst):
    page.goto(report(burst).as_uri())
    page.get_by_label("Axis").select_option("time")
    page.clock.install()
    page.clock.pause_at(4e9)
    page.get_by_role("button", name="Play").click()
    page.clock.run_for(9_000)
    expect(page.locator("#so-far")).to_have_text("3 turns")
    page.clock.run_for(12_000)
    expect(page.locator("#so-far")).to_have_text("27 turns")
    expect(page.locator("#play")).to_have_text("Play")


def test_intervals_stay_exact_however_few_and_however_wide_the_frames(burst):
    intervals = limited(burst, intervals=8, frames=2)["timeline"]["intervals"]
    assert (intervals["seconds"], intervals["turns"]) == (600, [1, 1, 1, 21, 1, 1, 1])


def test_a_tools_name_cannot_reorder_its_finding(data_of, tmp_path):
    call = {"tool_call_id": "c", "function_name": "pay\u202e"}
    result = {"source_call_id": "c", "extra": {"is_error": True}}
    step = {"source": "agent", "tool_calls": [call], "observation": {"results": [result]}}
    run = tmp_path / "run.json"
    run.write_text(json.dumps({"schema_version": "ATIF-v1.5", "steps": [step]}))
    (finding,) = data_of(run)["audit"]["findings"]
    assert all("pay\\u202e" in finding[text] for text in ("summary", "example"))
