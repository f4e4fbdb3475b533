"""One pass through each page in Firefox. The other browser tests use Chromium."""

import pytest
from firefox import firefox_tab
from serving import Served, eventually

PLAN = "## Plan\n\n| step | cost |\n|---|--:|\n| **build** it | 12 |\n\n<b>as text</b>"


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with firefox_tab(tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture
def tab(firefox):
    """A script error fails the test."""
    firefox.errors.clear()
    yield firefox
    assert firefox.errors == []


def test_a_report_opens_and_can_be_searched(tab, record, log, report):
    with record() as board:
        a, _ = board.join("a"), board.join("b")
        a.send("b", "something else")
        a.send("b", PLAN)
    tab.open(report(log, "--config", "star").as_uri())
    tab.await_text("#thread-count", "2 threads")
    tab.type('#filters [name="text"]', "build")
    tab.await_text("#thread-count", "1 of 2 threads")
    tab.await_text("#thread td strong mark", "build")
    tab.await_text("#thread .markdown", "<b>as text</b>")
    assert (
        tab.evaluate("getComputedStyle(document.querySelector('#thread td')).padding") == "4px 8px"
    )


def test_the_console_follows_the_board_and_releases_mail(tab, tmp_path):
    (tmp_path / "team.yaml").write_text("sessions: {b: {inbound: hold}}")
    with Served(tmp_path, "team.yaml") as server:
        a, b = server.token("a"), server.token("b")
        server.call(b, "peer_inbox")
        tab.open(f"{server.url}/console#token={server.token('operator')}")
        tab.await_text("#connection", "Live")
        server.call(a, "peer_send", to="b", message=PLAN)
        tab.await_text("#queue-held td strong", "build")
        tab.click('#queue-held [data-do="release"]')
        mail = eventually(lambda: server.call(b, "peer_inbox")["messages"], "the released message")
        assert [message["body"] for message in mail] == [PLAN]
        tab.await_text("#thread .verdicts", "b")
        tab.await_text("#total-held", "0")
