"""A tool that needs approval runs once after a yes, and its wait holds nothing."""

import asyncio
import contextlib
import threading

import pytest
from hosting import PATIENCE, Background, Watch, eventually, on_a_loop

from callboard import AsyncRuntime, Halted, Message, RetryLater, Views, events


class Shop:
    def __init__(self):
        self.refunds, self.views = [], Views()

        @self.views.tool(approve=True)
        def refund(amount: int, message: Message) -> str:
            self.refunds.append((amount, message.account))
            if amount < 0:
                raise ValueError("negative")
            return f"refunded {amount}"

    def open(self, board, handler=None, **options):
        board.mount(self.views)
        board.join("support", on_message=handler or refunding, **options)
        return board


def refunding(session, message):
    runs = [session.execute("refund", {"amount": int(each)}) for each in message.body.split()]
    return "; ".join(run.error or run.results[0] for run in runs) or "nothing"


@pytest.fixture
def shop():
    return Shop()


def answer(board, text="yes"):
    question = board.operator.inbox(wait=PATIENCE)[0]
    assert board.operator.send(question.sender, text, reply_to=question).answered
    return question.data["permission"]


def test_it_waits_through_a_restart_and_runs_once_with_what_was_shown(make_board, shop, clock):
    board = shop.open(make_board(), timeout=5)
    job = board.operator.start("support", "30", account="acme")
    board.settle()
    assert (job.status().waits_for, job.status().waiting_on) == ("approval", ("operator",))
    clock.advance(30 * 86_400)
    board = make_board()
    shown = answer(board)  # before its handler has joined
    shop.open(board)
    assert board.job(job.id).result(PATIENCE).body == "refunded 30"
    assert (shown["tool"], shown["arguments"]) == ("refund", {"amount": 30})
    assert shop.refunds == [(30, "acme")]


def test_other_words_refuse_it_and_so_does_an_acknowledgement(board, shop):
    job = shop.open(board).operator.start("support", "1 2")
    answer(board, "yes, but only half")
    board.operator.ack(*board.operator.inbox(wait=PATIENCE))
    first, second = job.result(PATIENCE).body.split("; ")
    assert first == "The operator refused, saying: yes, but only half"
    assert "did not approve" in second
    assert shop.refunds == []


def test_each_use_has_its_own_approval_and_no_run_is_repeated_for_the_next(board, shop):
    job = shop.open(board).operator.start("support", "5 -1 5")
    assert [answer(board)["arguments"]["amount"] for _ in range(3)] == [5, -1, 5]
    assert job.result(PATIENCE).body.count("refunded 5") == 2
    assert [amount for amount, _ in shop.refunds] == [5, -1, 5]


def test_a_handler_that_fails_afterwards_neither_asks_nor_runs_it_again(board, shop, clock):
    def flaky(session, message):
        text = refunding(session, message)
        if not failures:
            failures.append(text)
            raise ConnectionError
        return text

    failures = []
    job = shop.open(board, flaky, retries=1).operator.start("support", "5")
    answer(board)
    assert job.result(PATIENCE).body == "refunded 5"
    assert (len(shop.refunds), board.operator.inbox()) == (1, [])


def test_a_handler_that_catches_the_halt_can_do_and_record_nothing(board, shop):
    def swallowing(session, message):
        def step():
            with contextlib.suppress(Exception):
                return refunding(session, message)
            return "it failed"

        with contextlib.suppress(Exception):
            text = session.once("try", step)
            session.send("audit", text)
            return text
        return "gave up"

    audit = board.join("audit")
    job = shop.open(board, swallowing).operator.start("support", "5")
    answer(board)
    assert job.result(PATIENCE).body == "refunded 5"
    assert [message.body for message in audit.inbox()] == ["refunded 5"]


@pytest.mark.sqlite_only
def test_open_approvals_hold_no_thread_no_place_and_no_room(make_board, shop):
    board = shop.open(make_board({"limits": {"mailbox": 5}}))
    threads = threading.active_count()
    for number in range(80):
        board.operator.start("support", str(number))
        board.operator.send("support", f"{number} ")  # outside a job, and past the rate
        board.settle()
        if number == 50:
            board.configure({"limits": {"mailbox": 5, "rate_per_minute": None}})
    assert len(board.operator.inbox()) == 160
    assert board.operator.start("support", "").result(PATIENCE).body == "nothing"
    assert board.join("other").send("operator", "hello").ok
    assert threading.active_count() <= threads + 2


def test_the_next_job_of_its_conversation_goes_first_and_it_then_takes_its_turn(board, shop, gate):
    def support(session, message):
        return gate(session, message) if message.body == "slow" else refunding(session, message)

    shop.open(board, support, concurrency=4)
    first, _, third = (
        board.operator.start("support", body, conversation="jane") for body in ("5", "slow", "")
    )
    eventually(lambda: gate.messages)
    answer(board)
    eventually(lambda: first.status().waits_for == "conversation")
    assert shop.refunds == []
    gate.open()
    third.result(PATIENCE)
    assert first.status().state == "done"


def test_later_mail_of_its_thread_does_not_overtake_it(board, shop):
    def support(session, message):
        text = refunding(session, message)
        order.append(message.body)
        return text

    order = []
    job = shop.open(board, support).operator.start("support", "5")
    board.settle()
    board.operator.send("support", " ", reply_to=job.id)
    board.settle()
    answer(board)
    board.settle()
    assert order == ["5", " "]


def test_a_deadline_withdraws_the_question_and_a_retry_puts_it_back(board, shop, clock):
    job = shop.open(board).operator.start("support", "5", deadline=60)
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.settle()
    clock.advance(60)
    assert (job.status().reason, board.operator.inbox()) == ("deadline", [])
    assert not board.operator.send("support", "yes", reply_to=question).ok
    job.retry()
    board.settle()
    assert len(board.operator.inbox()) == 1
    answer(board)
    assert job.result(PATIENCE).body == "refunded 5"
    assert len(shop.refunds) == 1


