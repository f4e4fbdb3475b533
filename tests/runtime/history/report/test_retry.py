"""Retrying from the console of a real server, and how a retried job is shown."""

import pytest
from attrs import evolve
from playwright.sync_api import expect
from refunds import Shop

from callboard import JobFailed, Reply
from callboard.history import open_history
from callboard.history.report.page_data import report_of
from callboard.history.report.size_limits import REPORT
from callboard.history.report.threads import problem_of


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path) as shop:
        yield shop


def open_job(page, shop, id):
    page.goto(f"{shop.url}/console#token={shop.operator}&job={id}")
    expect(page.locator("#connection")).to_have_text("Live")


def press(page, place, name):
    page.locator(place).get_by_role("button", name=name, exact=True).click()
    page.mouse.move(0, 0)


def test_a_spent_job_is_given_more_and_shown_running_and_then_done(page, shop):
    id = shop.stopped_job(budget={"cost": 1})
    shop.post("pause", alias="cashier")
    shop.restart()
    open_job(page, shop, id)
    press(page, "#job .children", page.locator("#job .children button").inner_text())
    expect(page.locator("#job").get_by_role("button", name="Retry")).to_have_count(0)
    press(page, "#job .fields", id)
    press(page, "#job", "Retry")
    limit = page.get_by_label("New limit for cost")
    expect(limit).to_have_value("3")
    limit.fill("1.2")
    press(page, "#control-dialog", f"Retry {id}")
    expect(page.locator("#control-problem")).to_contain_text("Not retried (budget)")
    limit.fill("2")
    press(page, "#control-dialog", f"Retry {id}")
    expect(page.locator("#job-count")).to_have_text("2 running")
    expect(page.locator("#job .ending")).to_have_count(0)
    shop.post("resume", alias="cashier")
    expect(page.locator("#job-count")).to_have_text("2 done")
    expect(page.locator("#job .answer")).to_contain_text("closed: refunded 40")
    expect(page.locator("#job .allowance")).to_have_text("cost: $1.50 of $2.00")
    expect(page.locator("#job .fields")).to_contain_text("Retried1 time")
    expect(page.locator("#job .children .chip")).to_have_text(["done"])
    expect(page.locator("#job .verdicts .chip")).to_contain_text(["delivered"] * 4)
    expect(page.locator("#job .note")).to_have_count(0)
    assert shop.paid == [40]


def test_a_job_whose_childs_code_changed_offers_keep_or_redo(page, shop):
    id = shop.stopped_job()
    shop.restart(amount=400)
    open_job(page, shop, id)
    press(page, "#job", "Retry")
    expect(page.locator("#control-dialog input")).to_have_count(0)
    press(page, "#control-dialog", f"Retry {id}")
    expect(page.locator("#job .ending")).to_contain_text("may be another step's")
    press(page, "#job", "Retry")
    expect(page.locator("#control-dialog legend code")).to_have_text("refund")
    expect(page.locator("#control-dialog :checked")).to_have_count(0)
    page.get_by_label("Keep its result").check()
    press(page, "#control-dialog", f"Retry {id}")
    expect(page.locator("#job .answer")).to_contain_text("closed: refunded 40")
    assert shop.paid == [40]


def test_a_dead_letters_retry_goes_on_with_its_job_or_says_why_not(page, shop):
    id = shop.stopped_job()
    shop.restart()
    open_job(page, shop, id)
    childs, leads = (f"#queue-dead .message:has-text('{text}')" for text in ("pay it", "order 7"))
    expect(page.locator(leads)).to_contain_text(f"Retry goes on with its job {id}.")
    expect(page.locator(childs)).not_to_contain_text("Retry goes on")
    press(page, childs, "Retry")
    expect(page.locator("#outcome .problem")).to_contain_text(f"is a child of {id}")
    press(page, leads, "Retry")
    expect(page.locator("#outcome")).to_contain_text(f"its job {id} goes on")
    expect(page.locator("#job .answer")).to_contain_text("closed: refunded 40")
    expect(page.locator("#queue-dead")).to_have_count(0)
    assert shop.paid == [40]


