"""A random team: its config, and what its sessions do with their mail."""

import random
from collections import Counter
from contextlib import suppress

from callboard import AskFailed, Halted, Mode, NotFound, Reply, RetryLater, SessionClosed
from callboard.actors import commands as cmd

from .books import take_turn, tasks_in
from .process import Cancelled

READER = "reader"
COST_PER_TOKEN = 0.001
EXPECTED = (AskFailed, TimeoutError, NotFound)
_QUICK = {"quick": True}
_TOPOLOGIES = [
    {"topology": "star", "lead": "a0"},
    *({"topology": t} for t in ("mesh", "ring", "pool")),
]


class PlannedFailure(Exception):
    pass


class Team:
    def __init__(self, rng, log):
        self.rng, self._log = rng, log
        self.handlers = [f"a{n}" for n in range(rng.randint(2, 5))]
        self.aliases = [*self.handlers, READER]
        self.addresses = [*self.handlers, *self.aliases, "#pool", "#pool", "#team"]
        self.options = {alias: self._options() for alias in self.handlers}
        self.options[READER] = {"groups": ["team"], "follow": rng.random() < 0.5}
        self.config = self.random_config()
        self.errors = []  # the runtime would take these for the handler's own failures
        self.finished = {}  # the result of each `once` that has returned
        self.tokens_offered, self.tokens_confirmed = Counter(), Counter()  # by job
        self.handed_over_in_runs = 0
        self._had_quick_mail = set()
        self._salt = rng.random()

    def _options(self):
        choice = self.rng.choice
        return {
            "groups": choice([["team"], ["team", "pool"], ["team", "pool"]]),
            "concurrency": choice([1, 1, 2, 4]),
            "retries": choice([0, 1, 2]),
            "timeout": choice([None, None, 6, 40]),
        }

    def random_config(self):
        choice = self.rng.choice
        team = choice(_TOPOLOGIES)
        limits = {
            "remember": choice([100_000, 100_000, 100_000, 8, 1, 1]),
            "mailbox": choice([1000, 1000, 3]),
            "hops": choice([32, 32, 3]),
            "rate_per_minute": choice([60, 60, 3]),
            "dead_letters": choice([10_000, 10_000, 2]),
            "held_seconds": 15,
        }
        budget = {choice(["tokens", "turns"]): choice([6, 20]), "per_seconds": 20}
        return {
            "limits": limits,
            "groups": {"team": team, "pool": {"topology": "pool"}},
            "sessions": {"a1": choice([{}, {}, {"budget": budget}, {"inbound": "hold"}])},
        } | choice([{}, {}, {}, {"budget": budget}])

    def terms(self, rng):
        budgets = [None, None, None, {"turns": 4}, {"tokens": 12}, {"cost": 0.02}]
        return {"budget": rng.choice(budgets), "deadline": rng.choice([None, None, 4, 30])}

    def handle(self, session, message):
        try:
            return (yield from self._handle(session, message))
        except (Halted, RetryLater, PlannedFailure, SessionClosed, Cancelled):
            raise
        except Exception as error:
            self.errors.append(error)
            raise

    def _handle(self, session, message):
        """The same message always gets the same plan. Only its mishaps differ between tries."""
        assert not session.engine.view.job_ending(message.job), "it began after its job had ended"
        for each in (message, *message.notes):
            assert each.id in self._log.mail, f"{each.id} was handed over before its commit"
        plan = random.Random(f"{self._salt} {session.alias} {message.id}")
        state = session.state()
        state["handled"] = [*state.get("handled", []), message.id]
        if message.data == _QUICK:
            return self._handle_quickly(session, message)
        take_turn(session, message)
        depth, task = message.data.get("depth", 0) if message.data else 0, _task_of(message)
        for step in range(plan.randint(1, 3)):
            name = f"{session.alias} {message.id} {step} {task}"
            if depth and plan.random() < 0.7:
                with suppress(*EXPECTED):
                    yield from self._delegate(
                        session, plan, name, {"depth": depth - 1, "task": task}
                    )
            else:
                yield from session.check()
                yield from self._call_model(session, message, step, plan.randint(1, 6))
            mishap = self.rng.random()
            if mishap < 0.04:
                raise RetryLater(self.rng.choice([0, 1, 8]))
            if mishap < 0.07:
                raise PlannedFailure(task)
        if self.rng.random() < 0.01:
            yield from self.rng.choice([session.close, session.leave])()
        text = f"{message.id} is done {task}" + "." * 150 * depth  # a long reply is kept apart
        if message.job and plan.random() < 0.15:  # a late answer, or a second one
            yield from self._answer_job(session, message.job, text)
        if message.reply_to:
            return plan.choice([None, None, None, Reply(text, final=False)])
        return plan.choice([None, text, text, text, Reply(text, final=False)])

    def send_quick_mail(self, engine, to, mode="followup"):
        """As a sender on another thread does, which has yet to get its commit."""
        body = f"quick {self.rng.random()}"
        with engine.lock:
            engine.execute(cmd.Send("operator", to, body, data=_QUICK, mode=Mode(mode)))

    def _handle_quickly(self, session, message):
        """It takes no time and waits for no commit, so its session gets runs."""
        use = session.alias, message.id
        is_marked = message.redelivered or use not in self._had_quick_mail
        assert is_marked, f"{message.id} came again with no mark"
        self._had_quick_mail.add(use)
        self.handed_over_in_runs += session.calling_handler().reserved_in > 0
        mishap = self.rng.random()
        if mishap < 0.2:
            mode = self.rng.choice(["followup", "steer", "context"])
            self.send_quick_mail(session.engine, session.alias, mode)
        elif mishap < 0.25:
            raise PlannedFailure

    def _answer_job(self, session, job, text):
        if status := session.engine.view.job(job):
            yield from session.send(status.starter, text, reply_to=job)

    def _call_model(self, session, message, step, tokens):
        use, job = (session.alias, message.id, step), message.job

        def model():
            assert use not in self.finished, f"a finished once ran again: {use}"
            assert not session.engine.view.job_ending(job), f"a call began after {job} had ended"
            yield from session.engine.sleep(self.rng.choice([0, 0.5, 2]))
            self.tokens_offered[job] += tokens
            yield from session.charge(tokens, tokens * COST_PER_TOKEN, model=job)
            self.tokens_confirmed[job] += tokens
            return [self.rng.random(), _task_of(message)]

        result = yield from session.once("model", model)
        # A call that has timed out or lost its job runs on, but nothing is logged for it.
        if session.calling_handler().current and not session.calling_handler().ended_job:
            assert self.finished.setdefault(use, result) == result, (
                f"once changed its result: {use}"
            )

    def _delegate(self, session, plan, body, data):
        to, timeout = plan.choice(self.addresses), plan.choice([1, 5, 60])
        new_thread = plan.random() < 0.3
        match plan.choice(["send", "send", "later", "ask", "ask", "ask_all", "start"]):
            case "send":
                mode = plan.choice(["followup", "followup", "steer", "context"])
                expires = plan.choice([None, None, 1])
                yield from session.send(
                    to, body, data=data, mode=mode, new_thread=new_thread, expires=expires
                )
            case "later":
                yield from session.send(to, body, data=data, delay=plan.choice([0, 3, 10]))
            case "ask":
                key = plan.choice([None, None, body])
                yield from session.ask(
                    to, body, data=data, timeout=timeout, new_thread=new_thread, key=key
                )
            case "ask_all":
                to, need = plan.choice([to, plan.sample(self.aliases, 2)]), plan.choice([None, 1])
                yield from session.ask_all(to, body, data=data, timeout=timeout, need=need)
            case "start":
                waits = plan.random() < 0.6
                job = yield from session.start(to, body, data=data, **self.terms(plan))
                if waits:
                    yield from job.result(timeout)

    def read(self, session):
        """As an outside agent does: read, think, answer and acknowledge."""
        with suppress(SessionClosed):
            while True:
                for message in (yield from session.inbox(wait=None)):
                    yield from session.engine.sleep(self.rng.choice([0, 1]))
                    if not message.reply_to:
                        text = f"read {_task_of(message)}"
                        sent = yield from session.send(message.sender, text, reply_to=message)
                        if sent.refusal and sent.refusal.reason == "paused":
                            break
                    yield from session.ack(message)


def _task_of(message):
    """All that is written for a task has its name, so that it can be found in the log."""
    return next(iter(tasks_in(message.body)), "")