def test_a_yes_does_not_cover_the_other_arguments_of_new_code(make_board, shop):
    job = shop.open(make_board()).operator.start("support", "5")
    eventually(lambda: job.status().waits_for)
    board = shop.open(make_board(), lambda s, _: s.execute("refund", {"amount": 500}).error)
    assert answer(board)["arguments"] == {"amount": 5}
    assert answer(board, "no")["arguments"] == {"amount": 500}
    assert "refused" in board.job(job.id).result(PATIENCE).body
    assert shop.refunds == []


def test_the_question_goes_when_its_session_leaves(board, shop):
    board.mount(shop.views)
    support = board.join("support", on_message=refunding)
    board.operator.send("support", "5")
    board.settle()
    support.leave()
    assert [message.sender for message in board.operator.inbox()] == ["callboard"]


def test_a_caller_that_is_no_handler_waits_for_the_answer(board, shop):
    board.mount(shop.views)
    agent = board.join("agent", follow=True)
    board.operator.start("agent", "go", account="acme")
    agent.inbox()
    running = Background(agent.execute, "refund", {"amount": 5})
    answer(board)
    assert running.outcome().results == ["refunded 5"]
    assert shop.refunds == [(5, "acme")]


def test_a_yes_stands_if_the_handler_fails_before_it_comes_to_the_tool(board, shop, clock):
    def flaky(session, message):
        runs.append(message)
        if len(runs) == 2:
            raise ConnectionError
        return refunding(session, message)

    runs = []
    job = shop.open(board, flaky, retries=1).operator.start("support", "5")
    answer(board)
    assert job.result(PATIENCE).body == "refunded 5"


@pytest.mark.parametrize("first", ["yes", "no", None])
def test_a_second_answer_is_refused_and_is_no_mail_for_the_handler(board, shop, first):
    job = shop.open(board).operator.start("support", "1 2")
    (question,) = board.operator.inbox(wait=PATIENCE)
    answer(board, first) if first else board.operator.ack(question)
    board.settle()
    again = board.operator.send("support", "yes please", reply_to=question)
    assert "is decided" in again.refusal.detail
    answer(board)
    assert job.result(PATIENCE).body.endswith("refunded 2")
    assert board.dead_letters() == []


def test_only_the_operator_can_answer(board, shop):
    api = shop.open(board).join("api")
    job = api.start("support", "5")
    (question,) = board.operator.inbox(wait=PATIENCE)
    assert "board.operator" in api.send("support", "yes", reply_to=question.id).refusal.detail
    answer(board, "no")
    assert "refused" in job.result(PATIENCE).body


def test_a_question_that_a_retry_put_back_can_be_answered_before_its_handler_runs(make_board, shop):
    job = shop.open(board := make_board()).operator.start("support", "5")
    board.settle()
    job.cancel()
    (board := make_board()).retry_job(job.id)
    answer(board)
    assert shop.open(board).job(job.id).result(PATIENCE).body == "refunded 5"


def test_the_log_shows_a_tool_once_however_often_its_handler_is_run_again(board, shop):
    watch = Watch(board)
    shop.open(board).operator.start("support", "1 1 1 1")
    for _ in range(4):
        answer(board)
    board.settle()
    assert len(watch.of(events.Executed)) == len(shop.refunds) == 4


@pytest.mark.parametrize("ending", [None, RetryLater(0), ConnectionError()])
@on_a_loop
async def test_a_branch_that_is_left_when_its_handler_breaks_off_does_no_more(shop, ending):
    async def first(session, is_first_run):
        if ending and is_first_run:
            raise ending
        await session.execute("refund", {"amount": 1})

    async def second(session, is_first_run):
        if is_first_run:
            await broke_off.wait()
            await session.charge(cost=1)
            acts = session.send("audit", "x"), session.execute("refund", {"amount": 2})
            left.set_result(await asyncio.gather(*acts, return_exceptions=True))
        else:
            await session.execute("refund", {"amount": 2})

    async def support(session, message):
        try:
            await asyncio.gather(*(b(session, not message.redelivered) for b in (first, second)))
        finally:
            asyncio.get_running_loop().call_later(0.01, broke_off.set)
        return "done"

    broke_off, left = asyncio.Event(), asyncio.Future()
    async with AsyncRuntime() as board, asyncio.timeout(PATIENCE):
        await board.mount(shop.views)
        await board.join("audit")
        await board.join("support", on_message=support, retries=1)
        job = await board.operator.start("support", "go", account="acme")
        assert [type(each) for each in await left] == [Halted, Halted]
        for _ in range(2):
            question = (await board.operator.inbox(wait=PATIENCE))[0]
            await board.operator.send("support", "yes", reply_to=question)
        await job.result()
        assert sorted(shop.refunds) == [(1, "acme"), (2, "acme")]
        assert (await board.usage()).accounts["acme"].cost == 1


def test_answers_still_hold_after_a_deploy_that_drops_the_need_for_approval(make_board, shop):
    job = shop.open(board := make_board()).operator.start("support", "1 2")
    answer(board)
    board.settle()
    shop.views = Views()
    shop.views.add(lambda amount: shop.refunds.append(amount) or "freely", name="refund")
    answer(board := shop.open(make_board()), "no")
    assert board.job(job.id).result(PATIENCE).body == "refunded 1; The operator refused, saying: no"
    assert board.operator.start("support", "3").result(PATIENCE).body == "freely"
    assert shop.refunds == [(1, None), 3]
