"""A finished step's result goes to no other step, and the step does not run again unasked."""

import asyncio
import contextvars
import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pytest
from hosting import PATIENCE, eventually, on_a_loop
from logfiles import back_up

from callboard import AsyncRuntime, BadArgument, JobFailed, RetryLater, Runtime
from callboard.core.operations import once, step_marks

calls = []


@pytest.fixture(autouse=True)
def no_calls_yet():
    calls.clear()


def model(prompt):
    calls.append(prompt)
    return f"<{prompt}>"


async def slow_model(prompt, turns=3):
    await after(turns)
    return model(prompt)


async def after(turns):
    for _ in range(turns):
        await asyncio.sleep(0)


async def run_twice(work):
    """What `work` gives in its second run. Each run must give the same."""
    results = []

    async def handler(session, message):
        results.append(await work(session, message))
        if not message.redelivered:
            raise RetryLater(0)
        return "done"

    async with AsyncRuntime() as board:
        await board.join("lead", on_message=handler)
        await (await board.operator.start("lead", "go")).result(PATIENCE)
    assert results[0] == results[1]
    assert len(calls) == len(set(calls))
    return results[1]


@on_a_loop
async def test_branches_that_share_a_name_get_their_own_results():
    async def write(session, name):
        outline = await session.once("model", lambda: slow_model(f"outline {name}"))
        return await session.once("model", lambda: slow_model(f"draft of {outline}"))

    work = lambda session, _: asyncio.gather(write(session, "a"), write(session, "b"))  # noqa: E731
    assert await run_twice(work) == ["<draft of <outline a>>", "<draft of <outline b>>"]


@on_a_loop
async def test_the_step_before_tells_branches_apart_that_close_over_nothing_readable():
    async def write(session, prompts):
        return [await session.once("model", lambda: slow_model(next(prompts))) for _ in range(3)]

    async def work(session, message):
        return await asyncio.gather(write(session, iter("abc")), write(session, iter("xyz")))

    assert await run_twice(work) == [["<a>", "<b>", "<c>"], ["<x>", "<y>", "<z>"]]


@pytest.mark.parametrize("wrap", [str, lambda name: {"name": name}])
@on_a_loop
async def test_branches_that_arrive_in_another_order_get_their_own_results(wrap):
    async def write(session, item, turns):
        await after(turns)
        return await session.once("model", lambda: slow_model(str(item)))

    async def work(session, message):
        turns = (20, 10, 0) if message.redelivered else (0, 10, 20)
        return await asyncio.gather(*map(partial(write, session), map(wrap, "abc"), turns))

    assert await run_twice(work) == [f"<{wrap(name)}>" for name in "abc"]


@on_a_loop
async def test_a_branch_that_had_not_begun_does_not_take_the_result_of_one_that_had_finished(
    optional_log,
):
    async def write(session, name, turns):
        await after(turns)
        return await session.once("model", lambda: model(name))

    async def lead(session, message):
        if not message.redelivered:
            await asyncio.gather(write(session, "b", 0))
            raise RetryLater(0)
        return "".join(await asyncio.gather(write(session, "a", 0), write(session, "b", 50)))

    async with AsyncRuntime(log=optional_log()) as board:
        await board.join("lead", on_message=lead)
        answer = await (await board.operator.start("lead", "go")).result(PATIENCE)
    assert (answer.body, calls) == ("<a><b>", ["b", "a"])


@on_a_loop
async def test_workers_that_share_a_queue_get_the_results_of_their_items():
    async def work(session, message):
        items, done = iter(range(7)), {}

        async def worker(turns):
            for item in items:
                done[item] = await session.once("model", partial(slow_model, item))
                await after(turns)

        await asyncio.gather(worker(0 if message.redelivered else 30), worker(5))
        return done

    assert await run_twice(work) == {n: f"<{n}>" for n in range(7)}


@on_a_loop
async def test_results_that_are_taken_as_they_complete_keep_their_own_next_step():
    async def work(session, message):
        async def fetch(name, turns):
            await after(turns)
            return name

        turns, drafts = (9, 0) if message.redelivered else (0, 9), {}
        for fetched in asyncio.as_completed([*map(fetch, "ab", turns)]):
            name = await fetched
            drafts[name] = await session.once("model", partial(model, name))
        return drafts

    assert await run_twice(work) == {"a": "<a>", "b": "<b>"}


