"""The view is kept in the address, so a link, Reload and Back give it again."""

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
