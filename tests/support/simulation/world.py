"""One seed: a team, what its operator does and when, and the crashes in between."""

import random
from collections import Counter, deque
from contextlib import suppress
from math import inf

from callboard.actors import events as ev
from callboard.core.config.board import load_config

from .checks import check_all
from .customers import Customers
from .process import Crash, MemoryLog, Process
from .stored_log import StoredLog, connected
from .team import EXPECTED, READER, Team
from .upkeep_checks import check_upkeep

_MOST_STEPS = 50_000
_ACTS = {
    "start": 10,
    "send": 2,
    "cancel": 3,
    "pause": 2,
    "resume": 3,
    "withdraw": 1,
    "release": 1,
    "retry": 2,
    "retry job": 4,
    "configure": 1,
    "close": 1,
    "leave": 1,
    "join": 2,
}


def simulate(seed, *, upkeep=False):
    """Counts of what happened. Raises if a check fails, or the runtime stops on a fault.

    With `upkeep`, the board also archives, prunes and forgets.
    """
    try:
        world = World(seed, upkeep)
        with connected([world.log] * upkeep):
            return world.run()
    except Exception as error:
        options = f"{'--upkeep ' * upkeep}--seed {seed} --crashes 1"
        error.add_note(f"To repeat it: scripts/simulate.py {options}")
        raise


class World:
    def __init__(self, seed, upkeep):
        self.rng = rng = random.Random(seed)
        self.counts = Counter(seeds=1)
        self.log = StoredLog(rng, "log", self.counts) if upkeep else MemoryLog(rng)
        self.customers = Customers(rng, self.log) if upkeep else None
        self.team = Team(rng, self.log)
        if upkeep and seed % 2:  # little is kept for retries, so much is archived
            self.team.config["limits"] |= {"remember": 100_000, "dead_letters": 1}
        self._config = load_config(self.team.config)
        acts = _ACTS | {"burst": 35 if seed % 4 == 3 else 0}  # of quick mail, which makes runs
        self._acts = deque(rng.choices(list(acts), list(acts.values()), k=rng.randint(8, 24)))
        self._acts += ["fall idle", "start"] * 2 * upkeep
        self._crashes, self._most_commits = rng.choice([5, 40, 40]), rng.choice([4, 8, 16])
        self._jobs, self._sessions = [], {}

    def run(self):
        now = 0.0
        while True:
            self.log.recover()
            if self.log.records and self.rng.random() < 0.25:
                self.log.take_snapshot()
                self.log.recover()
                self.counts["snapshots"] += 1
            crashes = self.counts["crashes"] < self._crashes
            self.log.commits_left = self.rng.randint(0, self._most_commits) if crashes else inf
            self.process = Process(self.rng, self.log, now)
            try:
                self._run_process()
                return self._totals()
            except Crash:
                self.counts["crashes"] += 1
                now = self.process.clock() + self.rng.choice([0, 0, 1, 10])
            finally:
                self.process.kill()

    def _run_process(self):
        process = self.process
        process.begin_run(self._config)
        if self.customers:
            self.customers.visit(process)
        self._run_to_rest(self._operate())
        self._run_to_rest(self._bring_all_back())
        while any(session.handle.ending for session in self._sessions.values()):
            self._run_to_rest(self._bring_all_back())
        process.engine.journal.commit(process.engine.view.n)
        check_all(self.team, self.log.records, process)
        if self.customers:
            check_upkeep(self.log, process)

    def _run_to_rest(self, operation):
        self.process.start(operation)
        for _ in range(_MOST_STEPS):
            goes_on = self.process.step()
            if self.team.errors:
                raise self.team.errors[0]
            if not goes_on:
                return
        raise AssertionError("the board never came to rest")

    def _totals(self):
        self.counts["commands"] = len(self.log.records)
        self.counts["hand-overs in runs"] = self.team.handed_over_in_runs
        for event in (event for record in self.log.records for event in record.events):
            if isinstance(event, ev.JobEnded):
                self.counts.update(["jobs", f"jobs: {event.reason or event.state}"])
            elif isinstance(event, ev.JobRetried):
                self.counts["job retries"] += 1
        return self.counts

    def _operate(self):
        board, rng = self.process.board, self.rng
        self._sessions = {}
        if rng.random() < 0.8:  # or most crashes would fall among the joins
            self.log.commits_left += len(self.team.aliases)
        for alias in self.team.aliases:
            yield from self._join(alias)
        while self._acts:
            yield from board.engine.sleep(rng.choice([0, 0, 0.3, 1, 4]))
            with suppress(*EXPECTED):
                yield from self._act(self._acts.popleft(), rng.choice(self.team.aliases))

    def _bring_all_back(self):
        for alias in self.team.aliases:
            if self._sessions[alias].handle.ending:
                yield from self._join(alias)
        for alias in (None, *self.team.aliases):
            yield from self.process.board.resume(alias)

    def _join(self, alias):
        handler = None if alias == READER else self.team.handle
        session = self._sessions[alias] = yield from self.process.board.join(
            alias, on_message=handler, takeover=True, **self.team.options[alias]
        )
        if alias == READER:
            self.process.start(self.team.read(session))

    def _act(self, act, alias):
        board, rng, session = self.process.board, self.rng, self._sessions[alias]
        to, task = rng.choice(self.team.addresses), f"t{len(self._acts)}"
        body, data = f"task {task}", {"depth": rng.randint(1, 3), "task": task}
        match act:
            case "start":
                terms = self.team.terms(rng)
                terms |= {"key": task, **self.customers.names_of(task)} if self.customers else {}
                job = yield from board.operator.start(to, body, data=data, **terms)
                self._jobs.append(job.id)
            case "send":
                yield from board.operator.send(to, body, data=data, force=rng.random() < 0.3)
            case "burst":
                for _ in range(rng.randint(3, 10)):
                    self.team.send_quick_mail(board.engine, to)
            case "fall idle":  # what a session read last is never archived
                yield from board.engine.sleep(40)
                for each in self.team.aliases:
                    self.team.send_quick_mail(board.engine, each)
                yield from board.engine.sleep(2)
            case "cancel" if self._jobs:
                yield from board.cancel(rng.choice(self._jobs[-3:]))
            case "pause":
                yield from board.pause(rng.choice([alias, alias, None]))
            case "resume":
                for each in (None, alias):
                    yield from board.resume(each)
            case "withdraw":
                yield from board.withdraw(rng.choice([alias, "operator"]))
            case "release":
                for held in (yield from board.held())[:1]:
                    yield from board.release(held.id, held.alias)
            case "retry":
                for dead in (yield from board.dead_letters())[-1:]:
                    yield from board.retry(dead.id, dead.alias)
            case "retry job":
                if stopped := [job.id for job in (yield from board.jobs()) if job.reason]:
                    yield from board.retry_job(rng.choice(stopped[-3:]), **self.team.terms(rng))
            case "configure":
                config = self.team.random_config()
                config["limits"]["remember"] = self._config.limits.remember
                yield from board.configure(config)
            case "close":
                yield from session.close()
            case "leave" if not session.handle.ending:
                yield from session.leave()
            case "join":
                yield from self._join(alias)
