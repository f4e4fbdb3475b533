"""The operator's mail and the console's connection, against a real `callboard serve`."""

import signal

import pytest
from playwright.sync_api import expect
from serving import Served

TEAM = "sessions: {deploy: {inbound: hold}}"


@pytest.fixture
def server(tmp_path):
    (tmp_path / "team.yaml").write_text(TEAM)
    with Served(tmp_path, "team.yaml") as served:
        served.api, served.deploy = served.token("api"), served.token("deploy")
        served.operator = served.token("operator")
        yield served


@pytest.fixture
def console(page, server):
    page.goto(f"{server.url}/console#token={server.operator}")
    expect(page.locator("#connection")).to_have_text("Live")
    return page


def send(server, to, body, token=None):
    server.call(token or server.api, "peer_send", to=to, message=body, new_thread=True)


def control(place, name):
    return place.get_by_role("button", name=name, exact=True).first


def test_nothing_moves_under_the_pointer(console, server):
    send(server, "operator", "may I ship?")
    reply = control(console, "Reply")
    reply.hover()
    box = reply.bounding_box()
    send(server, "deploy", "drop the tables")
    expect(console.locator("#total-held")).to_have_text("1")
    assert reply.bounding_box() == pytest.approx(box, abs=1)
    console.mouse.down()
    console.mouse.up()
    expect(console.locator("#compose textarea")).to_be_focused()
    console.mouse.move(0, 0)
    expect(console.locator("#queue-held .body")).to_have_text("drop the tables")
    expect(console.locator("#behind")).to_be_hidden()


def test_the_root_leads_to_the_console(console, server):
    console.goto(server.url)
    expect(console).to_have_url(f"{server.url}/console")
    expect(console.locator("#connection")).to_have_text("Live")


def test_mail_that_another_operator_took_stays_until_the_pointer_leaves(console, server):
    for body in "first", "second":
        send(server, "deploy", body)
    expect(console.locator("#queue-held .body")).to_have_text(["first", "second"])
    control(console, "Release").hover()
    first, _ = server.request("GET", "/api/held", server.operator).json["held"]
    server.request(
        "POST", "/api/held/reject", server.operator, {"id": first["id"], "alias": "deploy"}
    )
    expect(console.locator("#behind")).to_be_visible()
    expect(console.locator("#queue-held .body")).to_have_text(["first", "second"])
    console.mouse.move(0, 0)
    expect(console.locator("#queue-held .body")).to_have_text(["second"])


def write(console, to, body):
    console.locator('#compose [name="to"]').fill(to)
    console.locator("#compose textarea").fill(body)
    control(console, "Send").click()


def test_a_frozen_server_is_warned_of_and_a_second_try_arrives_once(page, server):
    page.clock.install()
    page.goto(f"{server.url}/console#token={server.operator}")
    send(server, "operator", "hello")
    expect(page.locator("#total-waiting")).to_have_text("1")
    server.process.send_signal(signal.SIGSTOP)
    write(page, "api", "stop now")
    page.clock.fast_forward(4000)
    expect(page.locator("#connection")).to_have_text("Not answering")
    expect(page.locator("#drafts")).to_contain_text("it will arrive only once")
    with page.expect_request("**/api/send"):
        control(page, "Send").click()
    server.process.send_signal(signal.SIGCONT)
    expect(page.locator("#compose textarea")).to_have_value("")
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#drafts")).to_be_empty()
    mail = server.call(server.api, "peer_inbox")["messages"]
    assert [message["body"] for message in mail] == ["stop now"]


def test_reconnecting_keeps_a_failed_actions_error_and_the_draft(console, server):
    server.kill()
    write(console, "api", "hello")
    expect(console.locator("#outcome")).to_contain_text("did not answer")
    expect(console.locator("#connection")).to_have_text("Reconnecting")
    server.start()
    expect(console.locator("#connection")).to_have_text("Live")
    expect(console.locator("#outcome .problem")).to_contain_text("may not have been done")
    expect(console.locator("#compose textarea")).to_have_value("hello")


def test_a_wrong_token_names_the_command_and_a_stale_link_keeps_a_good_one(page, server):
    def sign_in(text):
        page.get_by_label("Operator's token").fill(text)
        control(page, "Sign in").click()

    page.goto(server.url)
    assert page.url == f"{server.url}/console"
    assert "agents connect to /mcp" in server.request("POST", "/", body={}).text
    for wrong, problem in ("cb_wrong", "does not know"), ("two words", "neither a token"):
        sign_in(wrong)
        expect(page.locator("#sign-in-problem")).to_contain_text(problem)
        expect(page.locator("#sign-in-problem code")).to_have_text("callboard token --operator")
    sign_in(f"Console: {server.url}/console#token={server.operator}")
    expect(page.locator("#page")).to_be_visible()
    for path in "console", "":  # in the open page, and then in a new one
        page.goto(f"{server.url}/{path}#token=cb_stale")
        expect(page.locator("#outcome")).to_contain_text("that this browser already had")
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.locator("#page")).to_be_visible()


def test_signing_out_leaves_no_body_in_any_tab_and_keeps_the_theme(console, server):
    send(server, "operator", "the launch code")
    control(console, "Reply").click()
    console.keyboard.type("my draft")
    console.get_by_label("Switch between light and dark").click()
    other = console.context.new_page()
    other.goto(f"{server.url}/console")
    expect(other.locator("#queue-inbox")).to_contain_text("the launch code")
    control(console, "Sign out").click()
    for tab in console, other:
        expect(tab.locator("#sign-in")).to_be_visible()
        expect(tab.locator("#compose textarea")).to_have_value("")
        expect(tab.locator("html")).to_have_attribute("data-theme", "dark")
        assert ("launch code" in tab.content(), tab.title()) == (False, "callboard")
    assert console.evaluate("Object.keys(localStorage)") == ["callboard theme"]
    assert console.evaluate("Object.keys(sessionStorage)") == []
