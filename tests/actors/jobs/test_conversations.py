"""A conversation's jobs run one at a time, and share a memory that no other sees."""

import pytest
from hosting import PATIENCE, eventually

from callboard import AskFailed, BadArgument, JobFailed, RetryLater
from callboard.actors.session import store as state_store
from callboard.api.session import operations_of
from callboard.core.operations.turn import TurnOperations


def remembering(session, message):
    heard = session.conversation.setdefault("heard", [])
    heard.append(message.body)
    return " ".join(heard)


def start(board, body, conversation="jane", account="acme", to="support", **more):
    return board.operator.start(to, body, conversation=conversation, account=account, **more)


def answer(board, text="yes"):
    (question,) = board.operator.inbox(wait=PATIENCE)
    assert board.operator.send(question.sender, text, reply_to=question).answered


def test_a_conversation_is_known_by_both_names_and_its_memory_outlasts_a_restart(make_board):
    board = make_board()
    board.join("support", on_message=remembering)
    names = [("jane", "acme"), ("jane", "globex"), ("bob", "acme"), ("jane", None)]
    for number, pair in enumerate(names):
        assert start(board, str(number), *pair).result(PATIENCE).body == str(number)
    board = make_board()
    board.join("support", on_message=remembering)
    for number, pair in enumerate(names):
        assert start(board, "x", *pair).result(PATIENCE).body == f"{number} x"


def test_its_jobs_run_in_order_while_other_conversations_go_on(board, gate):
    def support(session, message):
        if message.body == "slow":
            gate(session, message)
        return remembering(session, message)

    board.join("support", on_message=support, concurrency=8)
    jobs = [start(board, body) for body in ("slow", "b", "c")]
    assert start(board, "other", "bob").result(PATIENCE).body == "other"
    assert [job.status().waits_for for job in jobs] == [None, "conversation", "conversation"]
    gate.open()
    assert [job.result(PATIENCE).body for job in jobs] == ["slow", "slow b", "slow b c"]


def test_the_next_job_waits_for_all_of_the_last_ones_work_even_at_another_session(board):
    worker = board.join("worker")
    board.join("support", on_message=lambda s, m: s.send("worker", "file it") and "done")
    board.join("sales", on_message=remembering)
    first, second = start(board, "a"), start(board, "b", to="sales")
    first.result(PATIENCE)
    board.settle()
    assert second.status().waits_for == "conversation"
    worker.ack(*worker.inbox())
    assert second.result(PATIENCE).body == "b"


def test_a_job_that_is_put_off_keeps_its_turn(board, clock):
    def support(session, message):
        if not message.redelivered and message.body == "a":
            raise RetryLater(60)
        return remembering(session, message)

    board.join("support", on_message=support)
    _, second = start(board, "a"), start(board, "b")
    board.settle()
    clock.advance(60)
    assert second.result(PATIENCE).body == "a b"


def test_children_and_asks_have_the_names_and_never_queue_behind_their_own_job(board):
    def support(session, message):
        child = session.start("worker", "child", conversation="jane").result()
        return f"{child.body} {session.ask('worker', 'ask').body}"

    board.join("support", on_message=support)
    board.join("worker", on_message=lambda _, m: f"{m.account}/{m.conversation}")
    jobs = [start(board, body) for body in "ab"]
    assert {job.result(PATIENCE).body for job in jobs} == {"acme/jane acme/jane"}
    assert len(board.jobs(account="acme", conversation="jane")) == 4
    assert board.jobs(account="globex") == []


@pytest.mark.parametrize("names", [{"account": "globex"}, {"conversation": "bob"}])
def test_a_child_cannot_leave_its_parents_account_or_conversation(board, names):
    board.join("support", on_message=lambda s, _: s.start("worker", "x", **names).id)
    board.join("worker")
    with pytest.raises(JobFailed, match="a child job is in its parent's"):
        start(board, "go").result(PATIENCE)


def test_a_job_with_no_account_may_start_the_same_child_for_each(board):
    def nightly(session, message):
        jobs = [session.start("support", "sum up", account=a, conversation="c") for a in "xy"]
        return " ".join(job.result().body for job in jobs)

    board.join("nightly", on_message=nightly)
    board.join("support", on_message=lambda _, message: message.account)
    assert board.operator.start("nightly", "go").result(PATIENCE).body == "x y"


def test_a_job_that_only_waits_for_a_person_lets_the_next_start(board):
    def support(session, message):
        if message.body == "refund":
            session.ask("operator", "may I?", timeout=None)
        return remembering(session, message)

    board.join("support", on_message=support, concurrency=2)
    first, second = start(board, "refund"), start(board, "parcel")
    assert second.result(PATIENCE).body == "parcel"
    answer(board)
    assert first.result(PATIENCE).body == "parcel refund"


def test_the_answer_to_a_question_waits_for_the_job_that_has_started_meanwhile(board, gate):
    def support(session, message):
        if message.body == "refund":
            return session.send("operator", "how much?", question=True) and None
        if message.body == "slow":
            gate(session, message)
        text = remembering(session, message)
        return session.send("operator", text, reply_to=message.job) and None

    board.join("support", on_message=support, concurrency=4)
    first, _, third = (start(board, body) for body in ("refund", "slow", "last"))
    eventually(lambda: gate.messages)
    answer(board, "ten")
    eventually(lambda: first.status().waits_for == "conversation")
    gate.open()
    assert third.result(PATIENCE).body == "slow ten last"


