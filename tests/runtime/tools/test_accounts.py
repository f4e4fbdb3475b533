"""In a job with an account, no tool tells a model anything of another account."""

import asyncio
import json
import threading

import pytest
from hosting import PATIENCE, Background

from callboard import AsyncRuntime, Runtime, Session, Views
from callboard.api.session import run_as
from callboard.models.turn import Turn
from callboard.testing import rerun
from callboard.tools.cursor import write_cursor

CONFIG = {
    "budget": {"cost": 900},
    "sessions": {"support": {"budget": {"cost": 800}}},
    "accounts": {"*": {"budget": {"cost": 5}}},
    "groups": {"all": {}, "globex-staff": {}, "closed": {"open": False}},
    "tools": {
        "views": {"order": "/orders/:id"},
        "tools": [{"name": "open", "steps": [{"op": "navigate", "path": "/orders/{{id}}"}]}],
    },
}


class Desk:
    """`support` is in the middle of a job of globex's, whose every name and word says so."""

    def __init__(self, board):
        self.board, self.busy, self.release = board, threading.Event(), threading.Event()
        self.support = board.join("support", groups=["all"], on_message=self.handle, concurrency=2)
        self.billing = board.join("billing", groups=["all", "globex-staff"])
        self.jane = board.join("acme-jane", groups=["all"])
        groups = ["all", "globex-staff", "closed"]
        self.hank = board.join("globex-hank", title="globex's buyer", groups=groups)
        self.hank.send("#all", "globex rules", pin="globex-pin", mode="context")
        self.other = self.hank.start("support", "globex secret", account="globex")
        assert self.busy.wait(PATIENCE)
        (mail,) = [each for each in self.billing.inbox() if each.account]
        sent = self.billing.send("#all", "globex invoice", reply_to=mail, mode="context")
        self.group_mail = sent.id

    def handle(self, session, message):
        tools = {tool.name: tool for tool in session.toolset()}
        if message.body == "globex secret":
            session.charge(cost=3)
            tools["exec_actions"](refs=["open"], args={"id": "globex-7"})
            tools["peer_send"](to="billing", message="globex asks", key="first")
            self.busy.set()
            self.release.wait(PATIENCE)
        elif message.body == "go":
            self.shown = self.script(tools)
        return None if message.reply_to else "done"

    def as_acme(self, script):
        self.script = script
        self.jane.start("support", "go", account="acme").result(PATIENCE)
        assert "globex" not in json.dumps(self.shown)
        return self.shown


@pytest.fixture
def desk():
    with Runtime(CONFIG) as board:
        desk = Desk(board)
        yield desk
        desk.release.set()


def test_peer_list_has_no_name_work_or_spending_of_another_account(desk):
    finds = ("", "globex", "buyer", "#globex-staff", "#all", "#all/")
    whole, *found = desk.as_acme(lambda tools: [tools["peer_list"](find=each) for each in finds])
    assert [each.get("total") for each in found] == [0, 0, 0, 2, None]
    assert whole["peers"] == [
        {"alias": alias, "online": True, "groups": ["#all"]} for alias in ("acme-jane", "billing")
    ]
    you = whole["you"]
    assert (you["waiting"], you["budget_left"], you["path"]) == (1, {"cost": 5}, "/")
    assert ("board_budget_left" in you, you["groups"][0]["members"]) == (False, 3)


def test_a_send_names_no_session_of_another_account(desk):
    def script(tools):
        addresses = ("nobody", "globx-hank", "#nowhere", "#closed", "#all")
        return [tools["peer_send"](to=to, message="hi", mode="context") for to in addresses]

    *refused, sent = desk.as_acme(script)
    assert not any(each["ok"] for each in refused)
    assert (sent["ok"], list(sent["recipients"])) == (True, ["acme-jane", "billing"])


def test_two_accounts_may_choose_the_same_key(desk):
    sent = desk.as_acme(lambda tools: tools["peer_send"](to="billing", message="hi", key="first"))
    assert (sent["ok"], "repeated" in sent) == (True, False)


def test_a_guessed_id_is_refused_as_one_that_does_not_exist(desk):
    def script(tools):
        relays = [tools["peer_send"](relay=id) for id in (desk.group_mail, "m9999")]
        asking = {"to": "billing", "message": "well", "question": True}
        return relays, tools["peer_send"](**asking, reply_to=desk.other.id)

    (guessed, unknown), reply = desk.as_acme(script)
    assert guessed == unknown
    assert guessed["reason"] == reply["reason"] == "unknown_message"


def test_the_inbox_neither_shows_nor_counts_another_accounts_mail(desk):
    (theirs,) = [each for each in desk.support.inbox() if each.id == desk.other.id]

    def script(tools):
        urgent = threading.Thread(
            target=desk.billing.send,
            args=("support", "globex hurry"),
            kwargs={"mode": "steer", "reply_to": desk.group_mail},
        )
        urgent.start(), urgent.join()
        part = write_cursor("support", [theirs], 1)
        return tools["peer_inbox"](), tools["peer_inbox"](ack=part)

    for page in desk.as_acme(script):
        assert ([each["body"] for each in page["messages"]], page["more"]) == (["go"], 0)
        assert "steer_waiting" not in page


def test_a_card_cannot_carry_one_accounts_words_to_all(desk):
    refused = desk.as_acme(lambda tools: tools["peer_card"](title="refunding jane"))
    assert refused["reason"] == "unsupported"
    assert not any("refunding" in peer.card.title for peer in desk.board.peers())


