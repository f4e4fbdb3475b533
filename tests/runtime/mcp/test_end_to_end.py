"""A team's whole day, over real stdio and sockets, with the server killed in the middle of it."""

import json
import signal

import pytest
from attaching import Project
from serving import LEGACY, MODERN, Served

TEAM = """
limits: {hops: 4}
groups:
  backend: {topology: star, lead: lead}
sessions:
  db: {inbound: {default: hold, accept: [lead]}}
tools:
  start: /cart
  views: {Cart: /cart, Checkout: /checkout/**}
  tools:
    - name: begin_checkout
      ensure_view: Cart
      steps: [{op: navigate, view: Checkout}]
      guidance: [{tool: pay, reason: finish the order}]
    - {name: pay, ensure_view: Checkout}
"""
SHOP = """
def bind_tools(board):
    board.bind("pay", lambda session, step, args: f"paid by {session.alias}")
"""


def statuses(sent):
    return {alias: verdict["status"] for alias, verdict in sent["recipients"].items()}


def take(agent):
    page = agent.call("peer_inbox")
    assert agent.call("peer_inbox", ack=page["cursor"])["acked"] == len(page["messages"])
    return page["messages"]


def bodies(messages):
    return [message["body"] for message in messages]


def operator(project, *arguments):
    done = project.command(*arguments, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "team.yaml").write_text(TEAM)
    (tmp_path / "shop.py").write_text(SHOP)
    with Project(tmp_path) as project:
        yield project


def test_a_star_of_three_loses_and_doubles_nothing_across_a_kill_and_replays_exactly(project):
    with Served(project.folder, "team.yaml", "--tools", "shop:bind_tools") as server:
        lead = project.attach("lead", "--group", "backend", era=MODERN)
        api = project.attach("api", "--group", "backend", era=LEGACY)
        db = project.attach("db", "--group", "backend", era=MODERN)
        guest = server.token("guest")  # over HTTP, with no stdio server between

        report = api.call("peer_send", to="#backend", message="schema is frozen")
        assert statuses(report) == {"lead": "delivered"}
        page = lead.call("peer_inbox")
        assert statuses(lead.call("peer_send", relay=report["id"])) == {"db": "delivered"}
        aside = api.call("peer_send", to="db", message="drop the old table")
        assert statuses(aside) == {"db": "held"}

        # The kill comes with mail read but not acknowledged, mail held, and calls in flight.
        poll = api.begin_call("peer_inbox", wait=50)
        server.await_polls(1)
        burst = [f"step {number}" for number in range(30)]
        first, *rest = [db.begin_call("peer_send", to="operator", message=text) for text in burst]
        assert db.result(first)["ok"]
        server.kill()

    # Nobody restarts it: the agents' own calls do.
    assert lead.call("peer_inbox", ack=page["cursor"])["acked"] == 1
    assert project.home.running_server().pid != server.process.pid
    assert server.call(guest, "peer_send", to="api", message="still there?")["ok"]
    assert bodies(api.result(poll)["messages"]) == bodies(take(api)) == ["still there?"]
    assert all(db.result(call)["ok"] for call in rest)
    assert sorted(bodies(operator(project, "inbox")["messages"])) == sorted(burst)

    assert [item["id"] for item in operator(project, "held")["held"]] == [aside["id"]]
    operator(project, "held", "release", aside["id"])
    relayed, released = take(db)
    assert (relayed["from"], relayed["origin"]) == ("lead", "api")
    assert bodies([relayed, released]) == ["schema is frozen", "drop the old table"]

    # Two agents thank each other, and neither passes reply_to.
    assert lead.call("peer_send", to="api", message="thanks", new_thread=True)["ok"]
    answers = []
    for agent, other in [(api, "lead"), (lead, "api")] * 2 + [(api, "lead")]:
        assert len(take(agent)) == 1
        answers.append(agent.call("peer_send", to=other, message="thank you").get("reason"))
    assert answers == [None, None, None, None, "hop_limit"]
    assert [(m["source"], m["data"]["reason"]) for m in take(lead)] == [("notice", "hop_limit")]

    horizon = {tool["name"]: tool["distance"] for tool in api.call("get_fragments")["tools"]}
    assert horizon == {"begin_checkout": 0, "pay": 1}
    assert not api.call("exec_actions", refs=["pay"])["ok"]
    ran = api.call("exec_actions", refs=["begin_checkout", "pay.0"])
    assert (ran["done"], ran["path"]) == (True, "/checkout")
    assert "paid by api" in json.dumps(ran["results"])

    for agent in lead, api, db:
        agent.close()
    assert [peer["waiting"] for peer in project.peers().values()] == [0] * 4
    project.stop_server(signal.SIGTERM)
    replayed = operator(project, "replay", project.home.log)
    assert replayed["differences"] == []
    # The report, its relay, the released aside, the guest's, five thanks and a notice.
    assert replayed["turns"] == {"recorded": 10, "replayed": 10}
