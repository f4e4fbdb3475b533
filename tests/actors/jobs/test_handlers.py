"""Concurrency, state, `once`, and what happens when a message is handed over again."""

import asyncio
import threading

import pytest
from hosting import PATIENCE, Background, echo, eventually, failure
from mailroom import bodies, fail, notices, take, team, verdict

from callboard import AsyncRuntime, BadArgument, Halted, Reply, RetryLater, events, read_log


def test_concurrency_runs_threads_side_by_side_and_each_in_order(board, lead):
    both, running, order = threading.Barrier(2, timeout=PATIENCE), set(), []

    def db(session, message):
        assert message.thread not in running
        running.add(message.thread)
        both.wait()
        order.append(message.body)
        running.remove(message.thread)

    board.join("db")
    firsts = [lead.send("db", f"{name}0") for name in "ab"]
    for name, first in zip("ab", firsts, strict=True):
        for n in (1, 2):
            lead.send("db", f"{name}{n}", reply_to=first.id)
    board.join("db", on_message=db, concurrency=4, takeover=True)
    board.settle(PATIENCE)
    assert [[b for b in order if b[0] == name] for name in "ab"] == [
        ["a0", "a1", "a2"],
        ["b0", "b1", "b2"],
    ]


@pytest.mark.parametrize(
    ("concurrency", "new_thread", "expected"),
    [(1, True, "ask_cycle"), (2, False, "ask_cycle"), (2, True, "details")],
)
def test_a_question_back_is_a_cycle_only_if_it_could_not_be_handled(
    board, lead, concurrency, new_thread, expected
):
    def boss(session, message):
        return session.ask("db", "work").body if message.sender == "lead" else "details"

    def db(session, message):
        try:
            return session.ask("boss", "which?", new_thread=new_thread).body
        except Exception as error:
            return error.reason

    board.join("boss", on_message=boss, concurrency=concurrency)
    board.join("db", on_message=db)
    assert lead.ask("boss", "go", timeout=PATIENCE).body == expected


def test_state_commits_with_the_ack_vanishes_on_failure_and_survives_reopening(make_board):
    def db(session, message):
        session.state.setdefault("seen", []).append(message.body)
        session.state.pop("gone", None)
        if message.body == "first":
            session.state["gone"] = True
        if message.body == "bad":
            raise RuntimeError

    board = make_board()
    lead, session = board.join("lead"), board.join("db", on_message=db)
    for body in ("first", "bad", "last"):
        lead.send("db", body)
    board.settle(PATIENCE)
    session.state["seen"].append("on a copy")
    with pytest.raises(BadArgument, match="read-only"):
        session.state["seen"] = []
    assert dict(make_board().join("db").state) == {"seen": ["first", "last"]}


