"""Reports of real logs, and a real browser to open them in."""

import json
import re
import shutil

import pytest
import recordings
from playwright.sync_api import expect, sync_playwright
from programs import require
from serving import PATIENCE

from callboard import Runtime


@pytest.fixture
def log(tmp_path):
    return tmp_path / "team.db"


@pytest.fixture
def record(log, clock):
    """`with record(config) as board:` writes the test's log."""
    return lambda config=None, to=log: Runtime(config, log=to, clock=clock, durability="process")


@pytest.fixture
def cli():
    """Its output, or its error if `status` says that it must fail."""

    def call(*arguments, status=0):
        ran = recordings.cli(*arguments)
        assert ran.code == status, ran.err
        assert status or not ran.err
        return ran.err if status else ran.out

    return call


@pytest.fixture
def report(cli, tmp_path):
    def write(*arguments):
        cli("report", *arguments, "-o", tmp_path / "report.html")
        return tmp_path / "report.html"

    return write


@pytest.fixture
def data_of(report):
    """What the report of these logs holds."""

    def read(*arguments):
        html = report(*arguments).read_text("utf-8")
        return json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])

    return read


# Playwright's event loop must be gone before another module's `asyncio.run`.
@pytest.fixture(scope="module")
def browser():
    program = require(shutil.which("chromium"), "install Chromium: apt-get install chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A script error fails the test, and so does whatever the page's policy had to block."""
    problems = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.expose_function("blocked", lambda directive: problems.append(directive))
        page.add_init_script(
            "addEventListener('securitypolicyviolation', (e) => blocked(e.violatedDirective))"
        )
        page.problems = problems
        yield page
    assert problems == []


@pytest.fixture
def second_click():
    """The second half of a double click, with `control` now under the pointer."""

    def click(control):
        control.hover()
        control.page.mouse.down(click_count=2)
        control.page.mouse.up(click_count=2)

    return click
