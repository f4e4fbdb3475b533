"""The operator's mail and the console's connection, against a real `callboard serve`."""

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
