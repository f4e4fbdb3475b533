"""One seed under the judge: a firm on one node or two, through a storm and then in calm.

The storm has tight limits, overload, pauses, failures, cancels, retries and crashes. Nothing may
hang in it. In the calm that follows, each stopped job is retried, and must give its value.
"""

import random
from collections import Counter, deque
from contextlib import suppress
from math import inf

from callboard import AskFailed, Card, NotFound
from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.core.base.clock import ManualClock
from callboard.core.config.board import load_config

from .checks import nothing_is_left, replay_and_recovery_agree
from .customers import Customers
from .firm import FOR_EVER, Firm
from .judge import Judge
from .link import Link
from .process import Crash, MemoryLog, Process
from .stored_log import StoredLog, connected
from .tasks import random_task
from .upkeep_checks import check_upkeep

_MOST_STEPS = 100_000
_WORKERS = [f"w{n}" for n in range(6)]
_ACTS = {
    "start": 8,
    "send": 1,
    "chores": 3,
    "cancel": 1,
    "pause": 1,
    "resume": 2,
    "retry": 2,
    "retry job": 3,
}
_TIGHT = {
    "mailbox": [1, 2],
    "rate_per_minute": [1, 2],
    "hops": [3, 5],
    "thread_turns": [4, 8],
    "repeats": [1, 2],
    "remember": [4, 16],
    "dead_letters": [1, 3],
}
_TERMS = [{}] * 8 + [{"budget": {"turns": 4}}, {"budget": {"tokens": 12}}, {"deadline": 6}]
_AMPLE = {"budget": {"turns": 10_000, "tokens": 10_000}, "deadline": 10_000}


def put_on_trial(seed, *, upkeep=False):
    """Counts of what happened. Raises if the judge finds a fault, or the runtime stops on one.

    With `upkeep`, each node also archives and prunes, and a single one forgets.
    """
    try:
        trial = Trial(seed, upkeep)
        with connected([node.log for node in trial.nodes if upkeep]):
            return trial.run()
    except Exception as error:
        options = f"--judge {'--upkeep ' * upkeep}--seed {seed} --crashes 1"
        error.add_note(f"To repeat it: scripts/simulate.py {options}")
        raise


class Node:
    def __init__(self, name, log):
        self.name, self.log = name, log
        self.workers = []
        self.process, self.back_at = None, 0.0


