"""The console of a real `callboard serve`, in a browser."""

import http.server
import os
import pty
import re
import subprocess
import sys
import threading
from functools import partial

import pytest
from playwright.sync_api import expect
from serving import PATIENCE, Served, environment

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def server(tmp_path):
    (tmp_path / "team.yaml").write_text("sessions: {deploy: {inbound: hold}}")
    with Served(tmp_path, "team.yaml") as served:
        served.api, served.deploy = served.token("api"), served.token("deploy")
        served.operator = served.token("operator")
        yield served


@pytest.fixture
def console(page, server):
    page.goto(f"{server.url}/console#token={server.operator}")
    expect(page.locator("#connection")).to_have_text("Live")
    return page


def send(server, to, body):
    server.call(server.api, "peer_send", to=to, message=body, new_thread=True)


def mail_of(server, token):
    return [message["body"] for message in server.call(token, "peer_inbox")["messages"]]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def test_a_released_message_is_seen_to_arrive(console, server):
    send(server, "deploy", MARKUP)
    expect(console.locator("#queue-held .body")).to_have_text(MARKUP)
    waiting = console.locator('#mailboxes [data-key="deploy"] .waiting')
    expect(waiting).to_have_text("0")
    press(console, "Release")
    expect(waiting).to_have_text("1")
    expect(console.locator("#thread .verdicts")).to_contain_text("released")
    expect(console.locator("#total-held")).to_have_text("0")
    assert (mail_of(server, server.deploy), console.locator("img").count()) == ([MARKUP], 0)


def test_a_rejected_message_never_arrives(console, server):
    send(server, "deploy", "drop the tables")
    press(console, "Reject")
    expect(console.locator("#thread")).to_contain_text("dropped: rejected")
    assert mail_of(server, server.deploy) == []


def test_a_dead_letter_is_retried(page, record, log, tmp_path):
    with record() as board:
        board.join("worker", on_message=lambda session, message: 1 / 0)
        board.join("lead").send("worker", "build it")
        board.settle()
    with Served(tmp_path, "--log", log) as server:
        page.goto(f"{server.url}/console#token={server.token('operator')}")
        expect(page.locator("#queue-dead")).to_contain_text("ZeroDivisionError")
        press(page, "Retry")
        expect(page.locator("#total-dead")).to_have_text("0")
        assert mail_of(server, server.token("worker")) == ["build it"]


def test_the_operator_reads_and_answers_mail_while_the_page_moves_on(console, server):
    send(server, "operator", "may I ship?")
    press(console, "Reply")
    console.keyboard.type("yes, ")
    send(server, "deploy", "meanwhile")
    expect(console.locator("#total-held")).to_have_text("1")
    console.keyboard.type("ship it")
    press(console, "Send")
    expect(console.locator("#thread .body")).to_have_text(["may I ship?", "yes, ship it"])
    assert mail_of(server, server.api) == ["yes, ship it"]
    press(console, "Mark as read")
    expect(console.locator("#queue-inbox")).to_have_count(0)


def test_a_refused_send_says_why_and_keeps_the_draft(console):
    console.locator('#compose [name="to"]').fill("apj")
    console.locator("#compose textarea").fill("hello")
    press(console, "Send")
    expect(console.locator("#outcome")).to_contain_text("unknown_recipient")
    expect(console.locator("#compose textarea")).to_have_value("hello")


def test_a_blank_message_is_refused(console):
    console.locator('#compose [name="to"]').fill("api")
    console.locator("#compose textarea").fill(" \n ")
    press(console, "Send")
    expect(console.locator("#outcome")).to_contain_text("the message is blank")


def test_it_stays_signed_in_and_misses_nothing_across_a_restart(console, server):
    send(server, "deploy", "before")
    expect(console.locator("#total-held")).to_have_text("1")
    console.context.set_offline(True)
    server.kill()
    expect(console.locator("#connection")).to_have_text("Reconnecting")
    server.start()
    send(server, "deploy", "while it was away")
    console.context.set_offline(False)
    for _ in "as it is", "reloaded":
        expect(console.locator("#thread-list .gist")).to_have_text(["while it was away", "before"])
        expect(console.locator("#connection")).to_have_text("Live")
        console.reload()


def test_the_secret_is_in_no_address_referrer_cookie_or_file(page, server):
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.goto(f"{server.url}/console#token={server.operator}")
    expect(page.locator("#connection")).to_have_text("Live")
    assert (page.url, page.context.cookies()) == (f"{server.url}/console", [])
    sent = [f"{each.url.partition('#')[0]} {each.headers.get('referer')}" for each in requests]
    assert not any(server.operator in each for each in sent)
    assert (f"Console: {server.url}/console " in server.output, "cb_" in server.output) == (1, 0)
    files = [file for file in server.folder.rglob("*") if file.is_file()]
    assert not any(server.operator.encode() in file.read_bytes() for file in files)


def test_only_an_operators_token_signs_in_and_revoking_it_signs_out(page, server):
    def sign_in(token):
        page.get_by_label("Operator's token").fill(token)
        press(page, "Sign in")

    page.goto(f"{server.url}/console")
    sign_in(server.api)
    expect(page.locator("#sign-in-problem")).to_contain_text("an agent's token cannot")
    expect(page.locator("#page")).to_be_hidden()
    assert server.request("GET", "/api/console").status == 401
    sign_in(f" {server.operator} ")
    expect(page.locator("#page")).to_be_visible()
    server.tokens.revoke("operator")
    expect(page.locator("#sign-in-problem")).to_contain_text("revoked")
    expect(page.locator("#page")).to_be_hidden()


def test_another_sites_page_can_neither_call_nor_frame_it(console, server, tmp_path):
    send(server, "deploy", "stay held")
    (held,) = server.request("GET", "/api/held", server.operator).json["held"]
    (folder := tmp_path / "site").mkdir()
    (folder / "index.html").write_text(f'<iframe src="{server.url}/console"></iframe>')
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        other = console.context.new_page()
        other.goto(origin := f"http://127.0.0.1:{site.server_port}")
        site.shutdown()
    assert other.frames[1].locator(".brand").count() == 0
    with other.expect_response("**/release") as answer:
        other.evaluate(
            "([url, body]) => { fetch(url, {method: 'POST', mode: 'no-cors', "
            "credentials: 'include', body: JSON.stringify(body)}) }",
            [f"{server.url}/api/held/release", {"id": held["id"], "alias": "deploy"}],
        )
    assert answer.value.status == 403
    asked = server.request("GET", "/api/console", server.operator, headers={"Origin": origin})
    assert (asked.status, mail_of(server, server.deploy)) == (403, [])


def test_a_terminal_is_given_a_link_that_signs_in(page, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "callboard", "serve", "--port", "0", "--home", tmp_path]
    with subprocess.Popen(command, env=environment(), stdout=terminal) as process:
        os.close(terminal)
        with open(screen) as lines:
            try:
                link = next(line for line in lines if line.startswith("Console: ")).split()[1]
                assert re.fullmatch(r"http://127\.0\.0\.1:\d+/console#token=cb_\S+", link)
                page.goto(link)
                expect(page.locator("#connection")).to_have_text("Live")
            finally:
                process.terminate()
                assert process.wait(PATIENCE) == 0
