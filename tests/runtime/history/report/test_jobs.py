"""Jobs in the report and in the console of a real server."""

import pytest
from attrs import evolve
from playwright.sync_api import expect
from serving import Served, eventually

from callboard.history import open_history
from callboard.history.report.page import report_page
from callboard.history.report.page_data import report_of
from callboard.history.report.size_limits import REPORT

MARKUP = "</script><img src=x onerror=alert(1)>"


def take(session):
    (message,) = session.inbox()
    session.ack(message)
    return message


def answer(session, text):
    message = take(session)
    session.send(message.sender, text, reply_to=message)


@pytest.fixture
def jobs(record, clock):
    """One job in each state. The oldest runs on, and the latest is done."""
    with record() as board:
        api, tester = board.join("api"), board.join("tester")
        board.join("idler")

        def lead(session, message):
            session.charge(tokens=900, cost=0.5)
            session.send("tester", "for your notes", new_thread=True, mode="context")
            child = session.start("builder", "build it")
            return f"shipped: {child.result().body}"

        def spend(session, message):
            session.charge(cost=3)
            session.check()

        board.join("lead", on_message=lead)
        board.join("builder", on_message=lambda session, message: "built")
        board.join("spender", on_message=spend)
        ids = {"running": api.start("idler", MARKUP, deadline=600).id}
        ids["failed"] = api.start("spender", "read everything", budget={"cost": 2}).id
        board.settle()
        cancelled = api.start("idler", "never mind")
        cancelled.cancel()
        done = api.start("lead", "ship it", budget={"cost": 2, "tokens": 1000})
        done.result()
        board.settle()
        api.send("tester", "no part of any job")
        assert len(tester.inbox()) == 2
    return ids | {"cancelled": cancelled.id, "done": done.id}


def test_a_report_without_jobs_has_no_such_section(page, record, report, log):
    with record() as board:
        board.join("a").send("operator", "hello")
    page.goto(report(log).as_uri())
    expect(page.locator("#threads")).to_be_visible()
    expect(page.locator("#jobs")).to_be_hidden()
    expect(page.locator("#jobs-link")).to_be_hidden()


