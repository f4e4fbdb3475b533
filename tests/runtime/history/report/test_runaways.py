"""Noticing a runaway in the console, and knowing what a withdrawal or a resume will do."""

import asyncio

import pytest
from playwright.sync_api import expect
from serving import Embedded, eventually


@pytest.fixture
def server(page, tmp_path, log, clock):
    with Embedded(tmp_path, clock=clock, log=log) as server:
        server.db = server.run(server.board.join("db"))
        server.operator = server.token("operator")
        page.goto(f"{server.url}/console#token={server.operator}")
        expect(page.locator("#connection")).to_have_text("Live")
        yield server


def alert(page, key):
    return page.locator(f'#alerts [data-key="{key}"]')


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()
    within.page.mouse.move(0, 0)


def looping(server):
    """Joins `api`, whose one handler sends as many messages as the returned function is given."""
    orders, started = asyncio.Queue(), asyncio.Event()

    async def loop(session, message):
        started.set()
        while bodies := await orders.get():
            for body in bodies:
                await session.send("db", body, new_thread=True)
            orders.task_done()

    server.run(server.board.join("api", on_message=loop))
    server.run(server.board.operator.send("api", "go"))
    server.run(started.wait())

    def send(word, count):
        server.run(orders.put([f"{word} {n}" for n in range(count)]))
        if count:
            server.run(orders.join())

    return send


def test_what_a_paused_agent_sends_is_counted_and_goes_out_only_by_choice(page, server):
    send, dialog, api = looping(server), page.locator("#control-dialog"), alert(page, "api")
    send("before", 20)
    press(api, "Pause")
    expect(api).to_contain_text("is paused")
    send("paused", 3)
    press(api, "Withdraw its mail")
    expect(dialog).to_contain_text("23 unread messages, including 3 that the pause keeps back")
    press(dialog, "Withdraw")
    expect(page.locator("#outcome")).to_contain_text("Withdrew 23 messages")
    send("hidden", 54)
    expect(api).to_contain_text("has 54 messages waiting to go out")
    press(api, "Resume")
    expect(dialog).to_contain_text("keeps back 54 messages")
    press(dialog, "Withdraw and resume")
    expect(page.locator("#outcome")).to_contain_text("Resumed api, after withdrawing 54 messages")
    assert server.run(server.db.inbox()) == []

    press(alert(page, "#board"), "Pause the board")
    expect(alert(page, "#board")).to_contain_text("is paused")
    send("wanted", 2)
    press(alert(page, "#board"), "Resume the board")
    expect(dialog).to_contain_text("2 from api")
    press(dialog, "Send and resume")
    expect(page.locator("#outcome")).to_contain_text("Resumed the board")
    assert [m.body for m in server.run(server.db.inbox())] == ["wanted 0", "wanted 1"]
    send("", 0)


def test_a_withdrawal_first_names_each_open_question_and_its_job(page, server):
    api = server.run(server.board.join("api"))
    job = server.run(server.db.start("api", "tidy up"))
    server.run(api.inbox())
    server.run(api.send("db", "one"))
    asked = server.run(
        api.send("operator", "may I drop <b>it</b>?", reply_to=job.id, question=True)
    )
    dialog, questions = page.locator("#control-dialog"), page.locator("#control-dialog li")
    page.locator('#session-list [data-key="api"]').click()
    press(page.locator("#session"), "Withdraw its mail")
    expect(dialog).to_contain_text("removes 2 unread messages")
    expect(questions).to_have_text([f"{asked.id} to operator: may I drop <b>it</b>?"])
    expect(dialog).to_contain_text(f"1 running job may fail without this mail: {job.id}.")
    server.run(api.send("db", "which table?", question=True))
    press(dialog, "Withdraw")
    expect(dialog).to_contain_text("Nothing is withdrawn yet")
    expect(questions).to_have_count(2)
    press(dialog, "Withdraw")
    expect(page.locator("#outcome")).to_contain_text("Withdrew 3 messages")


def test_an_agent_that_spends_fast_and_sends_nothing_stands_out(page, server, clock):
    api, local = (server.run(server.board.join(alias)) for alias in ("api", "local"))
    for _ in range(10):
        clock.advance(2)
        server.run(api.charge(tokens=10_000, cost=0.25))
        server.run(local.charge(tokens=50_000))
        server.run(server.db.charge(tokens=90_000, cost=0.05))
    expect(alert(page, "api")).to_contain_text("api spent $2.50 on 100,000 tokens in the last 60 s")
    expect(alert(page, "local")).to_contain_text("local spent 500,000 tokens")
    expect(alert(page, "db")).to_have_count(0)
    expect(total := page.locator("#total-tokens")).to_have_text("1,500,000")
    assert total.evaluate("(e) => e.scrollWidth <= e.clientWidth && e.clientHeight < 40")
    press(alert(page, "api"), "Pause")
    eventually(lambda: server.peers()["api"].activity == "paused")
    clock.advance(61)
    expect(alert(page, "local")).to_have_count(0)


def test_a_budget_or_deadline_of_0_starts_no_job_and_a_budget_is_in_dollars(page, server):
    jobs = page.locator("#jobs")
    press(jobs, "Start a job")
    jobs.locator("[name=to]").fill("db")
    jobs.locator("[name=body]").fill("count the stars")
    for field, name in ("cost", "budget"), ("minutes", "deadline"):
        jobs.locator(f"[name={field}]").fill("0")
        press(jobs, "Start")
        expect(page.locator("#start-job-problem")).to_contain_text(f"A {name} of 0 would end")
        jobs.locator(f"[name={field}]").fill("2.5")
    for zero in {"budget": {"cost": 0}}, {"budget": {"tokens": 0}}, {"deadline": 0}:
        for path, fields in ("start", {"to": "db", "body": "go"}), ("retry", {"id": "m1"}):
            answer = server.request("POST", f"/api/{path}", server.operator, fields | zero)
            assert (answer.status, "of 0 would end" in answer.json["detail"]) == (400, True)
    assert server.run(server.board.jobs()) == []
    press(jobs, "Start")
    expect(page.locator("#job .allowance")).to_have_text("cost: $0.00 of $2.50")


def test_a_job_that_is_started_again_is_paid_by_its_account(page, server, clock):
    names = {"account": "acme", "conversation": "jane"}
    server.run(server.board.operator.start("db", "count", deadline=60, **names))
    clock.advance(61)
    page.get_by_role("button", name="Start again").click()
    expect(page.locator("#start-job-for")).to_have_text("As before, for acme · jane")
    press(page.locator("#jobs"), "Start")
    expect(page.locator("#start-job")).to_be_hidden()
    assert len(server.run(server.board.jobs(**names))) == 2
