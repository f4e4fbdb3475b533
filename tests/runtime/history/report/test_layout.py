"""What must fit or stay in sight, on a phone and on a desktop."""

import pytest
from playwright.sync_api import expect
from serving import Embedded

SCROLLING_SIDEWAYS = """() => [...document.querySelectorAll("html, .scroll")]
    .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.id)"""


def test_the_sessions_table_fits_its_card_at_any_width(page, record, report, log):
    with record({"sessions": {"release-manager": {"budget": {"cost": 5000}}}}) as board:
        board.join("release-manager").charge(123_456_789, 1234.5)
    page.goto(report(log).as_uri())
    for width in 320, 390, 780, 1024, 1280:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(SCROLLING_SIDEWAYS) == [], width
        expect(page.locator("#session-list td", has_text="$1,234.50")).to_be_visible()


@pytest.mark.parametrize("width", [390, 1280])
def test_the_bar_leads_to_a_long_message_whose_buttons_are_in_sight(page, tmp_path, log, width):
    page.set_viewport_size({"width": width, "height": 800})
    with Embedded(tmp_path, None, log=log) as server:
        api = server.run(server.board.join("api"))
        server.run(api.send("operator", "\n".join(f"line {n}" for n in range(200))))
        page.goto(f"{server.url}/console#token={server.token('operator')}")
        page.get_by_role("link", name="Mail 1").click()
        reply = page.get_by_role("button", name="Reply")
        expect(reply).to_be_in_viewport(ratio=1)
        assert page.evaluate(SCROLLING_SIDEWAYS) == []
        reply.click()
        expect(page.locator("#compose textarea")).to_be_in_viewport()
