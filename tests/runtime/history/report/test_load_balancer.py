"""The console in a browser, with each of its requests going to another server."""

from balancing import Balancer
from playwright.sync_api import expect


def test_the_console_follows_the_board_through_a_takeover(page, tmp_path, postgres):
    with Balancer(tmp_path, postgres.url(postgres.new_schema())) as balancer:
        active, _ = balancer.add(), balancer.add()
        operator = balancer.token("operator")
        page.goto(f"{balancer.url}/console#token={operator}")
        expect(page.locator("#connection")).to_have_text("Live")
        for alias in "api", "db", "web":
            assert balancer.call(balancer.token(alias), "peer_send", to="operator", message=alias)
            expect(page.locator(f'#session-list [data-key="{alias}"]')).to_be_visible()
            if alias == "db":
                assert active.stop() == 0
        expect(page.locator("#connection")).to_have_text("Live")
        assert balancer.command("token", "--revoke", "operator", "--log", balancer.log).stdout
        expect(page.locator("#session-list")).to_be_hidden()
        page.goto("about:blank")
