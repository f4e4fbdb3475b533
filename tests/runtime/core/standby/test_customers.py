"""Conversations, accounts, approvals and schedules work the same from a standby."""

import pytest
from hosting import PATIENCE, eventually

from callboard import AskFailed, Views

pytestmark = pytest.mark.usefixtures("quick_elections")

DAY = 86_400
DAILY = {"accounts": {"*": {"budget": {"cost": 2, "per_seconds": DAY}}}}
NIGHTLY = {"schedules": {"nightly": {"cron": "0 3 * * *", "to": "clerk", "body": "go"}}}


def spending(session, message):
    """A dollar for each letter."""
    for place in range(len(message.body)):
        session.once("model", lambda _: session.check() or session.charge(cost=1), place)
    return "done"


def remembering(session, message):
    session.conversation["said"] = said = session.conversation.get("said", "") + message.body
    return said


def test_a_conversation_keeps_its_order_and_memory_whichever_process_starts_its_jobs(
    processes, gate
):
    def held_at_c(session, message):
        if message.body == "c":
            gate(session, message)
        return remembering(session, message)

    old, new, third = (processes.open() for _ in range(3))
    old.join("support", on_message=held_at_c, concurrency=8)
    new.join("support", on_message=remembering, concurrency=8)
    processes.until_with_handlers(2)
    ids = [
        board.operator.start("support", letter, conversation="jane", account="acme").id
        for board, letter in zip([third, new, old] * 2, "abcdef", strict=True)
    ]
    gate.entered()
    other = third.operator.start("support", "z", conversation="jane", account="globex")
    assert other.result(PATIENCE).body == "z"
    assert third.job(ids[-1]).status().waits_for == "conversation"
    old.close(0)
    assert third.job(ids[-1]).result(PATIENCE).body == "abcdef"
    assert [job.id for job in third.jobs(account="acme", conversation="jane")] == ids


def test_a_standby_sees_an_account_spent_and_raises_its_budget_for_good(processes):
    active, standby = processes.open(DAILY), processes.open(DAILY)
    for board in (active, standby):
        board.join("support", on_message=spending)
    job = standby.operator.start("support", "abc", account="acme")
    eventually(lambda: job.status().waits_for == "budget")
    with pytest.raises(AskFailed, match="budget: The budget of the account acme"):
        standby.operator.start("support", "a", account="acme")
    standby.operator.start("support", "a", account="globex").result(PATIENCE)
    standby.raise_budget(account="acme", cost=5)
    assert job.result(PATIENCE).body == "done"
    assert [each.id for each in standby.jobs(account="acme")] == [job.id]
    assert standby.usage().accounts["acme"].cost == 3
    active.close()
    assert standby.operator.start("support", "a", account="acme").result(PATIENCE).body == "done"


@pytest.mark.parametrize("how", ["stays", "closes", "is cut off"])
def test_an_approval_waits_through_a_takeover_and_is_answered_from_a_standby(processes, how):
    def serve(board, name):
        views = Views()
        views.add(lambda amount: refunds.append((name, amount)), name="refund", approve=True)
        board.mount(views)
        board.join(
            "support", on_message=lambda s, _: s.execute("refund", {"amount": 5}).error or "paid"
        )

    (old, proxy), new, third = processes.behind_proxy(), processes.open(), processes.open()
    refunds = []
    serve(old, "old"), serve(new, "new")
    processes.until_with_handlers(2)
    job = third.operator.start("support", "go", account="acme")
    question = next(stream := job.stream())
    eventually(lambda: job.status().waits_for == "approval")
    if how != "stays":
        old.close() if how == "closes" else proxy.cut(refuse=True)
        eventually(lambda: new.active)
    assert [message.id for message in third.operator.inbox()] == [question.data["id"]]
    assert third.operator.send("support", "yes", reply_to=question.data["id"]).answered
    assert [update.kind for update in stream] == ["tool"]
    assert job.result().body == "paid"
    assert refunds == [("old" if how == "stays" else "new", 5)]
    proxy.restore()


@pytest.mark.parametrize("how", ["stays", "closes first", "closes then", "is cut off"])
def test_a_schedule_starts_one_job_whatever_befalls_the_active_process(processes, clock, how):
    clock.advance(DAY - clock() % DAY)
    (old, proxy) = processes.behind_proxy(NIGHTLY, clock=clock)
    boards = [old, *(processes.open(NIGHTLY, clock=clock) for _ in range(2))]
    for board in boards:
        board.join("clerk", on_message=lambda *_: "ok")
    processes.until_with_handlers(3)
    if how == "closes first":
        old.close()
    if how == "is cut off":  # it starts the job, and cannot commit that
        proxy.cut(refuse=True)
    clock.advance(3 * 3600)
    if how == "closes then":
        old.close()
    for day in (1, 2):
        eventually(lambda day=day: len(boards[1].jobs("done")) >= day)
        proxy.restore()
        assert len(boards[2].jobs()) == day
        clock.advance(DAY * (day == 1))


def test_a_script_with_no_handler_leaves_a_missed_time_to_the_service(processes, clock):
    def service():
        board = processes.open(NIGHTLY, clock=clock)
        board.join("clerk", on_message=lambda *_: "ok")
        return board

    service().close()
    clock.advance(DAY)
    processes.open(clock=clock).close()
    board = service()
    assert len(eventually(lambda: board.jobs("done"))) == len(board.jobs()) == 1