def test_each_account_has_its_own_path(desk):
    def script(tools):
        before = tools["get_fragments"](compact=True)["path"]
        tools["exec_actions"](refs=["open"], args={"id": "acme-1"})
        return before, tools["get_fragments"]()["path"], tools["peer_list"]()["you"]["path"]

    assert desk.as_acme(script) == ("/", "/orders/acme-1", "/orders/acme-1")
    assert desk.support.scope().path == "/"


@pytest.mark.parametrize("names", [{"account": "acme"}, {"conversation": "c1"}])
@pytest.mark.parametrize("how", ["navigate", "execute"])
def test_a_handlers_own_move_is_not_seen_in_another_job(names, how):
    def handle(session, message):
        if message.body == "move" and how == "navigate":
            session.navigate("/orders/acme-7")
        elif message.body == "move":
            session.execute("open", {"id": "acme-7"})
        tools = {tool.name: tool for tool in session.toolset()}
        return f"{session.scope().path} {tools['get_fragments']()['path']}"

    with Runtime(CONFIG) as board:
        support = board.join("support", on_message=handle)
        support.navigate("/orders/help")

        def paths(body, **names):
            return board.operator.start("support", body, **names).result(PATIENCE).body.split()

        assert paths("move", **names) == ["/orders/acme-7"] * 2
        assert paths("look", account="globex") == ["/orders/help"] * 2
        assert support.scope().path == "/orders/help"
        paths("move")
        assert support.scope().path == "/orders/acme-7"


@pytest.mark.parametrize("how", ["closure", "args", "nested", "thread", "approved tool"])
@pytest.mark.parametrize("account", ["acme", None])
def test_a_move_inside_a_step_holds_after_an_approval_and_in_a_rerun(how, account, tmp_path):
    views = Views(start="orders")

    @views.tool(view="orders", approve=True)
    def escalate(session: Session) -> None:
        """Open a claim."""
        session.navigate("/refunds")

    @views.tool(view="refunds", approve=True)
    def refund() -> str:
        """Pay it back."""
        return "refunded"

    def handle(session, message):
        def move(path):
            return session.navigate(path).path

        session.navigate("/orders")
        if how == "approved tool":
            session.execute("escalate")
        elif how == "thread":
            session.once("route", lambda: Background(move, "/refunds").outcome())
        elif how == "args":
            session.once("route", move, "/refunds")
        elif how == "nested":
            session.once("outer", lambda: session.once("route", move, "/refunds"))
        else:
            session.once("route", lambda: move("/refunds"))
        return f"{session.execute('refund').results} at {session.scope().path}"

    with Runtime(log=tmp_path / "team.db") as board:
        board.mount(views)
        support = board.join("support", on_message=handle)
        job = board.operator.start("support", "go", account=account)
        for _ in range(2 if how == "approved tool" else 1):
            (question,) = board.operator.inbox(wait=PATIENCE)
            board.operator.send("support", "yes", reply_to=question)
        assert job.result(PATIENCE).body == "['refunded'] at /refunds"
        assert support.scope().path == ("/orders" if account else "/refunds")
    assert not rerun(tmp_path / "team.db", {"support": handle}).differences


def test_a_task_that_outlives_its_handler_does_not_move_the_session():
    async def main():
        tasks, may_move = [], asyncio.Event()

        async def move(session):
            await may_move.wait()
            return (await session.execute("open", {"id": "acme-7"})).path

        async def handle(session, message):
            tasks.append(asyncio.create_task(move(session)))
            return "done"

        async with AsyncRuntime(CONFIG) as board:
            support = await board.join("support", on_message=handle)
            await (await board.operator.start("support", "go", account="acme")).result(PATIENCE)
            may_move.set()
            return await tasks[0], (await support.scope()).path

    assert asyncio.run(main()) == ("/orders/acme-7", "/")


def test_a_reader_with_no_handler_is_told_only_of_the_account_that_it_has_read(board, agent):
    clerk = agent(board, "clerk")
    for account in ("acme", "globex"):
        board.join(f"{account}-user").start("clerk", f"for {account}", account=account)
    page = clerk.peer_inbox()
    assert "globex" not in json.dumps([page, clerk.peer_list()])
    assert page["more"] == 0
    assert clerk.peer_inbox(ack=page["cursor"])["messages"][0]["body"] == "for globex"


def test_a_notice_names_no_session_of_another_account():
    shown = []

    def handle(session, message):
        tools = {tool.name: tool for tool in session.toolset()}
        if message.body == "tell all":
            tools["peer_send"](to="#all", message="hello")
        elif message.sender == "callboard":
            opening = Turn(session, message).opening_prompt([message], set())
            shown.extend([run_as(session, opening), json.dumps(tools["peer_inbox"]())])
        return

    with Runtime(CONFIG) as board:
        board.join("support", groups=["all"], on_message=handle)
        hank = board.join("globex-hank", groups=["all"], on_message=lambda *_: 1 / 0)
        hank.start("support", "hi", account="globex")
        board.settle(PATIENCE)
        hank.ack(*hank.inbox())
        board.operator.start("support", "tell all", account="acme")
        board.settle(PATIENCE)
    assert ["to another session was not handled" in each for each in shown] == [True, True]
    assert "globex" not in str(shown)
