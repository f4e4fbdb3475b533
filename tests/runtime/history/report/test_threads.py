"""Finding and reading threads, in a report and in the console."""

import json

import pytest
import recordings
from attrs import evolve
from playwright.sync_api import expect
from serving import Served

from callboard.history import in_order, open_history
from callboard.history.report.page_data import report_of
from callboard.history.report.size_limits import REPORT

UNLIMITED = {
    "limits": {"rate_per_minute": None, "hops": None, "thread_turns": None, "mailbox": None}
}
PHONE = {"width": 390, "height": 800}


def gists(page):
    return page.locator("#thread-list .gist")


def field(page, name):
    return page.locator(f'#filters [name="{name}"]')


def chat(a, b, bodies, id=None):
    for turn, body in enumerate(bodies):
        sender, to = (b, a) if turn % 2 else (a, b)
        id = sender.send(to.alias, body, reply_to=id).id
    return id


@pytest.fixture
def team(page, record, report, log, clock):
    with record({"limits": {"fanout": 1}}) as board:
        a, b = board.join("a"), board.join("b")
        for alias in "cd":
            board.join(alias, groups=["all"])
        slow = a.send("b", "slow").id
        clock.advance(600)
        b.send("a", "at last", reply_to=slow)
        chat(a, b, ["chatty", "yes", "no"])
        b.charge(100, 2.0, message=a.send("b", "costly").id)
        for n in range(4):
            a.send("#all", f"wide {n}")
        board.join("idle").charge(700, 0.25)
    page.goto(report(log).as_uri())
    return page


def test_each_order_puts_its_own_thread_first(team):
    expect(gists(team).first).to_have_text("costly")
    firsts = {"turns": "chatty", "newest": "wide 3", "oldest": "slow", "cost": "costly"}
    for order, first in (firsts | {"longest": "slow"}).items():
        field(team, "order").select_option(order)
        expect(gists(team).first).to_have_text(first)
    team.reload()
    expect(field(team, "order")).to_have_value("longest")
    expect(gists(team).first).to_have_text("slow")


def test_problems_are_listed_apart_and_filters_can_be_cleared(team):
    problems = team.locator("#thread-problems")
    expect(problems.locator("h3")).to_have_text("Problems in 4 threads")
    problems.get_by_role("button", name="wide 1").click()
    expect(team.locator("#thread .match")).to_contain_text("wide 1")
    team.get_by_role("button", name="Clear filters").click()
    expect(team.locator("#thread-count")).to_have_text("7 threads")
    expect(team.locator("#thread")).to_contain_text("wide 1")
    expect(team.get_by_role("button", name="Clear filters")).to_be_disabled()
    assert "status" not in team.url
    problems.get_by_role("button", name="List them all").click()
    expect(gists(team)).to_have_text([f"wide {n}" for n in range(4)])


def test_cost_that_has_no_thread_is_shown(team):
    expect(team.locator("#unthreaded")).to_contain_text("700 tokens · $0.25 (idle $0.25)")


def test_a_link_to_what_the_page_lacks_says_so(team):
    team.goto(f"{team.url}#thread=m999&status=rate&order=constructor")
    expect(team.locator("#thread")).to_contain_text("Thread m999 is not in this page")
    expect(field(team, "status")).to_have_value("rate")
    expect(team.locator("#thread code")).to_have_text("callboard log LOG --thread m999")
    team.goto(f"{team.url.partition('#')[0]}#thread=m9;`echo hi`")
    expect(team.locator("#thread")).to_have_text("Thread m9;`echo hi` is not in this page.")


def test_a_link_tells_apart_the_threads_of_two_boards(page, record, report, log, tmp_path):
    logs = log, tmp_path / "other.db"
    for each in logs:
        with record(to=each) as board:
            board.join("a").send("operator", f"from {each.stem}")
    page.goto(report(*logs).as_uri())
    gists(page).get_by_text("from other").click()
    page.reload()
    expect(page.locator("#thread .body")).to_have_text("from other")


def test_a_match_is_marked_and_in_view_and_nothing_scrolls_inside_it(page, record, report, log):
    long = "İ line\n" * 200
    with record(UNLIMITED) as board:
        bodies = [f"note {n}" for n in range(20)] + [f"{long}a Needle (1)\n{long}", "needle (1)"]
        chat(board.join("a"), board.join("b"), bodies)
    page.goto(report(log).as_uri())
    field(page, "text").fill("NEEDLE (")
    marks = page.locator("#thread mark")
    expect(marks).to_have_text(["Needle (", "needle ("])
    expect(marks.first).to_be_in_viewport()
    expect(gists(page).locator("mark")).to_have_text("Needle (")
    field(page, "text").press("Enter")
    expect(marks.last).to_be_in_viewport()
    page.locator("#thread-bar").get_by_role("button", name="Previous").click()
    expect(page.locator("#thread-bar")).to_contain_text("Match 1 of 2")
    expect(marks.first).to_be_in_viewport()
    boxes = """[...document.querySelectorAll('#conversation *')].filter((each) =>
        each.scrollHeight > each.clientHeight && getComputedStyle(each).overflowY === 'auto'
    ).map(({ id }) => id)"""
    assert page.evaluate(boxes) == ["thread"]
    page.set_viewport_size(PHONE)
    link = page.url
    page.goto("about:blank")  # on Reload, the browser would scroll to where it was
    page.goto(link)
    expect(marks.first).to_be_in_viewport()
    assert page.evaluate(boxes) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_formatted_text_is_found_as_it_reads_and_as_it_was_written(page, record, report, log):
    with record() as board:
        board.join("a").send("operator", "Run the **big** `plan` now")
    page.goto(report(log).as_uri())
    field(page, "text").fill("e big p")
    expect(page.locator("#thread mark")).to_have_text(["e ", "big", " ", "p"])
    expect(page.locator("#thread-bar")).to_be_empty()  # one match, in four parts
    field(page, "text").fill("**big**")
    expect(page.locator("#thread .source mark")).to_have_text("**big**")


