"""Many accounts and conversations at once, through approvals, spent budgets and restarts."""

import random
from collections import defaultdict

import pytest
from hosting import eventually

from callboard import AskFailed, Message, RetryLater, Views

HOUR = 3600
CONFIG = {"accounts": {"*": {"budget": {"cost": 12, "per_seconds": HOUR}}}}
NAMES = [
    (account, name) for account in ("a", "b", "c", "d", None) for name in ("jane", "bob", "li")
]
KINDS = ["plain"] * 3 + ["refund", "child", "ask", "later"]


class Service:
    """Every text that it handles or says names its conversation, as `account/name/number`."""

    def __init__(self):
        self.views, self.refunds, self.faults = Views(), [], []
        self.begun, self.paid, self.at_work = defaultdict(list), defaultdict(int), {}

        @self.views.tool(approve=True)
        def refund(text: str, message: Message) -> None:
            self.refunds.append((text, message.body))

    def open(self, board):
        board.mount(self.views)
        board.join("worker", on_message=self.worker, concurrency=3)
        board.join("support", on_message=self.support, concurrency=6)
        return board

    def think(self, session, message):
        def call():
            session.check()
            session.emit(f"{message.body} ")
            session.charge(cost=1)
            self.paid[message.account] += 1

        session.once("model", call)
        session.conversation.setdefault("heard", []).append(message.body)
        return " ".join(session.conversation["heard"])

    def worker(self, session, message):
        return self.think(session, message)

    def support(self, session, message):
        names, kind = (message.account, message.conversation), message.data
        if self.at_work.setdefault(names, message.id) != message.id:
            self.faults.append(f"{message.body} ran beside {self.at_work[names]}")
        try:
            session.once("begin", lambda: self.begun[names].append(message.body))
            heard = self.think(session, message)
            if kind == "refund":
                session.execute("refund", {"text": message.body})
            elif kind == "child":
                heard += " " + session.start("worker", message.body).result().body
            elif kind == "ask":
                heard += " " + session.ask("worker", message.body, timeout=None).body
            elif kind == "later" and not message.redelivered:
                raise RetryLater(30)
            return heard
        finally:
            self.at_work.pop(names, None)


def is_busy(board):
    """Some handler is at work, and not in a wait."""
    live = board._operations.live
    with live.engine.lock:
        loops = [loop for of_one in live.handlers.loops.values() for loop in of_one if loop.call]
        return any(all(w.call is not loop.call for w in loop.handle.waits) for loop in loops)


def answer_all(board, chance, verdicts):
    for question in board.operator.inbox():
        word = chance.choice(["yes", "no"]) if verdicts else "yes"
        if board.operator.send("support", word, reply_to=question).answered:
            verdicts[question.data["permission"]["arguments"]["text"]] = word


@pytest.mark.parametrize("seed", range(4))
def test_order_memory_streams_and_totals_hold(make_board, clock, seed):
    chance, service, started, verdicts = random.Random(seed), Service(), {}, {}
    board = service.open(make_board(CONFIG))
    for number in range(120):
        account, name = chance.choice(NAMES)
        body = f"{account}/{name}/{number}"
        try:
            terms = {"data": chance.choice(KINDS), "account": account, "conversation": name}
            started[board.operator.start("support", body, **terms).id] = body
        except AskFailed as refused:
            assert (refused.reason, bool(account)) == ("budget", True)  # noqa: PT017
        if (luck := chance.random()) < 0.1:
            answer_all(board, chance, verdicts)
        elif luck < 0.16:
            clock.advance(chance.choice([30, HOUR]))
        elif luck < 0.18:
            board.pause()  # so that no step is cut short, which would be paid for again
            eventually(lambda board=board: not is_busy(board))
            board.close(0)
            eventually(lambda: not service.at_work)
            board = service.open(make_board(CONFIG))
            board.resume()
    for _ in range(200):
        answer_all(board, chance, verdicts)
        clock.advance(HOUR)
        board.operator.inbox(wait=0.02)
        if not board.jobs("running"):
            break

    jobs = [job for job in board.jobs() if job.parent is None]
    assert {job.state for job in jobs} == {"done"}
    assert len(jobs) == len(started) > 60
    assert service.faults == []
    for names in NAMES:
        own = [job for job in jobs if (job.account, job.conversation) == names]
        bodies = [started[job.id] for job in own]
        assert service.begun[names] == bodies
        for job in map(board.job, (job.id for job in own)):
            assert started[job.id] in set(job.result().body.split()) <= set(bodies)
            said = "".join(update.text for update in job.stream() if update.kind == "text")
            assert set(said.split()) == {started[job.id]}
    approved = [(text, text) for text, word in verdicts.items() if word == "yes"]
    assert sorted(service.refunds) == sorted(approved) != []
    for account, counts in board.usage().accounts.items():
        own = [job.usage for job in jobs if job.account == account]
        assert counts.cost == sum(each.cost for each in own) == service.paid[account]
        assert counts.turns == sum(each.turns for each in own)
