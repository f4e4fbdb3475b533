"""`settle` and `close` while handlers wait for a person."""

import asyncio
import threading

import pytest
from hosting import PATIENCE

from callboard import AsyncRuntime, BadArgument, RetryLater, Runtime
from callboard.testing import run_scenario


def asks(to, timeout=None):
    return lambda session, message: session.ask(to, "may I?", timeout=timeout).body


def starts(to):
    return lambda session, message: session.start(to, "do it").result().body


def answer(person):
    (question,) = person.inbox(wait=PATIENCE)
    person.send(question.sender, "yes", reply_to=question)


@pytest.mark.parametrize("through", [asks, starts])
@pytest.mark.parametrize("alias", ["operator", "ann"])
def test_settle_can_return_while_a_chain_waits_for_a_person(board, through, alias):
    person = board.operator if alias == "operator" else board.join(alias)
    board.join("boss", on_message=through("worker"))
    board.join("worker", on_message=asks(alias))
    job = board.operator.start("boss", "go")
    board.settle(PATIENCE, allow_waiting=True)
    assert job.status().waiting_on == (alias,)
    with pytest.raises(TimeoutError, match="boss, worker"):
        board.settle(0)
    answer(person)
    board.settle(PATIENCE, allow_waiting=True)
    assert job.result(0).body == "yes"


def test_settle_waits_for_a_handler_that_works(board):
    release = threading.Event()
    board.join("boss", on_message=lambda session, _: session.ask_all(["ann", "worker"], "ok?"))
    board.join("worker", on_message=lambda *_: release.wait() and "ok")
    ann = board.join("ann")
    board.operator.send("boss", "go")
    assert ann.inbox(wait=PATIENCE)
    with pytest.raises(TimeoutError):
        board.settle(0, allow_waiting=True)
    release.set()
    board.settle(PATIENCE, allow_waiting=True)


def test_settle_waits_for_what_follows_an_ask_that_timed_out(board, clock):
    board.join("worker", on_message=asks("operator", timeout=60))
    board.operator.send("worker", "go")
    board.settle(PATIENCE, allow_waiting=True)
    clock.advance(60)
    board.settle(allow_waiting=True)
    assert "worker" in [letter.alias for letter in board.dead_letters()]


@pytest.mark.parametrize("through", [asks, starts])
def test_a_handler_that_retries_later_is_no_person(through):
    tries = []

    def worker(session, message):
        tries.append(message.id)
        if len(tries) == 1:
            raise RetryLater(50)
        return session.ask("operator", "may I?").body

    steps = [
        {"send": {"from": "operator", "to": "boss", "body": "go"}},
        {"settle": {"allow_waiting": True}},
        {"expect": {"inbox": {"operator": ["may I?"]}}},
    ]
    scenario = {"sessions": {"boss": {}, "worker": {}}, "steps": steps}
    assert run_scenario(scenario, handlers={"boss": through("worker"), "worker": worker}).ok


def test_settle_waits_for_a_model_call_beside_an_ask(optional_log):
    async def main():
        release = asyncio.Event()

        async def worker(session, message):
            await asyncio.gather(session.once("model", release.wait), session.ask("operator", "?"))

        async with AsyncRuntime(log=optional_log()) as board:
            await board.join("worker", on_message=worker)
            await board.operator.send("worker", "go")
            assert await board.operator.inbox(wait=PATIENCE)
            with pytest.raises(TimeoutError):
                await board.settle(0, allow_waiting=True)
            release.set()
            await board.settle(PATIENCE, allow_waiting=True)

    asyncio.run(main())


def test_allow_waiting_is_a_flag(board):
    with pytest.raises(BadArgument, match="allow_waiting"):
        board.settle(allow_waiting="no")


def test_close_does_not_wait_for_the_operator_and_keeps_the_mail(new_log):
    board = Runtime(log=(log := new_log()))
    board.join("worker", on_message=asks("operator"))
    job = board.operator.start("worker", "go")
    board.close(1e6)
    with Runtime(log=log) as board:
        board.join("worker", on_message=asks("operator"))
        answer(board.operator)
        assert board.job(job.id).result(PATIENCE).body == "yes"


def test_close_waits_for_a_task_that_answers_for_the_operator(optional_log):
    answers = []

    async def worker(session, message):
        answers.append((await session.ask("operator", "may I?", timeout=None)).body)

    async def attend(operator):
        (question,) = await operator.inbox(wait=PATIENCE)
        await operator.send("worker", "yes", reply_to=question)

    async def main():
        async with AsyncRuntime(log=optional_log()) as board:
            attending = asyncio.create_task(attend(board.operator))
            await board.join("worker", on_message=worker)
            await board.operator.send("worker", "go")
        await attending

    asyncio.run(main())
    assert answers == ["yes"]


@pytest.mark.parametrize(("alias", "timeout"), [("ann", 1e6), ("operator", None)])
def test_close_waits_for_a_session_that_is_online_or_with_no_limit(board, alias, timeout):
    person = board.operator if alias == "operator" else board.join(alias)
    answers = []
    board.join("worker", on_message=lambda *args: answers.append(asks(alias)(*args)))
    board.operator.send("worker", "go")
    board.settle(PATIENCE, allow_waiting=True)
    closing = threading.Thread(target=board.close, args=[timeout])
    closing.start()
    answer(person)
    closing.join()
    assert answers == ["yes"]


def test_close_waits_for_an_ask_that_times_out_first(board):
    ended = []

    def worker(session, message):
        with pytest.raises(TimeoutError):
            session.ask("operator", "may I?", timeout=0.1)
        ended.append(message.body)

    board.join("worker", on_message=worker)
    board.operator.send("worker", "go")
    board.close(1e6)
    assert ended == ["go"]