@pytest.mark.parametrize("in_branches", [False, True])
@on_a_loop
async def test_a_step_that_closes_over_the_time_still_gets_its_result(monkeypatch, in_branches):
    monkeypatch.setattr(once, "_PATIENCE_SECONDS", 0.01)
    times = itertools.count()

    async def write(session):
        now = next(times)
        return await session.once("model", lambda: model(f"at {now}"))

    async def work(session, message):
        if in_branches:
            return await asyncio.gather(write(session), write(session))
        return [await write(session), await write(session)]

    assert await run_twice(work) == ["<at 0>", "<at 1>"]


@on_a_loop
async def test_a_branch_that_outlives_its_handler_is_waited_for_and_charged_to_its_job(
    optional_log,
):
    may_end = asyncio.Event()

    async def slow(session):
        await may_end.wait()
        await session.charge(cost=1)
        return model("slow")

    async def quick(message):
        await after(3)
        if not message.redelivered:
            asyncio.get_running_loop().call_later(0.2, may_end.set)
            raise RetryLater(0)

    async def lead(session, message):
        return (
            await asyncio.gather(session.once("model", partial(slow, session)), quick(message))
        )[0]

    async with AsyncRuntime(log=optional_log()) as board:
        await board.join("lead", on_message=lead)
        job = await board.operator.start("lead", "go")
        assert ((await job.result(PATIENCE)).body, calls) == ("<slow>", ["slow"])
        assert (await job.status()).usage.cost == 1


def test_threads_that_share_a_name_get_their_own_results(optional_log):
    def lead(session, message):
        def write(name):
            return session.once("model", lambda: model(name))

        names = "cba" if message.redelivered else "abc"
        with ThreadPoolExecutor(3) as pool:
            work = {n: pool.submit(contextvars.copy_context().run, write, n) for n in names}
        if not message.redelivered:
            raise RetryLater(0)
        return "".join(work[name].result() for name in "abc")

    with Runtime(log=optional_log()) as board:
        board.join("lead", on_message=lead)
        answer = board.operator.start("lead", "go").result(PATIENCE)
    assert (answer.body, sorted(calls)) == ("<a><b><c>", ["a", "b", "c"])


def deployed(make_board, old, new):
    """Run `old` until it fails after its steps, and retry its job on `new`."""
    board = make_board()
    board.join("lead", on_message=old)
    id = board.operator.start("lead", "go").id
    board.settle(PATIENCE)
    board = make_board()
    board.join("lead", on_message=new)
    board.retry_job(id)
    board.settle(PATIENCE)
    return board.job(id)


def drafts(session, message):
    session.once("model", lambda: model("draft"))
    raise ConnectionError


def checks_first(session, message):
    risk = session.once("model", lambda: model("risk"))
    return risk + session.once("model", lambda: model("draft"))


def llm(session, prompt):
    return session.once("model", lambda: model(str(prompt)))


def drafts_by_helper(session, message):
    for prompt in (["draft"],):
        llm(session, prompt)
    raise ConnectionError


def checks_first_by_helper(session, message):
    return llm(session, ["risk"]) + llm(session, ["draft"])


def checks_first_in_its_loop(session, message):
    for prompt in (["risk"], ["draft"]):
        llm(session, prompt)


def is_edited(session, message):
    return session.once("model", lambda: model("a better draft"))


def gains_args(session, message):
    return session.once("model", model, "draft")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (drafts, checks_first),
        (drafts, is_edited),
        (drafts, gains_args),
        (drafts_by_helper, checks_first_by_helper),
        (drafts_by_helper, checks_first_in_its_loop),
    ],
)
def test_a_result_that_may_be_another_steps_fails_the_message_as_changed(make_board, old, new):
    status = deployed(make_board, old, new).status()
    assert (status.reason, len(calls)) == ("changed", 1)
    assert "keep='model'" in status.detail


def test_a_handler_cannot_swallow_changed(make_board):
    def swallows(session, message):
        try:
            return is_edited(session, message)
        except Exception:
            return "sorry"

    assert deployed(make_board, drafts, swallows).status().reason == "changed"


@pytest.mark.parametrize(
    ("new", "choice", "answer", "made"),
    [
        (is_edited, "keep", "<draft>", []),
        (gains_args, "keep", "<draft>", []),
        (is_edited, "redo", "<a better draft>", ["a better draft"]),
        (checks_first, "redo", "<risk><draft>", ["risk", "draft"]),
    ],
)
def test_the_operator_chooses_to_keep_or_redo_a_changed_step(make_board, new, choice, answer, made):
    job = deployed(make_board, drafts, new)
    job.retry(**{choice: "model"})
    assert (job.result(PATIENCE).body, calls[1:]) == (answer, made)


