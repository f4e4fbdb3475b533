"""Each account has its own budget and totals, and reaches nothing of another's."""

import pytest
from hosting import PATIENCE, Background, eventually

from callboard import AskFailed, BadArgument

DAY = 86_400
DAILY = {"accounts": {"*": {"budget": {"cost": 2, "per_seconds": DAY}}, "vip": {}}}


def spending(session, message):
    """A dollar for each letter."""
    for place in range(len(message.body)):
        session.once("model", lambda _: session.check() or session.charge(cost=1), place)
    return "done"


def run(board, body, account):
    return board.operator.start("support", body, account=account).result(PATIENCE).body


def test_a_spent_account_is_refused_until_its_window_frees_even_after_a_restart(make_board, clock):
    board = make_board(DAILY)
    board.join("support", on_message=spending)
    run(board, "ab", "acme")
    board = make_board(DAILY)
    board.join("support", on_message=spending)
    with pytest.raises(AskFailed, match=r"budget: The budget of the account acme .* Wait 86400 s"):
        run(board, "a", "acme")
    assert run(board, "ab", "globex") == run(board, "abcde", "vip") == run(board, "abc", None)
    clock.advance(DAY)
    run(board, "a", "acme")
    totals = {name: counts.cost for name, counts in board.usage().accounts.items()}
    assert totals == {"acme": 3, "globex": 2, "vip": 5}
    assert board.usage().accounts["ACME"].cost == 0


@pytest.mark.parametrize("restarts", [False, True])
def test_a_running_job_halts_and_goes_on_when_the_budget_frees(make_board, clock, restarts):
    board = make_board(DAILY | {"limits": {"mailbox": 1}})
    board.join("support", on_message=spending)
    job = board.operator.start("support", "abc", account="acme")
    eventually(lambda: job.status().waits_for == "budget")
    assert run(board, "a", "globex") == "done"
    if restarts:
        board = make_board()
        board.join("support", on_message=spending)
    clock.advance(DAY)
    assert board.job(job.id).result(PATIENCE).body == "done"
    assert board.usage().accounts["acme"].cost == 3


def test_raising_an_accounts_budget_lets_it_go_on_and_outlasts_the_same_config(make_board):
    board = make_board(DAILY)
    board.join("support", on_message=spending)
    job = board.operator.start("support", "abc", account="acme")
    eventually(lambda: job.status().waits_for == "budget")
    board.raise_budget(account="acme", cost=4)
    assert job.result(PATIENCE).body == "done"
    board = make_board(DAILY)
    board.join("support", on_message=spending)
    assert run(board, "a", "acme") == "done"
    with pytest.raises(BadArgument, match="vip has no budget"):
        board.raise_budget(account="vip", cost=9)


def test_a_child_of_a_spent_account_waits_and_is_not_refused(make_board, clock):
    def lead(session, message):
        session.charge(cost=2)
        return session.start("support", "a").result().body

    board = make_board(DAILY)
    board.join("lead", on_message=lead)
    board.join("support", on_message=spending)
    job = board.operator.start("lead", "go", account="acme")
    eventually(lambda: job.status().waits_for == "budget")
    clock.advance(DAY)
    assert job.result(PATIENCE).body == "done"
    assert board.usage().accounts["acme"] == job.status().usage


def test_the_job_that_takes_the_last_turn_is_still_handled(make_board):
    board = make_board({"accounts": {"acme": {"budget": {"turns": 2}}}})
    board.join("support", on_message=lambda *_: "done")
    assert [run(board, body, "acme") for body in "ab"] == ["done", "done"]
    with pytest.raises(AskFailed, match="turns: 2"):
        run(board, "c", "acme")


def test_a_charge_that_comes_after_its_job_has_ended_still_counts(board):
    support = board.join("support")
    job = board.operator.start("support", "go", account="acme")
    job.cancel()
    support.charge(cost=1, message=job.id)
    assert board.usage().accounts["acme"].cost == 1


def test_a_job_cannot_reply_into_another_accounts_pin_or_list_the_aliases(board):
    def support(session, message):
        outcomes = (
            session.send("operator", "mine", reply_to=message.body),
            session.send("#team", "a secret", pin="note"),
            session.send("globex-bo", "hello"),
        )
        return " | ".join(
            str(outcome.refusal.reason) + outcome.refusal.detail for outcome in outcomes
        )

    board.join("globex-bob")
    board.join("support", groups=["team"], on_message=support)
    other = board.operator.start("globex-bob", "go", account="globex")
    reply, pin, send = run(board, other.id, "acme").split(" | ")
    assert (reply[:15], pin[:10], send[:17]) == (
        "unknown_message",
        "cannot_pin",
        "unknown_recipient",
    )
    assert "globex-bob" not in send


def test_a_reader_gets_the_mail_behind_that_of_a_spent_account(make_board):
    board = make_board(DAILY)
    support = board.join("support")
    first, *_ = [board.operator.start("support", "go", account=a) for a in ("acme", "acme", "vip")]
    support.charge(cost=2, message=first.id)
    assert [message.account for message in support.inbox(limit=1)] == ["vip"]


def test_a_reader_goes_on_waiting_if_all_its_mail_is_a_spent_accounts(make_board, clock):
    board = make_board(DAILY)
    support = board.join("support")
    job = board.operator.start("support", "go", account="acme")
    support.charge(cost=2, message=job.id)
    reading = Background(support.inbox, wait=None)
    eventually(lambda: job.status().waits_for)
    clock.advance(DAY)
    assert [message.id for message in reading.outcome()] == [job.id]


def test_a_note_from_one_tenants_own_session_reaches_no_other_accounts_turn(board):
    board.join("support", on_message=lambda _, m: repr([note.body for note in m.notes]))
    jane = board.join("acme-jane")
    jane.start("support", "hi", account="acme").result(PATIENCE)
    jane.send("support", "my card ends in 4242", mode="context")
    assert run(board, "hi", "globex") == "[]"
    assert run(board, "hi", "acme") == "['my card ends in 4242']"