class Trial:
    def __init__(self, seed, upkeep):
        self.rng = rng = random.Random(seed)
        self.counts, names = Counter(), "ab" if seed % 3 == 2 else "a"
        logs = [StoredLog(rng, name, self.counts) if upkeep else MemoryLog(rng) for name in names]
        self.nodes = list(map(Node, names, logs))
        self.customers = Customers(rng, logs[0], in_cluster=bool(logs[1:])) if upkeep else None
        for alias in _WORKERS:
            rng.choice(self.nodes).workers.append(alias)
        retries = rng.choice([0, 0, 1])
        self.options = {
            alias: {
                "concurrency": rng.choice([1, 2, 4]),
                "retries": retries,
                "timeout": rng.choice([None] * 9 + [5]),
            }
            for alias in _WORKERS
        }
        self.config = self._random_config()
        self.judge = Judge(self.counts, resends=bool(retries or self.nodes[1:]))
        self.firm = Firm(rng, self.judge, mishaps=rng.choice([0, 0.01, 0.04]))
        self._settings = load_config(self.config)
        self._acts = deque(rng.choices(list(_ACTS), list(_ACTS.values()), k=rng.randint(4, 12)))
        self._acts += ["retry all"] * rng.choice([0, 1, 2])
        self._acts += ["fall idle", "start"] * 2 * upkeep
        self._crashes, self._most_commits = rng.choice([0, *[80] * 7]), rng.choice([5, 10, 20])
        self._now, self._next_task = ManualClock()(), None
        self._jobs = {}  # the ids of the operator's, by their task's name

    def _random_config(self):
        rng = self.rng
        tight = {name: rng.choice(few) for name, few in _TIGHT.items() if rng.random() < 0.15}
        budget = rng.choice([{}] * 5 + [{"budget": {"tokens": 6, "per_seconds": 10}}])
        return {"limits": {"repeats": 8} | tight, "sessions": {"w0": budget}}

    def run(self):
        try:
            self._run_to_rest()
            self._calm_down()
            self._run_to_rest()
            self._check_that_nothing_hangs()
            self._loosen()
            self._retry_stopped_jobs()
            self._check_all()
        finally:
            for node in self.nodes:
                if node.process:
                    node.process.kill()
        return self._totals()

    # Processes

    def _run_to_rest(self):
        for _ in range(_MOST_STEPS):
            ran = any(map(self._step, self.rng.sample(self.nodes, len(self.nodes))))
            if self.firm.errors:
                raise self.firm.errors[0]
            if not ran:
                times = [n.process.next_time() if n.process else n.back_at for n in self.nodes]
                if min(times) > self._now + FOR_EVER / 2:  # so no timeout can hide a hang
                    return
                self._now = max(self._now, min(times))
                for node in self.nodes:
                    if node.process:
                        node.process.move_to(self._now)
        raise AssertionError("the board never came to rest")

    def _step(self, node):
        try:
            if node.process:
                return node.process.run_one()
            if node.back_at > self._now:
                return False
            self._boot(node)
        except Crash:
            self.counts["crashes"] += 1
            node.process.kill()
            node.process, node.back_at = None, self._now + self.rng.choice([0, 0, 0, 1, 10])
        return True

    def _boot(self, node):
        rng, log = self.rng, node.log
        log.recover()
        if log.records and rng.random() < 0.2:
            log.take_snapshot()
            log.recover()
            self.counts["snapshots"] += 1
        log.commits_left = inf
        process = node.process = Process(rng, log, self._now)
        process.begin_run(self._settings)
        for peer in self.nodes:
            if peer is not node:
                self._connect(node, peer)
        process.start(self._work(node))
        if self.customers and node is self.nodes[0]:
            self.customers.visit(process)

    def _connect(self, node, peer):
        process, engine = node.process, node.process.engine
        with engine.lock:
            if not engine.view.identity:
                engine.execute(cmd.Enlist("callboard", "board", node.name, "log"))
                for alias in peer.workers:
                    engine.execute(cmd.Learn(alias, peer.name, Card(), online=True))
        engine.commit()
        process.live.network = Link(self.rng, node, peer)
        process.start(process.live.network.keep_sending())

    def _work(self, node):
        board = node.process.board
        for alias in self.rng.sample(node.workers, len(node.workers)):
            yield from board.join(alias, on_message=self.firm.handle, **self.options[alias])
        if self.counts["crashes"] < self._crashes:
            node.log.commits_left = self.rng.randint(0, self._most_commits)
        node.process.start(self.firm.answer_as_operator(board.operator))
        while node is self.nodes[0] and self._acts:
            if self._next_task is None:
                yield from board.engine.sleep(self.rng.choice([0, 0.3, 1, 4]))
            with suppress(AskFailed, NotFound):
                yield from self._act(board, self._acts[0])
            self._acts.popleft()
            self._next_task = None

    def _do(self, node, operation):
        task = node.process.start(operation)
        self._run_to_rest()
        assert task.done, "a call of the operator never returned"
        return task.value

    # The storm

    def _act(self, board, act):
        """After a crash it is done again, and its key keeps a task from being set twice."""
        rng, anywhere = self.rng, self.rng.choice(self.nodes)
        there = anywhere.process.board if anywhere.process else board
        if act in ("start", "send"):
            if self._next_task is None:
                self._next_task = random_task(rng, f"t{len(self._acts)}", _WORKERS)
                self.judge.add(self._next_task)
            # Outside a job, a thread is known only as far back as `remember`.
            as_job = act == "start" or "remember" in self.config["limits"]
            yield from self._set_task(board.operator, self._next_task, as_job=as_job)
        elif act == "chores":
            to, delay = rng.choice(_WORKERS), rng.choice([None, None, 2])
            for _ in range(rng.randint(2, 5)):
                sent = yield from board.operator.send(to, f"chore {rng.random()}", delay=delay)
                self._note_accepted(sent)
        elif act == "fall idle":  # what a session read last is never archived
            yield from board.engine.sleep(40)
            for to in _WORKERS:
                yield from board.operator.send(to, f"chore {rng.random()}")
            yield from board.engine.sleep(10)
        elif act == "cancel" and self._jobs:
            yield from board.cancel(rng.choice([*self._jobs.values()][-2:]))
        elif act == "retry job":
            if stopped := [job.id for job in (yield from board.jobs()) if job.reason]:
                yield from board.retry_job(rng.choice(stopped), **rng.choice([{}, _AMPLE]))
        elif act == "retry all":
            yield from board.engine.sleep(rng.choice([5, 40]))
            for job in (yield from board.jobs()):
                with suppress(AskFailed, NotFound):
                    yield from board.retry_job(job.id, **_AMPLE)
        elif act in ("pause", "resume", "retry"):
            there.live.driver.start(self._meddle(there, act))

    def _set_task(self, operator, task, *, as_job):
        to, body = task.worker, f"do {task.name}"
        if as_job:
            names = self.customers.names_of(task.name) if self.customers else {}
            job = yield from operator.start(
                to, body, key=task.name, **self.rng.choice(_TERMS), **names
            )
            self._jobs[task.name] = job.id
        else:
            self._note_accepted((yield from operator.send(to, body, key=task.name)))

    def _note_accepted(self, sent):
        if not (sent.refusal or sent.deliveries[0].reason):
            self.judge.accepted(sent.id, None)

    def _meddle(self, board, act):
        if act == "pause":
            aliases = [each for each in _WORKERS if board.engine.view.session(each)]
            yield from board.pause(self.rng.choice([*aliases, None]))
        elif act == "resume":
            yield from _resume_all(board)
        elif dead := (yield from board.dead_letters()):
            chosen = self.rng.choice(dead)
            yield from board.retry(chosen.id, chosen.alias)

    # The calm

    def _calm_down(self):
        self._crashes = 0
        if self.customers:
            self.customers.acts_left = 0
        for node in self.nodes:
            node.log.commits_left = inf
            node.process.start(_resume_all(node.process.board))

    def _loosen(self):
        """A restart, with no failures or timeouts, and no limits but those on memory."""
        limits = self.config["limits"]
        kept = {name: limits[name] for name in ("remember", "dead_letters") if name in limits}
        self._settings = load_config({"limits": kept | {"repeats": None}})
        self.options = {alias: {**each, "timeout": None} for alias, each in self.options.items()}
        self.firm.mishaps = 0
        for node in self.nodes:
            node.process.engine.journal.commit(node.process.engine.view.n)
            node.process.kill()
            node.process = None
        self._run_to_rest()

    def _retry_stopped_jobs(self):
        home = self.nodes[0]
        ends, gave_up = self.judge.check_jobs(home.log.records), set(self.judge.gave_up)
        for name, id in self._jobs.items():
            self.counts[f"jobs after the storm: {ends[id].reason or 'done'}"] += 1
            if ends[id].reason and not self.nodes[1:]:
                result = self._do(home, _result_of_retry(home.process.board, id))
                self._check_retried(name, result, may_give_up=name in gave_up)

    def _check_retried(self, name, result, *, may_give_up):
        job = f"the retried job {self._jobs[name]}"
        # No retry gives a child more than the budget that its parent's code sets.
        has_budget = any("budget" in each.terms for each in self.judge.tasks[name].tree())
        if self.customers and name in self.customers.forgotten():
            assert isinstance(result, Exception), f"{job} had been forgotten"
        elif isinstance(result, Exception):
            forgets = self.config["limits"].keys() & {"remember", "dead_letters"}
            is_excused = forgets or (has_budget and "budget" in str(result))
            assert is_excused, f"{job} did not finish: {result}"
            self.counts["retried in the calm: forgotten, or a child's budget"] += 1
        elif self.judge.check_answer(name, result.body, job):
            self.counts["retried in the calm: right"] += 1
        else:
            assert may_give_up or has_budget, f"{job} did not finish: its lead gave up"
            self.counts["retried in the calm: a lead had given up"] += 1

    # Checks

    def _check_that_nothing_hangs(self):
        ends = {}
        for node in self.nodes:
            node.process.engine.journal.commit(node.process.engine.view.n)
            ends |= self.judge.check_jobs(node.log.records)
        for node in self.nodes:
            nothing_is_left(node.process.engine.board._state, node.process.live)
        return ends

    def _check_all(self):
        ends = self._check_that_nothing_hangs()
        records = [record for node in self.nodes for record in node.log.records]
        events = (event for record in records for event in record.events)
        self.judge.check_mail(
            ends, {e.message.id for e in events if isinstance(e, ev.DeadLettered)}
        )
        views = [node.process.engine.view for node in self.nodes]
        remembered = {} if "remember" in self.config["limits"] else self._jobs
        by_job = {id: views[0].job(id).usage for id in remembered.values()}
        self.judge.check_costs(records, sum(view.usage().tokens for view in views), by_job)
        for node in self.nodes:
            replay_and_recovery_agree(node.log.records, node.process.engine.board)
            if self.customers:
                check_upkeep(node.log, node.process)

    def _totals(self):
        counts = self.counts + Counter({"seeds": 1, "seeds with two nodes": len(self.nodes) - 1})
        for record in (record for node in self.nodes for record in node.log.records):
            counts["commands"] += 1
            counts.update(filter(None, map(_counted_as, record.events)))
        return counts