def test_redo_of_a_changed_step_leaves_an_earlier_one_of_its_name(make_board):
    def old(session, message):
        session.once("pay", lambda: model("first"))
        session.once("pay", lambda: model("second"))
        raise ConnectionError

    def new(session, message):
        return session.once("pay", lambda: model("first")) + session.once(
            "pay", lambda: model("2nd")
        )

    job = deployed(make_board, old, new)
    job.retry(redo="pay")
    assert (job.result(PATIENCE).body, calls) == ("<first><2nd>", ["first", "second", "2nd"])


def is_mended(session, message):
    return session.once("model", lambda: model("draft"))


def has_other_work_first(session, message):
    session.once("log", lambda: None)
    greeting = "".strip()
    return greeting + session.once("model", lambda: model("draft"))


def has_a_step_with_args_first(session, message):
    session.once("model", str, "risk")
    return session.once("model", lambda: model("draft"))


@pytest.mark.parametrize("new", [is_mended, has_other_work_first, has_a_step_with_args_first])
def test_an_edit_elsewhere_in_the_handler_keeps_the_step(make_board, new):
    assert (deployed(make_board, drafts, new).result().body, calls) == ("<draft>", ["draft"])


def test_a_step_with_args_is_known_by_them_whatever_its_code(make_board):
    def old(session, message):
        session.once("model", lambda prompt: model(prompt["text"]), {"text": "draft", "n": 1})
        raise ConnectionError

    def new(session, message):
        prompts = {"text": "risk"}, {"n": 1, "text": "draft"}, {"n": 1, "text": "draft"}
        return "".join(session.once("model", lambda p: model(p["text"] + "!"), p) for p in prompts)

    assert deployed(make_board, old, new).result().body == "<risk!><draft><draft!>"


def test_another_version_of_python_is_no_change_of_code(make_board, monkeypatch):
    def then_upgrades(session, message):
        try:
            drafts(session, message)
        finally:
            monkeypatch.setattr(step_marks, "_PYTHON", "c9.9")

    assert deployed(make_board, then_upgrades, is_edited).result().body == "<draft>"


def test_unchanged_code_that_takes_another_way_gets_no_other_steps_result(make_board):
    def lead(session, message):
        try:
            draft = session.once("model", lambda: model("draft") if message.redelivered else 1 / 0)
        except ZeroDivisionError:
            session.once("model", lambda: model("spare draft"))
            raise
        return draft + session.once("model", lambda: model("review"))

    assert deployed(make_board, lead, lead).result().body == "<draft><review>"


def test_args_that_are_not_json_are_refused_before_the_step_runs(board):
    board.join("lead", on_message=lambda session, _: session.once("model", model, object()))
    with pytest.raises(JobFailed, match=BadArgument.__name__):
        board.operator.start("lead", "go").result(PATIENCE)
    assert calls == []


def test_a_uid_is_never_given_again_by_another_board_or_after_a_restore(tmp_path, clock):
    def send(log):
        with Runtime(log=log, clock=clock) as board:
            board.join("api").send("operator", str(board.usage().sends))
            return [(message.id, message.uid) for message in board.operator.inbox()]

    (first,), (other,) = send(tmp_path / "a.db"), send(tmp_path / "other.db")
    back_up(tmp_path / "a.db", tmp_path / "copy.db")
    (again, second), (_, restored) = send(tmp_path / "a.db"), send(tmp_path / "copy.db")
    assert (again, first[0], second[0]) == (first, other[0], restored[0])
    assert len({first[1], other[1], second[1], restored[1]}) == 4


class Chat:
    def __init__(self, text):
        self._messages = [{"content": text}]


@pytest.mark.parametrize("finished", ["ab", "a"])
@on_a_loop
async def test_branches_are_told_apart_by_their_own_objects_and_not_by_a_shared_one(
    finished, optional_log
):
    shared = []

    async def ask(chat):
        shared.append(chat)
        return model(chat._messages[0]["content"])

    async def write(session, chat, turns):
        await after(turns)
        return await session.once("model", lambda: ask(chat))

    async def lead(session, message):
        names, turns = ("ab", (20, 0)) if message.redelivered else (finished, (0, 20))
        drafts = await asyncio.gather(*map(partial(write, session), map(Chat, names), turns))
        if not message.redelivered:
            raise RetryLater(0)
        return "".join(drafts)

    async with AsyncRuntime(log=optional_log()) as board:
        await board.join("lead", on_message=lead)
        answer = await (await board.operator.start("lead", "go")).result(PATIENCE)
    assert (answer.body, calls) == ("<a><b>", ["a", "b"])


@dataclass
class Order:
    kind: str
    number: int


