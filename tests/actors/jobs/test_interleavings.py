"""Orders of events that only the simulation's driver can arrange for certain."""

import random

import pytest
from simulation.process import MemoryLog, Process

from callboard import RetryLater
from callboard.actors.config import Config


class Host:
    def __init__(self):
        self._log, self.process = MemoryLog(random.Random(0)), None
        self.restart()

    def restart(self):
        if self.process:
            self.process.kill()
        self._log.recover()
        self.process = Process(random.Random(0), self._log, 0)
        self.process.begin_run(Config())
        self.board = self.process.board

    def do(self, operation):
        task = self.process.start(operation)
        while self.process.run_one():
            pass
        return task.value

    def run_to_rest(self):
        while self.process.step():
            pass


@pytest.fixture
def host():
    yield (host := Host())
    host.process.kill()


def test_a_branch_does_not_take_a_result_that_its_owner_is_waiting_to_claim(host):
    runs, results = [], []

    def step(session, name, delay):
        yield from session.engine.sleep(delay)
        return (yield from session.once("model", lambda: runs and name))

    def lead(session, message):
        runs.append(message.id)  # so what the steps close over differs between runs
        is_first = len(runs) == 1
        steps = [step(session, "a", 0.1)] + [step(session, "b", 0)] * (not is_first)
        results[:] = yield from session.live.driver.gather(steps)
        if is_first:
            raise RetryLater(0)

    host.do(host.board.join("lead", on_message=lead))
    host.do(host.board.operator.send("lead", "work"))
    host.run_to_rest()
    assert results == ["a", "b"]


def test_a_branch_that_waited_past_its_handlers_end_begins_no_step(host):
    runs, calls = [], []

    def step(session, name, delay):
        yield from session.engine.sleep(delay)
        return (yield from session.once("model", lambda: runs and calls.append(name)))

    def give_back(session):
        yield from session.engine.sleep(1)
        raise RetryLater(10)

    def lead(session, message):
        runs.append(message.id)
        if len(runs) < 3:
            steps = [step(session, "a", 0.1)] + [step(session, "b", 0)] * (len(runs) - 1)
            yield from session.live.driver.gather([*steps, give_back(session)])

    host.do(host.board.join("lead", on_message=lead))
    host.do(host.board.operator.send("lead", "work"))
    host.run_to_rest()
    assert calls == ["a"]


def test_a_waiting_suspect_starts_when_those_ahead_of_it_are_cancelled(host):
    def slow(session, message):
        yield from session.engine.sleep(10)
        return "done"

    def join(*aliases):
        for alias in aliases:
            host.do(host.board.join(alias, on_message=slow))

    join(*"abcd")
    *ahead, last = (host.do(host.board.operator.start(alias, "work")).id for alias in "abcd")
    host.restart()
    join(*"abcd")
    host.restart()  # all four may now be poison, and each is to run alone

    join("busy")
    host.do(host.board.operator.start("busy", "work"))
    join(*"abcd")
    for alias, job in zip("abc", ahead, strict=True):
        host.do(host.board.operator.start(alias, "other work"))
        host.do(host.board.cancel(job))
    host.run_to_rest()
    assert host.process.engine.view.job(last).state == "done"