def test_a_dead_letter_whose_code_changed_offers_keep_or_redo(page, shop):
    id = shop.stopped_job("cashier")
    shop.restart(amount=400)
    shop.post("retry", id=id)
    assert shop.ended(id)["reason"] == "changed"
    open_job(page, shop, id)
    press(page, "#queue-dead", "Retry")
    page.get_by_label("Redo it").check()
    press(page, "#control-dialog", f"Retry {id}")
    expect(page.locator("#job .answer")).to_contain_text("refunded 400")
    assert shop.paid == [40, 400]


def test_a_cancelled_job_is_retried_with_a_new_deadline(page, shop):
    shop.call(shop.token("api"), "peer_inbox")
    id = shop.post("start", to="api", body="ship it", deadline=600)["id"]
    shop.post("cancel", id=id)
    open_job(page, shop, id)
    press(page, "#job", "Retry")
    page.get_by_label("Minutes from now").fill("600")
    press(page, "#control-dialog", f"Retry {id}")
    expect(page.locator("#job h3")).to_have_text(f"Job {id} running")
    expect(page.locator("#job .fields")).to_contain_text("10 h after its start")


def losses_in(data):
    messages = [message for thread in data["threads"] for message in thread["messages"]]
    return [
        message["body"]
        for message in messages
        if "refusal" in message or any(map(problem_of, message["verdicts"].values()))
    ]


@pytest.mark.parametrize("final", [True, False])
def test_mail_that_a_retry_put_back_is_not_shown_as_lost(record, clock, data_of, log, final):
    def lead(session, message):
        if message.sender == "operator":
            session.send("db", "in a minute", delay=60)
            session.send("db", "at once")
        return Reply("sent", final=False) if message.sender == "operator" else None

    def db(session, message):
        session.once("work", lambda: session.charge(cost=1))
        return Reply(f"did it {message.body}", final=final)

    with record() as board:
        board.join("lead", on_message=lead), board.join("db", on_message=db)
        job = board.operator.start("lead", "go", budget={"cost": 1})
        board.settle()
        assert "in a minute" in losses_in(data_of(log))
        job.retry(budget={"cost": 5})
        clock.advance(61)
        assert job.result(10).body == "sent"
    data = data_of(log)
    assert losses_in(data) == []
    (shown,) = data["jobs"]["items"]
    assert (shown["state"], shown["cost"], shown["retries"]) == ("done", 2, 1)
    (thread,) = data["threads"]
    assert "starts_late" not in thread
    assert shown["sends"] == len(thread["messages"])


@pytest.mark.parametrize(("hops", "turns"), [(1, 9), (9, 2)])
@pytest.mark.parametrize("final", [True, False])
def test_a_refused_send_that_a_retry_delivers_is_no_longer_shown_as_refused(
    record, data_of, log, hops, turns, final
):
    def lead(session, message):
        if message.sender == "operator":
            session.send("db", "migrate")
        return None if message.sender == "callboard" else Reply("shipped", final=False)

    def db(session, message):
        return Reply("migrated", final=final) if message.body == "migrate" else None

    with record({"limits": {"hops": hops}}) as board:
        board.join("lead", on_message=lead), board.join("db", on_message=db)
        job = board.operator.start("lead", "go", budget={"turns": turns})
        with pytest.raises(JobFailed):
            job.result(10)
        assert losses_in(data_of(log))
        board.configure({})
        job.retry(budget={"turns": 20})
        assert job.result(10).body == "shipped"
    assert losses_in(data_of(log)) == []


def test_a_job_too_old_for_the_page_is_counted_once_when_it_is_retried(record, log):
    with record() as board:
        board.join("idler")
        jobs = [board.operator.start("idler", f"task {n}") for n in range(30)]
        for job in jobs:
            job.cancel()
        jobs[1].retry()
    with open_history(log) as history:
        records = ((each, 0) for each in history.records())
        shown = report_of([history], records, evolve(REPORT, jobs=1))["jobs"]
    assert shown["counts"] == {"running": 1, "done": 0, "failed": 0, "cancelled": 29}
    assert shown["items"][0]["request"] == "task 1"


def test_a_stopped_job_keeps_its_budget_through_a_prune(record, clock, cli, data_of, log):
    with record() as board:
        board.join("idler")
        board.operator.start("idler", "go", budget={"cost": 2}).cancel()
        clock.advance(100)
        board.join("late")
    cli("prune", log, "--before", clock() - 50)
    (job,) = data_of(log)["jobs"]["items"]
    assert (job["may_retry"], job["budget"][0]["limit"]) == (True, 2)
