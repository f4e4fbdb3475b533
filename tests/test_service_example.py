"""scripts/examples/service.py, as a real process, in a real browser."""

import ast
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from hosting import eventually
from playwright.sync_api import expect, sync_playwright
from programs import require

from callboard import replay

TESTS = Path(__file__).resolve().parent
EXAMPLES, PATIENCE = TESTS.parent / "scripts" / "examples", 60
GREETING = "That is your message number {}. You can ask me to refund order 7."


class Service:
    """The test keeps the listening socket, so a request waits while the process restarts."""

    def __init__(self, folder, listener):
        self.folder, self._listener = folder, listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (folder / "refunds.txt").touch()

    def launch(self):
        fd = self._listener.fileno()
        with open(self.folder / "output.txt", "a") as output:
            self._process = subprocess.Popen(
                [sys.executable, TESTS / "support" / "scripted_service.py", str(fd)],
                cwd=self.folder,
                env={**os.environ, "PYTHONPATH": str(EXAMPLES), "SERVICE_MODEL": ""},
                pass_fds=[fd],
                stdout=output,
                stderr=output,
            )

    def kill(self):
        self._process.kill()
        self._process.wait()

    def hold_before(self, word):
        (path := self.folder / f"hold-{word}").touch()
        return path

    def request(self, method, path, **options):
        with httpx2.Client(base_url=self.url, timeout=PATIENCE, trust_env=False) as http:
            return http.request(method, path, **options)

    def refunds(self):
        return (self.folder / "refunds.txt").read_text().splitlines()


@pytest.fixture
def service(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (service := Service(tmp_path, listener)).launch()
        yield service
        service.kill()
    assert "Traceback" not in (tmp_path / "output.txt").read_text()
    assert replay(tmp_path / "service.db").differences == []


@pytest.fixture(scope="module")
def browser():
    program = require(shutil.which("chromium"), "install Chromium: apt-get install chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=program))
        browser.close()


@pytest.fixture
def chat(browser, service):
    def open_page(query=""):
        page = context.new_page()
        page.goto(f"{service.url}/{query}", timeout=PATIENCE * 1000)
        return page

    with browser.new_context() as context:
        yield open_page


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_label("Message")).to_be_empty()


def test_an_answer_streams_through_a_reload_and_its_refund_waits_for_approval(service, chat):
    page, hold = chat(), service.hold_before("that")
    say(page, "Please refund order 7 <b>now</b>")
    answer = page.locator(".answer").first
    expect(answer).to_have_text("I will ask for")
    page.reload()
    expect(answer).to_have_text("I will ask for")
    expect(page.locator(".said")).to_have_text("Please refund order 7 <b>now</b>")
    hold.unlink()
    expect(page.locator(".approval")).to_contain_text('refund: {"order": "order 7", "dollars": 30}')

    say(page, "Hello?")
    expect(page.locator(".answer").last).to_have_text(GREETING.format(1))
    service.kill()
    service.launch()
    page.reload()
    assert service.refunds() == []
    page.get_by_role("button", name="Approve").click()
    paid = "acme has refunded $30.00 for order 7."
    expect(answer).to_have_text(f"I will ask for that refund. {paid}")
    assert service.refunds() == [paid]
    say(page, "Thanks")
    expect(page.locator(".answer").last).to_have_text(GREETING.format(3))


def test_a_kill_in_mid_stream_shows_no_word_twice_and_a_refusal_pays_nothing(service, chat):
    page, hold = chat(), service.hold_before("that")
    say(page, "refund 8")
    expect(page.locator(".answer")).to_have_text("I will ask for")
    service.kill()
    hold.unlink()
    service.launch()
    page.get_by_role("button", name="Refuse").click(timeout=PATIENCE * 1000)
    refused = "I will ask for that refund. I am sorry. The operator refused, saying: no"
    expect(page.locator(".answer")).to_have_text(refused)
    assert service.refunds() == []


def test_tenants_have_their_own_memory_and_budget_and_the_night_brings_a_digest(service, chat):
    acme, poor = chat(), chat("?tenant=poor")
    for number in (1, 2):
        say(acme, f"hello {number}")
        expect(acme.locator(".answer").last).to_have_text(GREETING.format(number))
    say(poor, "hello")
    expect(poor.locator(".answer")).to_have_text(GREETING.format(1))
    expect(poor.locator(".problem")).to_be_attached()  # its job has ended
    refused = service.request("POST", "/chats/poor/bob", json={"text": "hello"})
    assert "The budget of the account poor" in refused.json()["detail"]

    service.request("POST", "/clock", params={"seconds": 86_400})
    (digest,) = eventually(lambda: service.request("GET", "/digests").json(), pause=0.1)
    assert digest == {"busiest_tenant": "acme", "summary": "Tenants with spending: 2."}
    assert service.request("POST", "/chats/poor/bob", json={"text": "hello"}).is_success


def test_its_callboard_code_fits_40_lines_and_keeps_nothing_of_its_own():
    source = (EXAMPLES / "service.py").read_text()
    _, _, code = source.partition("from here to the app's page.")
    lines = [line for line in code[: code.index('@app.get("/")')].splitlines() if line.strip()]
    assert 20 < len(lines) <= 40
    assert not any(
        isinstance(node, ast.Global | ast.Nonlocal) for node in ast.walk(ast.parse(source))
    )
    assert "ContextVar" not in source