def _counted_as(event):
    match event:
        case ev.JobStarted():
            return "child jobs" if event.terms.parent else "jobs"
        case ev.JobAnswered(message=message) if message.body.startswith("gave-up"):
            return "answers of a lead that gave up"
        case ev.JobRetried():
            return "job retries"
        case ev.Retried(turns=1):
            return "dead letters retried"
        case ev.Queued():
            return "sends that waited in line"
        case ev.Arrived():
            return "sends between nodes"
        case ev.AskEnded(reason="ask_cycle"):
            return "deadlocks that a search found"
        case ev.Forwarded() if event.waybill.report and event.waybill.report.probe:
            return "probes between nodes"
        case ev.OperatorPaused():
            return "pauses"
        case ev.Refused(reason=reason):
            return f"refused: {reason}"
        case ev.Decided(delivery=delivery) if delivery.reason:
            return f"refused: {delivery.reason}"


def _resume_all(board):
    for alias in board.engine.view.paused_by_operator():
        yield from board.resume(None if alias == "callboard" else alias)


def _result_of_retry(board, id):
    """Its answer or its error. One that fails again gets two more tries."""
    for _ in range(3):
        try:
            yield from board.retry_job(id, **_AMPLE)
            return (yield from (yield from board.job(id)).result())
        except (AskFailed, NotFound) as error:
            failure = error
    return failure