@pytest.mark.parametrize(
    "value",
    [{1, 2}, float("nan"), {"a": {1: 2}}, "x" * 16_000_001],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_is_not_json_or_too_large_fails_the_message_and_changes_nothing(
    board, lead, value
):
    def db(session, message):
        session.state.update(good=1, bad=value)

    session = board.join("db", on_message=db)
    assert (failure(lead, "db", "go"), dict(session.state)) == ("failed", {})
    assert "state" in board.dead_letters()[0].detail


def test_a_conflict_hands_the_message_over_again_and_repeats_nothing(board, lead):
    both, calls, log = threading.Barrier(2, timeout=PATIENCE), [], board.join("log")

    def db(session, message):
        count = session.state.get("count", 0)
        session.once("model", lambda: calls.append(message.id))
        session.send("log", "counted")
        if not message.redelivered:
            both.wait()
        session.state["count"] = count + 1

    session = board.join("db", on_message=db, concurrency=2)
    lead.send("db", "one")
    lead.send("db", "two")
    board.settle(PATIENCE)
    assert (session.state["count"], len(calls), len(log.inbox())) == (2, 2, 2)


def test_appending_to_a_long_list_logs_only_what_is_new(make_board, log):
    board = make_board({"limits": {"rate_per_minute": None}})
    lead = board.join("lead")
    board.join(
        "db", on_message=lambda s, m: s.state.setdefault("k", {"log": []})["log"].append(m.body)
    )
    for n in range(50):
        lead.send("db", f"{n:x<1000}")
    board.close()
    changed = [e for e in read_log(log) if isinstance(e, events.StateChanged)]
    assert (len(changed), max(len(e.changes[0].text) for e in changed) < 1020) == (50, True)


def test_retry_later_repeats_no_step_uses_no_retry_and_lets_other_threads_go_on(board, lead, clock):
    calls, results = [], []

    def boss(session, message):
        if message.body == "other":
            return "quick"
        results.append(
            [
                [session.once("model", lambda: calls.append(0) or len(calls)) for _ in range(2)],
                session.once("tool", lambda: session.send("log", "same").id),
                session.send("log", "same").id,
                session.ask("db", "work").id,
                failure(session, "broken", "work"),
                sorted(session.ask_all(["db"], "all").replies),
                session.start("db", "child").result().id,
            ]
        )
        if not message.redelivered:
            raise RetryLater(30)
        return "done"

    board.configure({"limits": {"duplicate_seconds": None}})
    board.join("boss", on_message=boss)
    board.join("db", on_message=echo)
    board.join("broken", on_message=fail)
    board.join("log")
    lead.send("boss", "task")
    assert lead.ask("boss", "other", timeout=PATIENCE).body == "quick"
    sends = board.usage().sends
    clock.advance(30)
    assert lead.inbox(PATIENCE)[0].body == "done"
    assert (results[0], len(calls), board.usage().sends) == (results[1], 2, sends + 1)


def test_an_ask_that_waits_through_reopening_is_not_made_again(make_board):
    calls = []

    def boss(session, message):
        session.once("model", lambda: calls.append(1))
        return session.ask("operator", "may I?", timeout=None).body

    board = make_board()
    board.join("boss")
    id = board.join("api").start("boss", "go").id
    for _ in range(2):
        board = make_board()
        board.join("boss", on_message=boss)
        eventually(lambda board=board: board.job(id).status().waiting_on == ("operator",))
    board = make_board()
    board.operator.send("boss", "yes", reply_to=take(board.operator))
    board.join("boss", on_message=boss)
    assert (board.job(id).result(PATIENCE).body, calls) == ("yes", [1])
    board.settle(PATIENCE)
    assert board.job(id).status().state == "done"


def test_once_awaits_what_a_lambda_returns_and_refuses_what_is_not_json(optional_log):
    async def model():
        return ("a", 1)

    async def db(session, message):
        with pytest.raises(BadArgument, match="plain JSON"):
            await session.once("bad", object)
        return str([await session.once("x", f) for f in (model, lambda: model(), lambda: 2)])

    async def main():
        async with AsyncRuntime(log=optional_log()) as board:
            await board.join("db", on_message=db)
            lead = await board.join("lead")
            with pytest.raises(BadArgument, match="handler"):
                await lead.once("x", model)
            return (await lead.ask("db", "go")).body

    assert asyncio.run(main()) == "[['a', 1], ['a', 1], 2]"


def test_check_stops_a_handler_at_a_spent_budget_and_even_an_answer_waits(make_board):
    board, reasons = make_board({"budget": {"cost": 1}}), []

    def boss(session, message):
        for _ in range(3):
            try:
                session.check()
            except Halted as halt:
                reasons.append(halt.reason)
                raise
            session.once("model", lambda: session.charge(cost=1))

    session = board.join("boss", on_message=boss)
    db = board.join("db")
    session.send("db", "work")
    db.send("boss", "done", reply_to=take(db))
    board.settle(PATIENCE)
    assert (board.usage().cost, {*reasons}, board.peers()[0].activity) == (1, {"budget"}, "paused")
    board.configure({"budget": {"cost": 10}})
    board.settle(PATIENCE)
    assert (board.usage().cost, board.dead_letters(), board.peers()[0].waiting) == (3, [], 0)


@pytest.mark.parametrize("in_job", [True, False])
def test_provisional_replies_go_out_innermost_first_when_their_work_is_quiet(board, lead, in_job):
    def delegate_to(*workers):
        def handler(session, message):
            heard = session.state.setdefault("heard", [])
            if message.reply_to:
                heard.append(message.body)
            else:
                for worker in workers:
                    session.send(worker, "work")
            return Reply(f"{session.alias}({' '.join(sorted(heard))})", final=False)

        return handler

    board.join("boss", on_message=delegate_to("middle", "a"))
    board.join("middle", on_message=delegate_to("b", "slow"))
    for alias in "ab":
        board.join(alias, on_message=lambda session, _: session.alias)
    slow = board.join("slow")
    waiting = Background(
        lead.start("boss", "go").result if in_job else lambda: lead.ask("boss", "go")
    )
    (question,) = slow.inbox(PATIENCE)
    board.settle(PATIENCE)
    assert not waiting.done()
    slow.send("middle", "slow", reply_to=question)
    slow.ack(question)
    assert waiting.outcome().body == "boss(a middle(b slow))"


def test_a_final_answer_replaces_a_provisional_one(board, lead):
    def boss(session, message):
        if message.sender == "lead":
            session.send("db", "work")
            return Reply("so far", final=False)
        session.send("lead", "final", reply_to=message.job)
        return None

    board.join("boss", on_message=boss)
    board.join("db", on_message=echo)
    assert lead.start("boss", "go").result(PATIENCE).body == "final"
    board.settle(PATIENCE)
    assert lead.inbox() == []


def test_a_delayed_send_is_admitted_when_it_is_due_even_after_reopening(make_board, clock):
    board = make_board()
    lead, _ = team(board, "lead db")
    assert verdict(lead.send("lead", "remind me", delay=60)) == "scheduled"
    assert verdict(lead.send("nobody", "x", delay=60)) == "unknown_recipient"
    refused = lead.send("db", "later", delay=30)
    board = make_board({"sessions": {"db": {"inbound": "refuse"}}})
    lead = board.join("lead")
    clock.advance(59)
    assert notices(lead) == [("inbound", "db", refused.id)]
    clock.advance(1)
    assert bodies(lead)[1:] == ["remind me"]


def test_mail_expires_only_if_it_was_not_handed_over(board, lead, clock):
    db = board.join("db")
    lead.send("db", "read", expires=10)
    db.inbox()
    unread = lead.send("db", "unread", expires=10)
    clock.advance(10)
    assert (bodies(db), notices(lead)) == (["read"], [("expired", "db", unread.id)])


def test_ask_all_gives_replies_failures_and_the_missing_and_late_ones_wake_nobody(board, clock):
    lead, slow, idle = team(board, "lead slow idle")
    board.join("good", groups=["team"], on_message=echo)
    board.join("bad", groups=["team"], on_message=fail)
    asking = Background(lead.ask_all, "#team", "ready?", timeout=60)
    (question,) = slow.inbox(PATIENCE)
    board.settle(PATIENCE)
    clock.advance(60)
    answers = asking.outcome()
    assert {alias: reply.body for alias, reply in answers.replies.items()} == {"good": "re: ready?"}
    assert ({a: e.reason for a, e in answers.failed.items()}, answers.missing) == (
        {"bad": "failed"},
        ("idle", "slow"),
    )
    assert (question.to, idle.inbox(), board.usage().sessions["lead"].sends) == ("#team", [], 1)
    assert slow.send("lead", "now I am", reply_to=question).turns == 0
    assert [(m.late, m.mode) for m in lead.inbox()] == [(True, "context")]


def test_the_end_of_ask_all_withdraws_a_question_that_its_handler_put_off(board, clock):
    tries = []

    def limited(session, message):
        tries.append(message.id)
        raise RetryLater(100)

    def lead(session, message):
        return f"missing: {session.ask_all(['limited'], 'ready?', timeout=60).missing}"

    board.join("limited", on_message=limited)
    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "go")
    eventually(lambda: tries and {p.alias: p.activity for p in board.peers()}["limited"] != "busy")
    clock.advance(60)
    assert job.result(PATIENCE).body == "missing: ('limited',)"
    assert (job.status().state, len(tries)) == ("done", 1)


def test_ask_all_stops_at_need_is_bounded_and_is_paid_for_once_with_a_key(board, lead):
    board.join("good", on_message=echo)
    idle = board.join("idle")
    for _ in range(2):
        answers = lead.ask_all(["good", "idle"], "ready?", need=1, key="k")
        assert (list(answers.replies), answers.missing, idle.inbox()) == (["good"], ("idle",), [])
    assert board.usage().sessions["idle"].turns == 1
    assert lead.ask_all(["nobody"], "ready?").failed["nobody"].reason == "unknown_recipient"
    with pytest.raises(Exception, match="fanout"):
        lead.ask_all([f"w{n}" for n in range(9)], "ready?")
