import attrs
import pytest
from mailroom import fail, team

from callboard import Reply


def weight(value):
    """How many values are reachable from this one."""
    if attrs.has(type(value)):
        value = [getattr(value, field.name) for field in attrs.fields(type(value))]
    elif isinstance(value, dict):
        value = list(value.values())
    return 1 + sum(map(weight, value)) if isinstance(value, list | tuple | set) else 1


@pytest.mark.parametrize("budget", [None, {"turns": 10**6, "cost": 10**6, "per_seconds": 60}])
def test_state_stays_flat_however_much_acknowledged_mail_passes(make_board, clock, budget):
    config = {
        "limits": {"remember": 20, "dead_letters": 5, "hops": 1, "held_seconds": 10**6},
        "budget": budget,
        "groups": {"team": {"topology": "star", "lead": "lead"}},
        "sessions": {"lead": {"budget": budget}, "wary": {"inbound": "hold"}},
    }
    board = make_board(config)
    lead, api, *_ = members = team(board, "lead api db wary")
    core = board._operations.engine.board

    def one_round(n):
        sent = api.send("#team", f"news {n}", key=str(n))
        relayed = lead.relay(sent.id)
        (board.release if n % 2 else board.reject)(relayed.id, "wary")
        answer = lead.send("api", "noted", reply_to=sent.id)
        assert api.send("lead", "thanks", reply_to=answer.id).refusal.reason == "hop_limit"
        api.send(f"nobody-{n}", "hello?")
        lead.charge(1, 0.01, message=sent.id)
        visitor = board.join("visitor", groups=[f"passing-{n}"])
        api.send("visitor", "wait")
        visitor.leave()
        for member in members:
            member.ack(*member.inbox())
        clock.advance(5)

    def heaviest(rounds):
        weights = []
        for n in rounds:
            one_round(n)
            if not n % 10:
                weights.append(weight([core._state, core.alarms]))
        return max(weights)

    # Windows are swept in batches, so compare the peaks of stretches that hold several sweeps.
    early = heaviest(range(400))
    assert heaviest(range(400, 1200)) <= early * 1.1


def test_state_stays_flat_however_many_jobs_fail_wait_and_are_retried(make_board, clock):
    limits = {"remember": 8, "dead_letters": 3, "mailbox": 1, "rate_per_minute": None}
    board = make_board({"limits": limits})

    def lead(session, message):
        if message.reply_to:
            return None
        session.once("plan", lambda: "a plan")
        session.send("nobody", "lost", key=f"lost {message.id}")
        for n in range(3):
            session.send("coder", f"part {n}", key=f"{message.id} {n}")
        if message.job:
            session.start("idle", "wait", deadline=1)
        return Reply("working", final=False)

    def coder(session, message):
        session.once("model", lambda: "paid")
        fail(session, message)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=coder)
    board.join("idle")
    reader = board.join("reader")
    core = board._operations.engine.board

    def one_round(n):
        job = board.operator.start("lead", f"task {n}", key=str(n))
        for part in range(2):  # the second waits in line
            board.operator.send("reader", f"later {n} {part}", delay=1)
        board.settle()
        job.cancel()
        if n % 2:
            job.retry()
        board.operator.send("lead", f"outside any job {n}")
        for _ in range(2):
            board.settle()
            clock.advance(30)
            reader.ack(*reader.inbox())
        board.settle()
        assert job.status().state != "running"
        board.operator.ack(*board.operator.inbox())
        return weight([core._state, core.alarms])

    early = max(map(one_round, range(100)))
    assert max(map(one_round, range(100, 300))) <= early * 1.1
