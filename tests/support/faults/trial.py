"""One board with a server of its own, and the faults that it is put through."""

import multiprocessing
import os
import random
import signal
import time
from contextlib import closing
from itertools import count
from types import SimpleNamespace

from databases import Postgres, Proxy
from hosting import eventually

from callboard import Runtime, replay

from . import program
from .ledger import WITNESS, Ledger, witnessed

PROCESSES = 3
PATIENCE = 180
# Imports would take most of a run's CPU time, so each process is forked from one that has them.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    ["callboard.api.runtime", "callboard.core.standby.shared_log", "pytest", replay.__module__]
)


class Process:
    def __init__(self, folder, server, **settings):
        self.name, self.proxy = settings["name"], Proxy(server.port)
        url = f"{server.url(port=self.proxy.port)}?application_name={self.name}"
        given = SimpleNamespace(folder=folder, url=url, **settings)
        self.child = _forks.Process(target=program.main, args=[given])
        self.child.start()

    def signal(self, number):
        os.kill(self.child.pid, number)

    def kill(self):
        self.child.kill()
        self.child.join()
        self.child.close()
        self.proxy.close()


class Trial:
    """`speed` divides the elections' timings, and `pause` is a client's mean rest between calls.

    A seed fixes the faults and the calls, but not how they interleave.
    """

    def __init__(self, folder, seed, *, speed=1, pause=0.5, sabotage=None):
        self.folder, self.chance, self.speed = folder, random.Random(seed), speed
        self._settings = {"speed": speed, "pause": pause, "sabotage": sabotage}
        self.ledger, self.server = Ledger(folder / "ledger.jsonl"), Postgres()
        self.processes, self.faults, self._numbers = {}, [], count(1)

    def begin(self):
        Runtime(log=self.server.url()).close()
        self.server.sql(WITNESS)

    def strike(self, kind):
        self._until_well()
        time.sleep(self.chance.uniform(0, 1 / self.speed))
        self.faults.append(
            fault := SimpleNamespace(kind=kind, at=time.time(), hit=[], seconds=None)
        )
        FAULTS[kind](self, fault)

    def end_calls(self):
        self._until_well()
        for process in self.processes.values():
            process.signal(signal.SIGUSR1)
        self._until_calls_end(before=float("inf"))

    def close_processes(self):
        for process in self.processes.values():
            process.signal(signal.SIGTERM)
        for process in list(self.processes.values()):
            self._until_closed(process)

    def close(self):
        with closing(self.ledger), closing(self.server):
            for process in self.processes.values():
                process.kill()

    # The faults. Each gives `fault.seconds` the time until the board commits again.

    def kill(self, fault):
        self._kill(active := self._hit(fault, self._active()))
        self._until_replaced(fault, active)

    def kill_twice(self, fault):
        """The second dies while it takes over, or just after."""
        self._kill(first := self._hit(fault, self._active()))
        self._until(lambda: self._last_term().process != first.name, "a new term", pause=0.02)
        self._kill(second := self._hit(fault, self.processes[self._last_term().process]))
        self._until_replaced(fault, first, second)

    def freeze(self, fault):
        (active := self._hit(fault, self._active())).signal(signal.SIGSTOP)
        self._until_replaced(fault, active)
        time.sleep(self.chance.uniform(0, 1))
        active.signal(signal.SIGCONT)

    def freeze_briefly(self, fault):
        (active := self._hit(fault, self._active())).signal(signal.SIGSTOP)
        time.sleep(self.chance.uniform(0, 5 / self.speed))
        active.signal(signal.SIGCONT)

    def close_active(self, fault):
        (active := self._hit(fault, self._active())).signal(signal.SIGTERM)
        self._until_closed(active)
        (fault.at,) = (e.at for e in self.ledger.entries("closing") if e.process == active.name)
        self._until_replaced(fault, active)

    def kill_standby(self, fault):
        standby = self._standby()
        self._until_calling(standby)
        self._kill(self._hit(fault, standby))

    def cut(self, fault):
        """What was under way in one direction is lost, and the process may connect again."""
        process = self.chance.choice([self._active(), self._standby()])
        self._until_calling(process)
        self._hit(fault, process).proxy.stall(self.chance.choice(["requests", "replies"]))
        time.sleep(self.chance.uniform(0, 0.5))
        process.proxy.cut()

    def cut_off(self, fault):
        (active := self._hit(fault, self._active())).proxy.stall("replies")
        time.sleep(self.chance.uniform(0, 0.2))
        active.proxy.cut(refuse=True)
        self._until_replaced(fault, active)
        time.sleep(self.chance.uniform(0, 1))
        active.proxy.restore()

    def partition(self, fault):
        """Its connections stay open, and what it wrote arrives after it has been replaced."""
        (active := self._hit(fault, self._active())).proxy.stall()
        self._until_replaced(fault, active)
        time.sleep(self.chance.uniform(0, 1))
        active.proxy.restore()

    def restart_server(self, fault, mode="fast"):
        self.server.stop(mode)
        time.sleep(self.chance.uniform(0, 4 / self.speed))
        fault.at = time.time()
        self.server.start()
        self._until_replaced(fault)

    def crash_server(self, fault):
        self.restart_server(fault, "immediate")

    # Their parts

    def _hit(self, fault, process):
        fault.at = time.time()
        fault.hit.append(process.name)
        return process

    def _kill(self, process):
        self.processes.pop(process.name).kill()
        self.ledger.note("killed", name=process.name)

    def _last_term(self):
        last = "place = (SELECT max(place) FROM witness WHERE event = 'term')"
        return witnessed(self.server, last)[0]

    def _active(self):
        return self.processes[self._last_term().process]

    def _standby(self):
        active = self._active()
        return self.chance.choice([each for each in self.processes.values() if each is not active])

    def _until(self, condition, what, pause=0.2):
        def checked():
            ended = [name for name, each in self.processes.items() if not each.child.is_alive()]
            assert not ended, f"{ended} ended unasked"
            return condition()

        return eventually(checked, what, patience=PATIENCE, pause=pause)

    def _until_calling(self, process):
        def is_calling():
            return any(call.process == process.name for call in self.ledger.open_calls())

        self._until(is_calling, "a call", pause=0.01)

    def _until_replaced(self, fault, *old):
        where = "event = 'commit' AND at > %s AND process <> ALL(%s)"
        names = [process.name for process in old]
        commits = self._until(
            lambda: witnessed(self.server, where, fault.at, names), "a commit", 0.5 / self.speed
        )
        fault.seconds = commits[0].at - fault.at

    def _until_closed(self, process):
        process.child.join(PATIENCE)
        assert process.child.exitcode == 0, f"{process.name} failed as it closed"
        self.processes.pop(process.name).kill()

    def _until_calls_end(self, before):
        def have_ended():
            calls = self.ledger.open_calls()
            return not any(call.at < before and call.process in self.processes for call in calls)

        self._until(have_ended, "the calls that were under way")

    def _until_well(self):
        """Every process is up, and has had an answer since the last fault."""
        since = time.time()
        while len(self.processes) < PROCESSES:
            name = f"p{(n := next(self._numbers))}"
            own = {"name": name, "seed": self.chance.random(), "is_async": n % 2 == 0}
            self.processes[name] = Process(self.folder, self.server, **self._settings, **own)

        def all_have_answers():
            calls = self.ledger.entries("returned")
            answered = {call.process for call in calls if call.at > since and call.kind != "send"}
            return answered >= self.processes.keys()

        self._until(all_have_answers, "an answer in every process")
        self._until_calls_end(before=since)


FAULTS = {
    "kill": Trial.kill,
    "kill twice": Trial.kill_twice,
    "freeze": Trial.freeze,
    "freeze briefly": Trial.freeze_briefly,
    "close": Trial.close_active,
    "kill a standby": Trial.kill_standby,
    "cut": Trial.cut,
    "cut off": Trial.cut_off,
    "partition": Trial.partition,
    "restart the server": Trial.restart_server,
    "crash the server": Trial.crash_server,
}
