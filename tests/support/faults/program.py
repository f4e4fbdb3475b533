"""One process of a service, blocking or on asyncio. It has every handler, and makes calls too.

No call has a key, so only callboard keeps it from being made twice. Each making of a step gives a
token of its own, so an answer shows which makings it was built from. SIGTERM ends the calls and
closes the runtime, and SIGUSR1 only ends the calls.
"""

import asyncio
import logging
import multiprocessing
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

from callboard import AsyncRuntime, Runtime
from callboard.core.standby import election

from .ledger import Ledger
from .sabotage import SABOTAGE

CONFIG = {"limits": {"rate_per_minute": 100_000}}
TIMINGS = ("BEAT_SECONDS", "DEAD_SECONDS", "FROZEN_SECONDS", "SURE_SECONDS", "_GRACE_TO_TAKE_OVER")
CLIENTS = 2
STEP_SECONDS = 0.1  # at most

settings = ledger = None  # see `main`
chance, serials, signals = random.Random(), count(1), set()


def fresh():
    return f"{settings.name}.{next(serials)}"


@contextmanager
def call():
    made = SimpleNamespace(kind=chance.choice(["job", "job", "ask", "send"]), task=fresh())
    ledger.note("called", **vars(made))
    try:
        yield made
    except Exception as error:
        ledger.note("raised", error=repr(error), **vars(made))
    else:
        ledger.note("returned", **vars(made))


def pause():
    return chance.uniform(0, 2 * settings.pause)


def begin_step(name, task, asked):
    ledger.note("step", name=name, task=task, token=(token := fresh()), asked=asked)
    return token


def got(name, task, token):
    ledger.note("got", name=name, task=task, token=token)
    return token


def tally(session, message):
    session.state[message.body] = session.state.get(message.body, 0) + 1


class Blocking:
    def step(self, session, name, task):
        def make(task, asked=time.time()):  # noqa: B008
            token = begin_step(name, task, asked)
            time.sleep(chance.uniform(0, STEP_SECONDS))
            session.charge(tokens=1, key=f"{name} {task}")
            return token

        return got(name, task, session.once(name, make, task))

    def lead(self, session, message):
        draft = self.step(session, "draft", task := message.body)
        part = session.ask("worker", task, timeout=None).body
        session.send("tally", task)
        return f"{draft} {part} {self.step(session, 'final', task)}"

    def worker(self, session, message):
        return self.step(session, "part", message.body)

    def client(self, api):
        while not signals:
            with call() as made:
                if made.kind == "job":
                    job = api.start("lead", made.task)
                    ledger.note("started", task=made.task, id=job.id)
                    made.answer = job.result().body
                elif made.kind == "ask":
                    made.answer = api.ask("worker", made.task).body
                else:
                    made.answer = api.send("tally", made.task).id
            time.sleep(pause())

    def run(self):
        with Runtime(CONFIG, log=settings.url) as board:
            for alias, handler in (("lead", self.lead), ("worker", self.worker), ("tally", tally)):
                board.join(alias, on_message=handler, concurrency=16)
            api = board.join("api")
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(self.client, [api] * CLIENTS))
            while signal.SIGTERM not in signals:
                time.sleep(0.05)
            ledger.note("closing")


class OnALoop:
    async def step(self, session, name, task):
        async def make(task, asked=time.time()):  # noqa: B008
            token = begin_step(name, task, asked)
            await asyncio.sleep(chance.uniform(0, STEP_SECONDS))
            await session.charge(tokens=1, key=f"{name} {task}")
            return token

        return got(name, task, await session.once(name, make, task))

    async def lead(self, session, message):
        draft = await self.step(session, "draft", task := message.body)
        part = (await session.ask("worker", task, timeout=None)).body
        await session.send("tally", task)
        return f"{draft} {part} {await self.step(session, 'final', task)}"

    async def worker(self, session, message):
        return await self.step(session, "part", message.body)

    async def client(self, api):
        while not signals:
            with call() as made:
                if made.kind == "job":
                    job = await api.start("lead", made.task)
                    ledger.note("started", task=made.task, id=job.id)
                    made.answer = (await job.result()).body
                elif made.kind == "ask":
                    made.answer = (await api.ask("worker", made.task)).body
                else:
                    made.answer = (await api.send("tally", made.task)).id
            await asyncio.sleep(pause())

    async def run(self):
        async with AsyncRuntime(CONFIG, log=settings.url) as board:
            for alias, handler in (("lead", self.lead), ("worker", self.worker), ("tally", tally)):
                await board.join(alias, on_message=handler, concurrency=16)
            api = await board.join("api")
            await asyncio.gather(*(self.client(api) for _ in range(CLIENTS)))
            while signal.SIGTERM not in signals:
                await asyncio.sleep(0.05)
            ledger.note("closing")


def end_with_the_parent():
    multiprocessing.parent_process().join()
    os._exit(1)


def main(given):
    global settings, ledger
    settings, ledger = given, Ledger(given.folder / "ledger.jsonl", given.name)
    chance.seed(given.seed)
    os.dup2(os.open(given.folder / f"{given.name}.log", os.O_WRONLY | os.O_CREAT), 2)
    logging.basicConfig(level=logging.INFO, format="%(created).3f %(levelname)s %(message)s")
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: signals.add(number))
    for name in TIMINGS:
        setattr(election, name, getattr(election, name) / given.speed)
    if given.sabotage:
        SABOTAGE[given.sabotage]()
    asyncio.run(OnALoop().run()) if given.is_async else Blocking().run()