def test_jobs_come_first_and_can_have_the_running_and_the_failed_on_top(page, jobs, report, log):
    page.goto(report(log).as_uri())
    page.locator("#job-search [name=order]").select_option("state")
    expect(page.locator("#headline + section")).to_have_id("jobs")
    expect(page.locator("#job-count")).to_have_text("1 running · 2 done · 1 failed · 1 cancelled")
    expect(page.locator("#job-list .chip")).to_have_text(
        ["running", "failed: budget", "done", "done", "cancelled"]
    )
    expect(page.locator("#job .awaited")).to_contain_text("idler")
    expect(page.locator("#job .fields")).to_contain_text("10 min after its start")
    expect(page.locator("#job .message")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    expect(page.get_by_role("button", name="Cancel job")).to_have_count(0)
    expect(page.locator("#new-job")).to_be_hidden()
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_job_shows_its_budget_answer_children_and_whole_conversation(page, jobs, report, log):
    page.goto(f"{report(log).as_uri()}#job={jobs['done']}")
    expect(page.locator("#job .answer")).to_contain_text("shipped: built")
    expect(page.locator("#job .allowance")).to_have_text(
        ["cost: $0.50 of $2.00", "tokens: 900 of 1,000"]
    )
    expect(page.locator("#job .message")).to_contain_text(
        ["ship it", "for your notes", "build it", "built", "shipped: built"]
    )
    expect(page.locator("#job .message")).to_have_count(5)
    expect(page.locator("#job .note")).to_have_count(0)
    page.locator("#job .children button").click()
    expect(page.locator("#job .message")).to_have_count(2)
    expect(page.locator("#job .fields")).to_contain_text(f"Parent{jobs['done']}")


def test_the_address_keeps_the_open_job(page, jobs, report, log):
    page.goto(report(log).as_uri())
    page.locator("#job-list .row", has_text="read everything").click()
    assert f"#job={jobs['failed']}" in page.url
    page.reload()
    expect(page.locator("#job .ending")).to_contain_text("Retry it with a larger one")
    page.locator("#job-list .row", has_text="never mind").click()
    page.go_back()
    expect(page.locator("#job h3")).to_contain_text(f"Job {jobs['failed']} ")
    page.goto(f"{report(log).as_uri()}#job=m999")
    expect(page.locator("#job")).to_contain_text("m999 is not on this page")
    expect(page.locator("#job code")).to_have_text("callboard log LOG --job m999")
    page.goto(f"{report(log).as_uri()}#job=m9;`echo hi`")
    expect(page.locator("#job")).to_have_text("The job m9;`echo hi` is not on this page.")


def test_jobs_are_nested_ordered_by_total_cost_and_searched(page, record, report, log):
    def lead(session, message):
        for cost in range(1, 6):
            session.start("worker", f"part {cost}").result()
        return "assembled"

    def work(session, message):
        session.charge(cost=int(message.body.split()[1]))
        return "made"

    with record() as board:
        api = board.join("api")
        board.join("lead", on_message=lead)
        board.join("worker", on_message=work)
        for to, body in ("worker", "early 2"), ("lead", "the whole"), ("worker", "late 9"):
            api.start(to, body).result()
    page.goto(report(log).as_uri())
    gists, children = page.locator("#job-list .gist"), page.locator("[data-depth='1'] .gist")
    expect(gists).to_have_text(["the whole", "part 5", "part 4", "part 3", "late 9", "early 2"])
    expect(page.locator("#job-list .row").first).to_contain_text("$15.00 · with 5 child jobs")
    page.get_by_role("button", name="Show 2 more child jobs").click()
    expect(children).to_have_text([f"part {n}" for n in range(5, 0, -1)])
    page.locator("#job-search [name=order]").select_option("oldest")
    expect(gists.first).to_have_text("early 2")
    page.locator("#job-search [name=text]").fill('made "part 2"')
    page.reload()
    expect(gists).to_have_text(["the whole", "part 2"])
    expect(page.locator("#job .message").first).to_contain_text("part 2")
    expect(page.locator("#job-search [name=order]")).to_have_value("oldest")


def test_a_pruned_log_keeps_its_jobs(jobs, record, clock, cli, data_of, log):
    with record() as board:
        clock.advance(100)
        board.join("late")
    before = data_of(log)["jobs"]
    cli("prune", log, "--before", clock() - 50)
    after = data_of(log)["jobs"]
    facts = ("id", "state", "reason", "cost", "turns", "waiting_on", "child_count")
    assert after["counts"] == before["counts"]
    assert [[job[name] for name in facts] for job in after["items"]] == [
        [job[name] for name in facts] for job in before["items"]
    ]


def test_many_jobs_keep_the_notable_and_say_what_is_left_out(page, record, log, tmp_path):
    with record({"limits": {"rate_per_minute": 1000}}) as board:
        api, worker, _ = board.join("api"), board.join("worker"), board.join("idler")
        running = api.start("idler", "the oldest")
        failed = api.start("worker", "an early failure")
        take(worker)
        worker.leave()
        worker = board.join("worker")
        for n in range(60):
            last = api.start("worker", f"task {n}")
            answer(worker, f"result {n}")
    limits = evolve(REPORT, jobs=4, mail=4_000)
    with open_history(log) as history:
        data = report_of([history], ((each, 0) for each in history.records()), limits)
    assert [job["id"] for job in data["jobs"]["items"]][:3] == [running.id, failed.id, last.id]
    (tmp_path / "many.html").write_text(report_page(data | {"what_ifs": []}), "utf-8")
    page.goto((tmp_path / "many.html").as_uri() + "#job_order=state")
    expect(page.locator("#jobs-left-out")).to_contain_text("Only 5 of 62 jobs")
    expect(page.locator("#job .message")).to_contain_text("the oldest")


@pytest.fixture
def server(tmp_path):
    with Served(tmp_path) as served:
        served.worker, served.operator = served.token("worker"), served.token("operator")
        served.call(served.worker, "peer_inbox")
        yield served


@pytest.fixture
def console(page, server):
    page.goto(f"{server.url}/console#token={server.operator}")
    expect(page.locator("#job-list")).to_have_text("No job has been started yet.")
    return page


def states(server):
    jobs = server.request("GET", "/api/jobs", server.operator).json["jobs"]
    return [job["state"] for job in jobs]


def start(server, body, **terms):
    request = {"to": "worker", "body": body} | terms
    return server.request("POST", "/api/start", server.operator, request).json["id"]


def fill(console, **fields):
    for name, value in fields.items():
        console.locator(f"#start-job [name={name}]").fill(value)


def press(page, name):
    page.locator("#jobs").get_by_role("button", name=name, exact=True).click()


def test_the_operator_starts_a_job_and_sees_its_answer(console, server):
    press(console, "Start a job")
    fill(console, to="nobody", body="count the stars", cost="2.5", turns="9", minutes="10")
    press(console, "Start")
    expect(console.locator("#start-job-problem")).to_contain_text("Not started")
    fill(console, to="worker")
    press(console, "Start")
    expect(console.locator("#job .allowance")).to_have_text(
        ["cost: $0.00 of $2.50", "turns: 1 of 9"]
    )
    expect(console.locator("#job .fields")).to_contain_text("10 min after its start")
    expect(console.locator("#job .awaited")).to_contain_text("worker")
    expect(console.locator("#start-job")).to_be_hidden()
    (request,) = server.call(server.worker, "peer_inbox")["messages"]
    server.call(server.worker, "peer_send", to="operator", message="many", reply_to=request["id"])
    expect(console.locator("#job .answer")).to_contain_text("many")


def test_a_start_whose_answer_was_lost_is_safe_to_retry(console, server):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    for count, edit in ((1, None), (2, "count the moons")):
        press(console, "Start a job")
        fill(console, to="worker", body="count the stars", minutes="10")
        console.route("**/api/start", lose_the_answer, times=1)
        press(console, "Start")
        expect(console.locator("#outcome .problem")).to_be_visible()
        if edit:
            fill(console, body=edit)
        press(console, "Start")
        if edit:
            expect(console.locator("#start-job-problem")).to_contain_text("earlier try did start")
        else:
            expect(console.locator("#start-job")).to_be_hidden()
        assert states(server) == ["running"] * count


def test_cancel_asks_first_and_keeps_to_its_job_while_the_list_moves(console, server):
    first = start(server, "the first")
    console.get_by_role("button", name="Cancel job").dblclick()
    expect(console.locator("#cancel-job")).to_contain_text(f"Cancel the job {first}?")
    console.keyboard.press("Escape")
    press(console, "Cancel job")
    console.keyboard.press("Enter")  # the harmless choice has the focus
    expect(console.locator("#cancel-job")).to_be_hidden()
    press(console, "Cancel job")
    place = console.locator("#cancel-job .harmful").bounding_box()
    start(server, "the second")
    expect(console.locator("#job-list .gist")).to_have_text(["the second", "the first"])
    assert states(server) == ["running", "running"]
    assert console.locator("#cancel-job .harmful").bounding_box() == place
    press(console, f"Cancel {first}")
    expect(console.locator("#outcome")).to_contain_text(f"The job {first} is cancelled")
    expect(console.locator("#job h3")).to_have_text(f"Job {first} cancelled")
    assert states(server) == ["cancelled", "running"]


def test_cancelling_a_job_that_has_just_ended_says_so(console, server):
    id = start(server, "be quick")
    press(console, "Cancel job")
    server.call(server.worker, "peer_inbox")
    server.call(server.worker, "peer_send", to="operator", message="done", reply_to=id)
    server.call(server.worker, "peer_inbox")
    expect(console.locator("#job h3")).to_have_text(f"Job {id} done")
    press(console, f"Cancel {id}")
    expect(console.locator("#outcome .problem")).to_contain_text("had already ended (done)")


def test_a_double_click_acts_once_whatever_comes_under_the_pointer(console, server, second_click):
    press(console, "Start a job")
    fill(console, to="worker", body="once")
    console.get_by_role("button", name="Start", exact=True).dblclick()
    expect(console.locator("#job .message")).to_contain_text("once")
    press(console, "Cancel job")
    second_click(console.locator("#cancel-job .harmful"))
    expect(console.locator("#cancel-job")).to_be_visible()
    press(console, "Keep it running")
    press(console, "Start a job")
    fill(console, to="worker", body="a draft")
    press(console, "Cancel job")
    press(console, "Keep it running")
    second_click(console.get_by_role("button", name="Start", exact=True))
    second_click(console.locator("#start-job").get_by_role("button", name="Discard"))
    expect(console.locator("#start-job [name=body]")).to_have_value("a draft")
    assert states(server) == ["running"]


def test_a_link_opens_a_job_in_the_console_and_back_returns_to_it(page, server):
    first, second = start(server, "the first"), start(server, "the second")
    page.goto(f"{server.url}/console#token={server.operator}&job={first}")
    expect(page.locator("#job h3")).to_have_text(f"Job {first} running")
    page.locator("#job-list .row", has_text="the second").click()
    page.reload()
    expect(page.locator("#job h3")).to_have_text(f"Job {second} running")
    page.go_back()
    expect(page.locator("#job h3")).to_have_text(f"Job {first} running")
    assert page.url.split("&")[0] == f"{server.url}/console#job={first}"


def test_a_long_list_of_jobs_is_shown_a_page_at_a_time(page, record, report, log):
    with record({"limits": {"rate_per_minute": 1000}}) as board:
        api, _ = board.join("api"), board.join("idler")
        ids = [api.start("idler", f"task {n}").id for n in range(60)]
    page.goto(f"{report(log).as_uri()}#job={ids[0]}")
    expect(page.locator("#job-list [aria-current=true]")).to_contain_text("task 0")
    expect(page.locator("#job-list [aria-current=true]")).to_be_in_viewport()
    press(page, "Show more (9 left)")
    expect(page.locator("#job-list .row")).to_have_count(60)


def test_a_job_that_its_budget_ended_is_started_again_with_more(console, server):
    server.call(server.token("helper"), "peer_inbox")
    id = start(server, "dig", budget={"turns": 1})
    server.call(server.worker, "peer_inbox")
    server.call(server.worker, "peer_send", to="helper", message="help", reply_to=id)
    expect(console.locator("#job .ending")).to_contain_text("Its budget (turns: 1) is spent")
    press(console, "Start a job")
    fill(console, body="a draft")
    press(console, "Start again with twice the budget")
    expect(console.locator("#start-job-problem")).to_contain_text("Start it or discard it first")
    expect(console.locator("#start-job [name=body]")).to_have_value("a draft")
    press(console, "Discard")
    press(console, "Start again with twice the budget")
    expect(console.locator("#start-job [name=body]")).to_have_value("dig")
    press(console, "Start")
    expect(console.locator("#job .allowance")).to_have_text("turns: 1 of 2")
    assert eventually(lambda: states(server) == ["failed", "running"])