ROWS = [
    str,
    ord,
    lambda name: (name, 30),
    lambda name: ("refund", ord(name)),
    lambda name: {"id": name},
    lambda name: {"kind": "refund", "number": ord(name)},
    lambda name: Order("refund", ord(name)),
]


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("loop", ["for", "while"])
def test_a_loop_whose_items_have_changed_gives_no_item_the_result_of_another(board, row, loop):
    unpaid, outage = list(map(row, "abc")), [True]

    def pay(order):
        if outage and order == row("b"):
            raise ConnectionError
        unpaid.remove(order)
        return model(order)

    def lead(session, message):
        return "".join(session.once("pay", lambda: pay(order)) for order in list(unpaid))  # noqa: B023

    def drains(session, message):
        queue, receipts = list(unpaid), ""
        while queue:
            order = queue.pop(0)
            receipts += session.once("pay", lambda: pay(order))  # noqa: B023
        return receipts

    board.join("lead", on_message=lead if loop == "for" else drains)
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    outage.clear()
    job.retry()
    with pytest.raises(JobFailed, match="its loop now has other items"):
        job.result(PATIENCE)
    job.retry(redo="pay")
    assert job.result(PATIENCE).body == f"<{row('b')}><{row('c')}>"
    assert calls == list(map(row, "abc"))


@on_a_loop
async def test_a_loop_over_rows_that_have_moved_and_been_updated_gets_their_results():
    async def work(session, message):
        names, results = "ba" if message.redelivered else "ab", {}
        for row in [{"id": name, "paid": message.redelivered} for name in names]:
            results[row["id"]] = await session.once("pay", lambda: model(row["id"]))  # noqa: B023
        return results

    assert await run_twice(work) == {"a": "<a>", "b": "<b>"}


def test_keep_leaves_a_result_with_its_own_step_when_one_is_put_ahead(make_board):
    job = deployed(make_board, drafts, checks_first)
    job.retry(keep="model")
    assert (job.result(PATIENCE).body, calls) == ("<risk><draft>", ["draft", "risk"])


def test_a_step_is_the_same_when_the_interpreter_has_optimized_its_caller(board, clock):
    def lead(session, message):
        def draft(name):
            return session.once("model", lambda: model([name, len(runs)][0]))

        text = "".join(map(draft, "a"))
        runs.append(text)
        if len(runs) < 30:
            raise RetryLater(0)
        return text

    runs = []
    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "go")
    eventually(lambda: clock.advance(1) or len(runs) == 30)
    assert (job.result(PATIENCE).body, calls) == ("<a>", ["a"])


@pytest.mark.parametrize("has_function", [True, False])
@on_a_loop
async def test_branches_whose_items_have_changed_get_no_other_items_result(
    monkeypatch, has_function, optional_log
):
    monkeypatch.setattr(once, "_PATIENCE_SECONDS", 0.01)

    async def pay(session, message, order):
        return await session.once("pay", lambda: model(order))

    async def lead(session, message):
        receipts = await asyncio.gather(
            *(
                pay(session, message, order)
                if has_function
                else session.once("pay", partial(model, order))
                for order in ("b" if message.redelivered else "ac")
            )
        )
        if not message.redelivered:
            raise RetryLater(0)
        return "".join(receipts)

    async with AsyncRuntime(log=optional_log()) as board:
        await board.join("lead", on_message=lead)
        job = await board.operator.start("lead", "go")
        with pytest.raises(JobFailed, match="its loop now has other items"):
            await job.result(PATIENCE)
        await job.retry(redo="pay")
        assert ((await job.result(PATIENCE)).body, sorted(calls)) == ("<b>", ["a", "b", "c"])


@on_a_loop
async def test_a_while_loop_whose_passes_differ_only_in_the_time_gets_its_results():
    minutes = itertools.count(10)

    async def work(session, message):
        history = []
        while len(history) < 3:
            prompt = f"It is 2030-01-01T09:{next(minutes)}:00. Turn {len(history)}."
            history.append(await session.once("model", lambda: model(prompt)))  # noqa: B023
        return history

    assert len(await run_twice(work)) == len(calls) == 3


@on_a_loop
async def test_an_async_for_that_comes_to_another_item_does_not_take_the_old_result(optional_log):
    async def orders(message):
        yield "b" if message.redelivered else "a"

    async def lead(session, message):
        async for order in orders(message):
            await session.once("pay", lambda: model(order))  # noqa: B023
        raise RetryLater(0)

    async with AsyncRuntime(log=optional_log()) as board:
        await board.join("lead", on_message=lead)
        with pytest.raises(JobFailed, match="its loop now has other items"):
            await (await board.operator.start("lead", "go")).result(PATIENCE)
