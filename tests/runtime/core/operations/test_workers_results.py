"""A step without args gets its item's result, whichever worker takes that item in a later run."""

import asyncio
import io
import random
from collections import deque
from functools import partial
from itertools import count

import pytest
from second_runs import again_once, async_answer

from callboard import JobFailed, RetryLater


def draining(make_queues, file):
    """A handler with a worker for each queue, whose steps have no args."""

    async def handle(session, message):
        async def consume(works, owner):
            while not works.empty():
                item = works.get_nowait()
                filed.append((item, owner, await session.once("file", partial(file, item, owner))))

        filed = []
        await asyncio.gather(*(consume(*each) for each in make_queues()))
        again_once(message)
        return str(all(result == [text(item), text(owner)] for item, owner, result in filed))

    return handle


def text(value):
    return value.getvalue() if isinstance(value, io.StringIO) else value


def queue_of(items):
    works = asyncio.Queue()
    for item in items:
        works.put_nowait(item)
    return works


async def file_as_text(item, owner):
    await asyncio.sleep(0)
    return [text(item), text(owner)]


@pytest.mark.parametrize("workers", [1, 3])
def test_items_that_look_the_same_stop_several_workers_and_not_one(workers):
    handle = draining(lambda: [(queue_of(map(io.StringIO, "abc")), "")] * workers, file_as_text)
    if workers == 1:
        assert async_answer(handle) == "True"
    else:
        with pytest.raises(JobFailed, match="its workers' items look the same"):
            async_answer(handle)


def test_workers_whose_own_objects_look_the_same_keep_their_own_results():
    failures = ["ann"]

    async def file(item, owner):
        if text(owner) in failures:
            await has_others.wait()
            raise RetryLater(failures.clear() or 0.05)
        if (item, text(owner)) == ("b", "cy"):
            asyncio.get_running_loop().call_soon(has_others.set)
        return await file_as_text(item, owner)

    def queues():
        return [(queue_of("ab"), io.StringIO(name)) for name in ("ann", "bob", "cy")]

    has_others = asyncio.Event()
    assert async_answer(draining(queues, file)) == "True"


@pytest.mark.parametrize("items", ["aabab", "aaaa", "abcde"])
@pytest.mark.parametrize("counts", [(2, 2), (3, 1), (1, 3)])
def test_any_worker_gets_the_result_of_its_item(counts, items):
    tickets = count(1)

    async def handle(session, message):
        async def file(item):
            await asyncio.sleep(0)
            return f"{item}{next(tickets)}"

        async def step(item):
            filed.append((item, await session.once("file", lambda: file(item))))

        async def consume():
            while item := await works.get(): await step(item)  # fmt: skip  # noqa: E701

        works, filed, workers = asyncio.Queue(), [], counts[message.redelivered]
        for item in [*items, *[None] * workers]:
            works.put_nowait(item)
        await asyncio.gather(*(consume() for _ in range(workers)))
        again_once(message)
        return str(len({result for item, result in filed if result[0] == item}))

    assert (async_answer(handle), next(tickets)) == (str(len(items)), len(items) + 1)


class Source:
    """The same items, for each way to drain them."""

    def __init__(self, items):
        self.queue, self.list, self.deque = queue_of(items), list(items), deque(items)
        self.iterator = iter(items)

    def take(self):
        return None if self.queue.empty() else self.queue.get_nowait()

    async def by_get(self, step):
        while not self.queue.empty():
            item = self.queue.get_nowait()
            await step(item)

    async def by_pop(self, step):
        while self.list:
            item = self.list.pop(0)
            await step(item)

    async def by_popleft(self, step):
        while self.deque:
            item = self.deque.popleft()
            await step(item)

    async def by_for(self, step):
        for item in self.iterator:
            await step(item)

    async def by_next(self, step):
        while item := next(self.iterator, None):
            await step(item)

    async def by_helper(self, step):
        while item := self.take():
            await step(item)


ITEMS = {
    "text": lambda word: word,
    "chunks of one document": lambda word: {"id": "doc7", "text": word},
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("form", ITEMS)
@pytest.mark.parametrize("way", [name for name in vars(Source) if name.startswith("by_")])
def test_workers_in_any_order_pay_once_for_each_item(way, form, seed):
    chance, tickets = random.Random(seed), count(1)

    async def file(item):
        for _ in range(chance.randrange(40)):
            await asyncio.sleep(0)
        return [item, next(tickets)]

    async def handle(session, message):
        async def step(item):
            filed.append((item, await session.once("file", lambda: file(item))))

        source, filed = Source([*map(ITEMS[form], "abacdb")]), []
        await asyncio.gather(*(getattr(source, way)(step) for _ in range(3)))
        again_once(message)
        return str(sorted(ticket for item, (own, ticket) in filed if own == item))

    assert async_answer(handle) == "[1, 2, 3, 4, 5, 6]"


def test_workers_with_their_own_objects_stop_where_one_may_have_had_anothers_item():
    async def handle(session, message):
        owners = ["ann"] if message.redelivered else ["ann", "bob"]
        works = queue_of("aa")
        return await draining(lambda: [(works, [n]) for n in owners], file_as_text)(
            session, message
        )

    with pytest.raises(JobFailed, match=r"same item with other objects.*Retry with redo='file'"):
        async_answer(handle)


async def chat(history, chance, _means):
    for _ in range(chance.randrange(40)):
        await asyncio.sleep(0)
    return f"{history[0]}{chance.random()}"


def agents(names, make_agent):
    """A handler that says whether each agent's second run had the answers of its first."""
    runs = []

    async def handle(session, message):
        agent, histories = make_agent(session), [[name] for name in names]
        await asyncio.gather(*map(agent, histories))
        runs.append(histories)
        again_once(message)
        return str(sorted(runs[0]) == sorted(runs[1]))

    return handle


@pytest.mark.parametrize("names", ["aaa", "abc"])
def test_agents_that_borrow_a_client_and_poll_an_inbox_are_no_workers(names):
    chance = random.Random(1)

    def make_agent(session):
        pool, inbox = queue_of([object(), object()]), asyncio.Queue()

        async def agent(history):
            for _ in range(3):
                if not inbox.empty():
                    history.append(inbox.get_nowait())
                client = await pool.get()
                history.append(await session.once("model", partial(chat, history, chance, client)))
                pool.put_nowait(client)

        return agent

    assert async_answer(agents(names, make_agent)) == "True"


def test_an_agent_gets_no_other_agents_answer_for_having_its_key():
    chance = random.Random(1)

    def make_agent(session):
        keys = deque(["k1", "k2", "k3"])

        async def agent(history):
            for _ in range(3):
                key = keys.popleft()
                keys.append(key)
                history.append(await session.once("model", partial(chat, history, chance, key)))

        return agent

    with pytest.raises(JobFailed, match="changed"):
        async_answer(agents("abc", make_agent))


@pytest.mark.parametrize("seed", range(2))
def test_like_agents_that_borrow_headers_get_their_answers_again_or_stop(seed):
    chance, paid = random.Random(seed), []

    async def model(history, headers):
        paid.append(answer := await chat(history, chance, headers))
        return answer

    def make_agent(session):
        pool = deque(["k1", "k2", "k3"])

        async def agent(history):
            for _ in range(3):
                key = pool.popleft()
                pool.append(key)
                headers = {"key": key}
                history.append(await session.once("model", partial(model, history, headers)))

        return agent

    try:
        outcome = async_answer(agents("aaa", make_agent))
    except JobFailed as failed:
        outcome = failed.reason
    assert outcome in ("True", "changed")
    assert len(paid) == 9