def test_search_takes_words_in_any_order_and_says_what_it_could_not_see(page, record, report, log):
    with record(UNLIMITED) as board:
        notes = [f"note {n}" for n in range(310)]
        chat(board.join("a"), board.join("b"), ["the deploy of api has failed", *notes])
    page.goto(report(log).as_uri())
    expect(page.locator("#unsearched")).to_be_hidden()
    field(page, "text").fill("failed deploy")
    expect(page.locator("#thread mark")).to_have_text(["deploy", "failed"])
    field(page, "text").fill('"failed deploy"')
    expect(gists(page)).to_have_count(0)
    expect(page.locator("#thread-list")).to_contain_text("What it leaves out may.")
    expect(page.locator("#unsearched")).to_contain_text("leaves them out: 11 messages.")


def test_a_refusal_in_the_middle_of_a_long_thread_is_found_between_gaps(page, record, report, log):
    with record(UNLIMITED) as board:
        a, b = board.join("a"), board.join("b")
        id = chat(a, b, [f"early {n}" for n in range(40)])
        for n in range(5):
            a.send("nobody", f"lost {n}", reply_to=id)
        chat(a, b, [f"late {n}" for n in range(290)], id)
    page.goto(report(log).as_uri())
    page.get_by_role("button", name="5 unknown_recipient").click()
    expect(page.locator("#thread .match .body")).to_have_text(["lost 0", "lost 1", "lost 2"])
    expect(page.locator("#thread .match").first).to_be_in_viewport()
    expect(page.locator("#thread .gap")).to_contain_text(
        ["20 messages left out here.", "15 messages left out here (2 refused, 2 unknown_recipient)"]
    )


def test_a_flood_of_one_problem_does_not_crowd_out_another(record, log):
    with record(UNLIMITED) as board:
        a = board.join("a")
        a.send("a", "to myself")
        for n in range(200):
            a.send("nobody", f"lost {n}")
    with open_history(log) as history:
        data = report_of([history], in_order([history.records()]), evolve(REPORT, mail=8_000))
    reasons = {thread["messages"][0]["refusal"][0] for thread in data["threads"]}
    assert reasons == {"self_send", "unknown_recipient"}


def test_the_status_filter_finds_what_the_log_command_does(page, record, report, log, clock):
    config = {"sessions": {"db": {"inbound": "hold"}, "shy": {"inbound": "refuse"}}}
    with record(config) as board:
        a, *_ = (board.join(alias, groups=["all"]) for alias in ("a", "b", "db", "shy"))
        board.join("away").close()
        board.join("broken", on_message=lambda session, message: 1 / 0)
        a.send("#all", "to everyone")
        board.release(a.send("db", "released").id, "db")
        board.reject(a.send("db", "rejected").id, "db")
        a.send("nobody", "refused")
        a.send("away", "read later")
        board.join("away").inbox()
        a.send("b", "sent later", delay=5)
        a.send("b", "never sent", delay=5000)
        dead = a.send("broken", "fails").id
        clock.advance(10)
        board.settle()
        board.retry(dead, "broken")
        board.settle()
    page.goto(url := report(log).as_uri())
    offered = field(page, "status").evaluate("({ options }) => [...options].map((o) => o.value)")
    assert {"rejected", "failed", "inbound", "unknown_recipient"} < set(offered)
    for status, alias in [(each, "") for each in offered[2:]] + [("held", "b"), ("held", "db")]:
        options = ["--status", status, *(["--alias", alias] if alias else [])]
        ran = recordings.cli("log", log, "--json", *options)
        assert ran.code == 0, ran.err
        lines = ran.out.splitlines()
        page.goto(f"{url}#status={status}&alias={alias}")
        found = page.evaluate("""() => data.threads.flatMap((thread) =>
            thread.messages.filter(threadFilter().message).map(({ id }) => id))""")
        assert set(found) == {json.loads(line)["id"] for line in lines}, options
        threads = {json.loads(line)["thread"] for line in lines}
        expect(gists(page)).to_have_count(len(threads))


def test_the_console_lists_the_newest_first_and_follows_an_open_thread(page, record, log, tmp_path):
    with record(UNLIMITED) as board:
        a, b = board.join("a"), board.join("b")
        for n in range(900):
            b.charge(1, 0.5, message=a.send("b", f"old {n}").id)
    (tmp_path / "team.yaml").write_text(json.dumps(UNLIMITED))
    with Served(tmp_path, "team.yaml", "--log", str(log)) as server:
        api = server.token("api")
        page.goto(f"{server.url}/console#token={server.token('operator')}")
        expect(gists(page).first).to_have_text("old 899")
        id = server.call(api, "peer_send", to="a", message="new\n" * 80, new_thread=True)["id"]
        expect(gists(page).first).to_contain_text("new")
        gists(page).first.click()

        def reply(body):
            server.call(api, "peer_send", to="b", message=body, reply_to=id)
            return page.locator("#thread .body", has_text=body)

        expect(reply("followed")).to_be_in_viewport()
        page.locator("#thread").evaluate("(pane) => pane.scrollTop = 0")
        unseen = reply("not followed")
        expect(unseen).to_be_attached()
        expect(unseen).not_to_be_in_viewport()
        page.get_by_role("button", name="New messages").click()
        expect(unseen).to_be_in_viewport()

        late = server.token("a")
        server.call(late, "peer_inbox")
        expect(page.locator("#thread .verdicts").first).to_have_text("reada")
