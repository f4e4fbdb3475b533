"""Which questions stay in an inbox, and what a reply to one does."""

import asyncio

import pytest
from hosting import PATIENCE, eventually, on_a_loop
from mailroom import bodies, verdict

from callboard import AsyncRuntime, Reply


def asking(*words, **options):
    def handler(session, message):
        return " ".join(
            session.ask("operator", each, timeout=None, **options).body for each in words
        )

    return handler


def question_in(board, body):
    return eventually(lambda: [m for m in board.operator.inbox() if m.body == body])[0]


def test_a_reply_acknowledges_its_question(make_board):
    board = make_board({"limits": {"mailbox": 2}})
    board.join("lead", on_message=asking("may I?"))
    api = board.join("api")
    for n in range(3):
        api.send("lead", f"task {n}")
        outcome = board.operator.send("lead", "yes", reply_to=question_in(board, "may I?"))
        assert (outcome.answered, bodies(board.operator)) == (True, [])


def test_a_reply_says_when_no_ask_was_waiting(board, clock):
    def impatient(session, message):
        if not message.late:
            with pytest.raises(TimeoutError):
                session.ask("operator", "may I?", timeout=60)

    board.join("lead", on_message=impatient)
    board.join("api").send("lead", "go")
    question = question_in(board, "may I?")
    clock.advance(61)
    board.settle(PATIENCE)
    outcome = board.operator.send("lead", "yes", reply_to=question)
    assert (outcome.ok, outcome.answered, bodies(board.operator)) == (True, False, [])


@pytest.mark.parametrize("force", [False, True])
def test_a_reply_to_a_job_that_has_ended_is_refused(board, force):
    board.join("lead", on_message=asking("may I?"))
    job = board.operator.start("lead", "go")
    question = question_in(board, "may I?")
    job.cancel()
    assert (
        verdict(board.operator.send("lead", "yes", reply_to=question, force=force)) == "cancelled"
    )


def test_a_reply_before_its_handler_is_back_is_kept_for_it(make_board):
    board = make_board()
    board.join("lead", on_message=asking("may I?"))
    job = board.operator.start("lead", "go")
    question = question_in(board, "may I?")
    board = make_board()
    assert board.operator.send("lead", "yes", reply_to=question).answered
    board.join("lead", on_message=asking("may I?"))
    assert board.job(job.id).result(PATIENCE).body == "yes"


def test_a_reworded_question_replaces_the_old_one(make_board):
    board = make_board()
    board.join("lead", on_message=asking("refund?"))
    job = board.operator.start("lead", "go")
    old = question_in(board, "refund?")
    board = make_board()
    board.join("lead", on_message=asking("approve this refund?"))
    new = question_in(board, "approve this refund?")
    assert bodies(board.operator) == [new.body]
    refusal = board.operator.send("lead", "no", reply_to=old).refusal
    assert (refusal.reason, "newer" in refusal.detail) == ("withdrawn", True)
    board.operator.send("lead", "yes", reply_to=new)
    assert board.job(job.id).result(PATIENCE).body == "yes"


@pytest.mark.parametrize("key", [None, "approval"])
@pytest.mark.parametrize("ending", ["returns", "raises"])
def test_a_question_that_new_code_no_longer_asks_is_withdrawn(make_board, key, ending):
    board = make_board()
    board.join("lead", on_message=asking("refund?", key=key))
    board.join("api").send("lead", "go")
    question_in(board, "refund?")
    board = make_board()
    board.join("lead", on_message=lambda session, message: 1 / (ending == "returns"))
    board.settle(PATIENCE)
    assert bodies(board.operator) == []


@on_a_loop
async def test_parallel_questions_that_are_asked_again_stay_as_they_were(log):
    async def lead(session, message):
        asks = [session.ask("operator", each, timeout=None) for each in ("a?", "b?", "c?")]
        return "".join(reply.body for reply in await asyncio.gather(*asks))

    ids = []
    for _ in range(2):
        async with AsyncRuntime(log=log) as board:
            await board.join("lead", on_message=lead)
            await board.operator.start("lead", "go", key="job")
            await board.settle(PATIENCE, allow_waiting=True)
            ids.append([m.id for m in await board.operator.inbox()])
    assert (ids[0], len(ids[0])) == (ids[1], 3)


def with_a_question(session, message):
    if message.sender == "api":
        session.send("operator", "which database?", question=True)
    return Reply(f"{message.sender}: {message.body}", final=False)


def test_a_question_holds_its_job_open_until_the_reply(board):
    board.join("lead", on_message=with_a_question)
    job = board.join("api").start("lead", "go")
    board.settle(PATIENCE)
    (question,) = board.operator.inbox()
    assert (question.question, job.status().waiting_on) == (True, ("operator",))
    assert board.operator.send("lead", "postgres", reply_to=question).answered
    assert (job.result(PATIENCE).body, bodies(board.operator)) == ("operator: postgres", [])


def test_a_question_that_is_only_acknowledged_wakes_its_asker(board):
    board.join("lead", on_message=with_a_question)
    job = board.join("api").start("lead", "go")
    board.operator.ack(question_in(board, "which database?"))
    assert "gave no answer" in job.result(PATIENCE).body
