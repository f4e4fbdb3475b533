"""The view is kept in the address, so a link, Reload and Back give it again."""

import re

import pytest
from playwright.sync_api import expect
from serving import Served


@pytest.fixture
def url(record, report, log):
    with record({"sessions": {"db": {"inbound": "hold"}}}) as board:
        lead, _, _ = (board.join(alias) for alias in ("lead", "api", "db"))
        lead.send("api", "first plan")
        assert lead.send("api", "second plan").id == "m6"
        lead.send("db", "drop the tables")
    return report(log).as_uri()


def open_thread(page, text):
    page.locator("#thread-list .row", has_text=text).click()


def test_the_address_of_a_thread_opens_it_with_its_filters(page, url):
    page.goto(url)
    page.locator('#filters [name="text"]').fill("plan")
    open_thread(page, "second plan")
    assert page.url == f"{url}#thread=m6&text=plan"
    page.goto("about:blank")
    page.goto(f"{url}#thread=m6&text=plan")
    for _ in range(2):
        expect(page.locator("#thread")).to_contain_text("second plan")
        expect(page.locator("#thread .message")).to_be_in_viewport()
        expect(page.locator("#thread-count")).to_have_text("2 of 3 threads")
        page.reload()


def test_back_and_forward_give_each_view_again(page, url):
    page.goto(url)
    open_thread(page, "second plan")
    page.locator('#filters [name="status"]').select_option("held")
    expect(page.locator("#thread")).to_contain_text("drop the tables")
    page.go_back()
    expect(page.locator("#thread")).to_contain_text("second plan")
    expect(page.locator('#filters [name="status"]')).to_have_value("")
    page.go_forward()
    expect(page.locator("#thread-count")).to_have_text("1 of 3 threads")


def test_a_link_to_a_section_keeps_the_view(page, url):
    page.goto(f"{url}#thread=m6")
    page.locator('#nav [href="#team"]').click()
    assert page.url == f"{url}#team&thread=m6"
    page.reload()
    expect(page.locator("#team-title")).to_be_in_viewport()
    expect(page.locator("#thread")).to_contain_text("second plan")


def test_a_link_to_a_message_scrolls_to_it_and_names_no_folder(page, record, report, log, clock):
    (folder := log.parent / "private").mkdir()
    logs = log, folder / log.name
    for each in logs:
        with record({"limits": {"hops": None}}, to=each) as board:
            sessions, id = [board.join("a"), board.join("b")], None
            for n in range(20):
                body = f"{each.parent == folder} {n}." + "\nmore" * 8
                id = sessions[n % 2].send("ba"[n % 2], body, reply_to=id).id
                clock.advance(3600)
    path = report(*logs)
    page.goto(path.as_uri())
    page.locator("#thread-list .row", has_text="True 0.").click()
    message = page.locator("#thread .message", has_text="True 12.")
    expect(message.locator(".stamp")).to_have_text(re.compile(r"\d+ \w+ \d{4}, \d\d:"))
    link = message.locator(".stamp a").evaluate("(a) => a.href")
    assert link.endswith("&board=team.db-2")
    page.goto("about:blank")
    page.goto(link)
    expect(message).to_be_in_viewport(ratio=1)
    expect(message).to_have_class(re.compile("linked"))


def test_a_link_to_the_console_may_have_a_token_and_a_thread(page, tmp_path):
    with Served(tmp_path) as server:
        api, operator = server.token("api"), server.token("operator")
        ids = [
            server.call(api, "peer_send", to="operator", message=body, new_thread=True)["id"]
            for body in ("one", "two", "three")
        ]
        page.goto(f"{server.url}/console#token={operator}&thread={ids[1]}")
        expect(page.locator("#thread .body")).to_have_text("two")
        assert page.url == f"{server.url}/console#thread={ids[1]}"
        page.goto(f"{server.url}/console#token={operator}")
        expect(page).to_have_url(f"{server.url}/console#thread={ids[1]}")
        page.reload()
        expect(page.locator("#thread .body")).to_have_text("two")