def test_queued_jobs_count_against_their_accounts_pending_and_no_mailbox(make_board):
    board = make_board({"limits": {"mailbox": 2, "pending": 3}})
    support = board.join("support")
    for number in range(4):
        start(board, str(number))
    with pytest.raises(AskFailed, match="backlog_full: 3 jobs of the account acme"):
        start(board, "too many")
    start(board, "other", account="globex")
    assert [message.body for message in support.inbox()] == ["0", "other"]


def test_queued_jobs_keep_their_order_through_a_restart_a_cancel_and_a_retry(make_board):
    board = make_board()
    board.join("support").close()
    ids = [start(board, body).id for body in "abcd"]
    board.cancel(ids[0])
    board.cancel(ids[2])
    board.retry_job(ids[2])
    board = make_board()
    board.join("support", on_message=remembering, concurrency=4)
    assert board.job(ids[3]).result(PATIENCE).body == "b c d"


def test_a_queued_job_fails_at_its_deadline_or_when_its_session_leaves(board, clock):
    support = board.join("support")
    _, late, last = start(board, "a"), start(board, "b", deadline=5), start(board, "c")
    clock.advance(5)
    support.leave()
    assert [job.status().reason for job in (late, last)] == ["deadline", "left"]


def test_a_pool_keeps_a_conversation_with_the_member_that_remembers_it(make_board):
    board = make_board({"groups": {"desk": {"topology": "pool"}}})
    for alias in "abc":
        board.join(alias, groups=["desk"], on_message=remembering)
    board.pause()
    jobs = [start(board, body, to="#desk") for body in "123"]
    board.resume()
    assert jobs[-1].result(PATIENCE).body == "1 2 3"
    board.settle()
    assert start(board, "4", to="#desk").result(PATIENCE).body == "1 2 3 4"


def test_a_note_left_by_an_ended_job_goes_only_to_its_own_conversation(board):
    def support(session, message):
        return session.send("worker", f"of {message.account}", mode="context") and "ok"

    board.join("support", on_message=support)
    board.join("worker", on_message=lambda _, m: repr([note.body for note in m.notes]))
    start(board, "go").result(PATIENCE)
    board.settle()
    assert start(board, "x", account="globex", to="worker").result(PATIENCE).body == "[]"
    assert start(board, "x", to="worker").result(PATIENCE).body == "['of acme']"


def test_the_same_key_in_two_conversations_is_two_jobs(board):
    board.join("support")
    first, other = start(board, "hi", key="1"), start(board, "hi", account="globex", key="1")
    assert first == start(board, "hi", key="1") != other


def test_there_is_no_memory_outside_a_conversation(board):
    support = board.join("support", on_message=remembering)
    with pytest.raises(JobFailed, match="started with conversation="):
        board.operator.start("support", "hi").result(PATIENCE)
    with pytest.raises(BadArgument, match="in a handler"):
        support.conversation.get("heard")


@pytest.mark.parametrize("name", ["", " acme", "a\nb", "*", 7])
def test_a_name_that_could_pass_for_another_is_refused(board, name):
    board.join("support")
    with pytest.raises(BadArgument, match="account"):
        start(board, "hi", account=name)


@pytest.mark.parametrize("ahead", [0, 1])
def test_a_wait_for_a_child_behind_a_job_that_needs_the_waiters_place_fails(board, ahead):
    def lead(session, message):
        if message.conversation:
            return "first"
        return session.start("worker", "child", conversation="jane").result().body

    board.join("lead", on_message=lead)
    worker = board.join("worker")
    earlier = [start(board, "earlier", account=None, to="worker") for _ in range(ahead)]
    board.pause("lead")
    waiter = board.operator.start("lead", "go")
    first = start(board, "first", account=None, to="lead")
    board.resume("lead")
    for job in earlier:  # only once this has ended can nothing move
        eventually(lambda: waiter.status().waits_for)
        worker.send("operator", "done", reply_to=job.id)
    with pytest.raises(JobFailed, match="ask_cycle"):
        waiter.result(PATIENCE)
    assert first.result(PATIENCE).body == "first"


def test_a_handlers_wait_for_a_later_job_of_its_own_conversation_fails(board):
    def support(session, message):
        return "b" if message.body == "b" else start(board, "b").result().body

    board.join("support", on_message=support, concurrency=2)
    with pytest.raises(JobFailed, match="ask_cycle"):
        start(board, "a").result(PATIENCE)


def test_a_turn_whose_room_another_has_taken_is_run_again_and_not_failed(board, gate, monkeypatch):
    def turn(session, message):
        TurnOperations(operations_of(session))
        session.state.clear()  # as an adapter makes room
        if message.body == "slow":
            gate(session, message)
        session.state[message.body] = "x" * 600
        return "ok"

    monkeypatch.setattr(state_store, "MOST_BYTES", 1000)
    support = board.join("support", on_message=turn, concurrency=2)
    slow = start(board, "slow")
    gate.entered()
    start(board, "quick", "bob").result(PATIENCE)
    gate.open()
    assert (slow.result(PATIENCE).body, list(support.state)) == ("ok", ["slow"])
