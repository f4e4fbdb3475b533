"""Accounts, conversations and approvals, in the report and in the console of a real server."""

import json
import time

import pytest
from attrs import evolve
from playwright.sync_api import expect
from serving import PATIENCE, Embedded, eventually

from callboard import Runtime, Views
from callboard.history.report import follow
from callboard.history.report.accounts import JobFilter
from callboard.history.report.follow import Feed
from callboard.history.report.size_limits import LIVE

MARKUP = "<img src=x onerror=alert(1)>"
CONFIG = {"accounts": {"*": {"budget": {"cost": 5, "per_seconds": 86_400}}}}


def shop(refunds):
    views = Views()

    @views.tool(approve=True)
    def refund(order: str, amount: int) -> str:
        refunds.append(order)
        return "refunded"

    return views


def support(session, message):
    if message.body == "spend":
        session.charge(cost=6, key="once")
        session.check()
    elif message.body.startswith("refund"):
        run = session.execute("refund", {"order": message.body[7:], "amount": 30})
        return run.error or run.results[0]
    return "done"


@pytest.fixture
def service(record):
    """Its jobs wait for an approval, for a budget and for their turn."""
    with record(CONFIG) as board:
        board.mount(shop([]))
        board.join("support", on_message=support)
        start = board.operator.start
        start("support", f"refund {MARKUP}", account="acme", conversation="jane")
        start("support", "hello", account="acme", conversation=MARKUP)
        start("support", "spend", account="globex", conversation="jane")
        board.settle()
        board.join("slow")
        for body in ("first", "second"):
            start("slow", body, account="initech", conversation="peter")


def test_a_report_shows_whose_each_job_is_and_what_it_waits_for(page, service, report, log):
    page.goto(report(log).as_uri())
    page.locator("#job-search [name=order]").select_option("state")
    expect(page.locator("#job-list .customer")).to_have_text(
        ["initech · peter", "initech · peter", "globex · jane", "acme · jane", f"acme · {MARKUP}"]
    )
    expect(page.locator("#job-list .waits")).to_have_text(
        [
            "waits for its turn",
            "waits on slow",
            "waits for its account's budget",
            "waits for an approval",
        ]
    )
    expect(page.locator("#accounts tbody tr").first).to_contain_text("cost: $6.00 of $5.00 per 24")
    expect(page.get_by_role("button", name="Raise budget")).to_have_count(0)
    assert page.locator("img").count() == 0
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_jobs_are_filtered_by_both_names_and_the_address_keeps_that(page, service, report, log):
    page.goto(report(log).as_uri())
    customers = page.locator("#job-list .customer")
    page.locator("#job-filters [name=conversation]").fill("jane")
    expect(customers).to_have_text(["globex · jane", "acme · jane"])
    page.locator("#job-filters [name=account]").fill("acme")
    page.reload()
    expect(customers).to_have_text(["acme · jane"])
    expect(page.locator("#job .arguments")).to_contain_text(MARKUP)
    page.locator("#accounts").get_by_role("button", name="initech").click()
    expect(customers).to_have_text(["initech · peter"] * 2)
    page.get_by_role("button", name="Show all jobs").click()
    expect(customers).to_have_count(5)


def test_a_report_with_no_customer_has_no_filters_or_accounts(page, record, report, log):
    with record() as board:
        board.join("idler")
        board.operator.start("idler", "wait")
    page.goto(report(log).as_uri())
    expect(page.locator("#job-list")).to_be_visible()
    expect(page.locator("#job-filters")).to_be_hidden()
    expect(page.locator("#accounts")).to_be_hidden()


@pytest.fixture
def server(tmp_path, log):
    with Embedded(tmp_path, CONFIG, log=log) as server:
        server.refunds = []
        server.run(server.board.mount(shop(server.refunds)))
        server.run(server.board.join("support", on_message=support))
        server.start = lambda body, **names: server.run(
            server.board.operator.start("support", body, **names)
        )
        yield server


def open_console(page, server):
    page.goto(f"{server.url}/console#token={server.token('operator')}")
    expect(page.locator("#connection")).to_have_text("Live")


def test_an_approval_is_granted_in_its_job_and_refused_in_the_inbox(page, server):
    refused = server.start("refund A1", account="acme", conversation="jane")
    granted = server.start("refund B2", account="globex")
    open_console(page, server)
    expect(page.locator("#job .arguments")).to_have_text('{ "order": "B2", "amount": 30 }')
    page.locator("#job").get_by_role("button", name="Grant").click()
    assert server.run(granted.result(PATIENCE)).body == "refunded"
    page.mouse.move(0, 0)
    expect(page.locator("#queue-inbox .customer")).to_have_text(["acme · jane"])
    page.locator("#queue-inbox").get_by_role("button", name="Refuse").click()
    assert "refused" in server.run(refused.result(PATIENCE)).body
    assert server.refunds == ["B2"]


def test_raising_an_accounts_budget_lets_its_job_go_on(page, server):
    job = server.start("spend", account="acme")
    open_console(page, server)
    page.locator("#job").get_by_role("button", name="Raise budget").click()
    expect(page.locator("#control-title")).to_have_text("Raise the budget of the account acme")
    page.get_by_label("New limit for cost").fill("20")
    page.get_by_role("button", name="Raise", exact=True).click()
    assert server.run(job.result(PATIENCE)).body == "done"
    page.mouse.move(0, 0)
    expect(page.locator("#accounts .allowance")).to_contain_text("$6.00 of $20.00")


def test_an_update_is_bounded_and_a_filter_reaches_the_jobs_that_it_leaves_out(log):
    with Runtime(log=log, durability="process") as board:
        board.mount(shop([]))
        board.join("support", on_message=support)
        for n in range(LIVE.jobs + LIVE.queue + 20):
            board.operator.start("support", f"refund {n}", account=f"a{n}")
            board.settle()
    feed = Feed(log, time.time)

    def update(only):
        return eventually(
            lambda: "jobs" in (got := json.loads(feed.update(0, 0, only=only))) and got
        )

    whole, one = update(JobFilter()), update(JobFilter(account="a110"))
    feed.close()
    assert (len(whole["jobs"]["items"]), len(whole["accounts"]["items"])) == (LIVE.jobs, 100)
    assert "a110" not in {job["account"] for job in whole["jobs"]["items"]}
    (job,) = one["jobs"]["items"]
    assert json.loads(job["approvals"][0]["permission"]["arguments"])["order"] == "110"
    assert one["accounts"]["items"][0]["name"] == "a110"


def test_the_consoles_filter_finds_a_job_that_the_page_had_left_out(page, server, monkeypatch):
    monkeypatch.setattr(follow, "LIVE", evolve(LIVE, jobs=2))
    for name in ("ann", "bo", "cy & co", "di", "ed"):
        server.start(f"refund {name}", account="acme", conversation=name)
    open_console(page, server)
    customers = page.locator("#job-list .customer")
    expect(customers).to_have_count(2)
    expect(page.locator("#job-list")).not_to_contain_text("cy & co")
    page.locator("#job-filters [name=conversation]").fill("cy & co")
    expect(customers).to_have_text(["acme · cy & co"])
    expect(page.locator("#job .arguments")).to_contain_text("cy & co")
