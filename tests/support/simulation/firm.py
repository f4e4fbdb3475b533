"""A team that works out the values of tasks, in each of the ways that callboard offers.

Its mail is a verb and a task's name. `do` and `part` ask for a value, and `value`, `gave-up` or
`working` is the reply. `next` and `ok` are one round of a lead and its helper. `chore` is overload.
"""

import json

from callboard import AskFailed, BadArgument, Halted, NotFound, Reply, RetryLater
from callboard.actors.outcomes import FinalText
from callboard.core.operations.step_marks import Trail, trail
from callboard.core.operations.turn import TurnOperations

from .books import take_turn
from .process import Cancelled
from .tasks import LEADING_STYLES, root_of
from .team import COST_PER_TOKEN, PlannedFailure

FOR_EVER = 10**7  # seconds
_FAILURES = (Halted, RetryLater, PlannedFailure, Cancelled, AskFailed, TimeoutError, NotFound)
_LOOP_LIMITS = ("hop_limit", "thread_limit", "repeat")


class Firm:
    def __init__(self, rng, judge, mishaps):
        self.rng, self.judge = rng, judge
        self.mishaps = mishaps  # the chance that a handler fails, at each point where it may
        self.errors = []  # the runtime would take these for the handler's own failures
        self._leading = {}  # by alias, and job or thread

    def handle(self, session, message):
        trail.set(Trail())  # a real driver gives each call a context of its own
        try:
            self.judge.was_handed(message)
            result = yield from self._handle(session, message)
        except _FAILURES:
            raise
        except Exception as error:
            self.errors.append(error)
            raise
        self.judge.handled(message)
        return result

    def _handle(self, session, message):
        self._mishap()
        take_turn(session, message)
        verb, task = self._read(session, message)
        if verb == "chore":
            yield from session.engine.sleep(self.rng.choice([0, 1, 3]))
        elif verb == "next":
            return f"ok {task.name}"
        elif task and task.style in LEADING_STYLES:
            return (yield from self._lead(session, message, task))
        elif verb == "do" and task.style == "answer":
            TurnOperations(session)
            self.judge.counts["questions to a lead"] += 1
            return FinalText(f"value {task.name} {task.value()}")
        elif verb == "do":
            own = yield from self._own_work(session, message, task)
            texts = yield from self._wait_for_parts(session, message, task)
            self._mishap()
            return self._conclusion(task, own, texts)

    def _read(self, session, message):
        """The verb, and the task of this session that the message is about."""
        tasks = self.judge.tasks
        if message.sender == "callboard":
            return "notice", self._leading.get((session.alias, message.job or message.thread))
        verb, name = message.body.split()[:2]
        if verb == "part":
            return "do", next(each for each in tasks[name].parts if each.worker == session.alias)
        if message.reply_to and verb != "ok":
            whole = tasks.get(name.rpartition(".")[0])
            if not whole or whole.worker != session.alias:  # a lead that lost its task wrote back
                return "stray", None
            self.judge.check_answer(name, message.body, f"the reply {message.id}")
            return "reply", whole
        return verb, tasks.get(name)

    def _mishap(self):
        if self.rng.random() < self.mishaps:
            raise self.rng.choice([PlannedFailure(), RetryLater(self.rng.choice([0, 1, 8]))])

    def _conclusion(self, task, own, texts):
        if any(text.startswith("gave-up") for text in texts):
            return f"gave-up {task.name}"
        return f"value {task.name} {own + sum(int(text.split()[2]) for text in texts)}"

    # Steps

    def _own_work(self, session, message, task):
        branches = [self._branch(session, message, task, n) for n in range(len(task.branches))]
        if len(branches) == 1:
            return (yield from branches[0])
        self.judge.counts["parallel branches"] += len(branches)
        return sum((yield from session.live.driver.gather(branches)))

    def _branch(self, session, message, task, n):
        total = 0
        for place, value in enumerate(task.branches[n]):
            yield from session.engine.sleep(self.rng.choice([0, 0, 0.1]))  # to vary their order
            step = f"step {task.name}/{n}/{place}"
            try:
                yield from session.check()
                result = yield from self._step(session, message, task, step, value)
            except BadArgument:
                if session.in_handler():
                    raise
                raise Cancelled from None  # the branch has outlived its handler
            self.judge.step_gave(message, step, result, value)
            total += (n + 1) * result
            self._mishap()
        return total

    def _step(self, session, message, task, step, value):
        def model(step):
            self.judge.step_began(message, step)
            yield from session.engine.sleep(self.rng.choice([0, 0.5, 2]))
            label = self.judge.will_charge(message.job, tokens := 1 + value % 5)
            yield from session.charge(tokens, tokens * COST_PER_TOKEN, model=label)
            self.judge.charged(label)
            return value

        if task.has_args:
            return session.once("model", model, step)
        return session.once("model", lambda: model(step))

    # Handlers that wait

    def _wait_for_parts(self, session, message, task):
        timeout = 20 if self.mishaps and self.rng.random() < 0.25 else FOR_EVER
        replies = []
        if task.style == "ask":
            for part in task.parts:
                replies.append(
                    (yield from session.ask(part.worker, f"do {part.name}", timeout=timeout))
                )
        elif task.style == "ask_all" and task.parts:
            workers = [part.worker for part in task.parts]
            answers = yield from session.ask_all(workers, f"part {task.name}", timeout=timeout)
            if answers.failed or answers.missing:
                raise next(iter(answers.failed.values()), TimeoutError())
            replies = [answers.replies[worker] for worker in workers]
        elif task.style == "jobs":
            jobs = []
            for part in task.parts:
                jobs.append(
                    (yield from session.start(part.worker, f"do {part.name}", **part.terms))
                )
            for job in jobs:
                replies.append((yield from job.result(timeout)))
        for part, reply in zip(task.parts, replies, strict=True):
            self.judge.check_answer(part.name, reply.body, f"the reply {reply.id}")
            self.judge.counts[f"parts by {task.style}"] += 1
        return [reply.body for reply in replies]

    # Handlers that delegate

    def _lead(self, session, message, task):
        """It keeps what it has heard in its state, and each turn says how far that gets it."""
        mail, is_model = [message], task.style == "model"
        if is_model:
            turn = TurnOperations(session)
            is_asked = any(e.worker == task.worker for e in task.tree() if e is not task)
            if message.job and not is_asked:  # or one text would have to answer both
                mail += yield from turn.take_waiting_mail()
        notes = {"own": None, "texts": {}, "rounds": 0, "told": False}
        notes |= json.loads(session.state().get(task.name.upper(), "{}").lower())
        verbs = [self._read(session, each)[0] for each in mail]
        if "do" in verbs:
            self._leading[session.alias, message.job or message.thread] = task
            notes["own"] = yield from self._own_work(session, message, task)
        for each, verb in zip(mail, verbs, strict=True):
            self.judge.was_handed(each)
            yield from self._take_in(session, each, verb, task, notes)
        self._mishap()
        # State is never forgotten. In capitals, it is not taken for a text that should be.
        session.state()[task.name.upper()] = json.dumps(notes).upper()
        for each in mail:
            self.judge.handled(each)
        if notes["own"] is None:  # the turn on its task failed, and left it nobody to answer
            return FinalText("") if is_model else None
        if is_model:
            return FinalText(self._progress(task, notes))
        if message.sender != "callboard":
            return Reply(self._progress(task, notes), final=False)

    def _take_in(self, session, message, verb, task, notes):
        if verb == "do":
            for part in task.parts:
                how = {"question": True} if part.style == "answer" else {"delay": part.delay}
                body = f"do {part.name}"
                yield from self._send(session, message, task, notes, part.worker, body, **how)
        elif verb == "reply":
            notes["texts"][message.body.split()[1]] = message.body
            self.judge.counts[f"parts by {task.style}"] += 1
        elif verb == "ok":
            notes["rounds"] += 1
            self.judge.counts["rounds"] += 1
        elif verb == "notice":
            notes["told"] |= message.data["reason"] != "paused"
            if (
                notes["told"] and task.style == "model"
            ):  # its turn may be cut short, and go on later
                self.judge.gave_up.add(root_of(task.name))
        if verb in ("do", "ok") and notes["rounds"] < task.rounds:
            yield from self._send(session, message, task, notes, task.helper, f"next {task.name}")

    def _send(self, session, message, task, notes, to, body, **how):
        """Code never looks at the outcome. A model does, but a limit on loops tells it to stop."""
        sent = yield from session.send(to, body, **how)
        reason = (sent.refusal or sent.deliveries[0]).reason
        if reason == "duplicate" and task.style == "model" and body == f"next {task.name}":
            yield from self._send(session, message, task, notes, to, f"{body} {notes['rounds']}")
        elif reason is None:
            self.judge.accepted(sent.id, message.job)
        elif task.style == "model" and (reason != "duplicate" or task.rounds):
            notes["told"] |= reason not in _LOOP_LIMITS or len(task.parts) > 1

    def _progress(self, task, notes):
        has_parts = len(notes["texts"]) == len(task.parts) and notes["rounds"] >= task.rounds
        if has_parts:
            return self._conclusion(task, notes["own"], notes["texts"].values())
        if notes["told"]:
            self.judge.gave_up.add(root_of(task.name))
            return f"gave-up {task.name}"
        return f"working {task.name}"

    # The operator's inbox

    def answer_as_operator(self, operator):
        while True:
            for message in (yield from operator.inbox(wait=None, limit=1)):
                self.judge.was_handed(message)
                self.judge.handled(message)
                if message.sender != "callboard":
                    yield from self._answer(operator, message)
                yield from operator.ack(message)

    def _answer(self, operator, message):
        task = self.judge.tasks[message.body.split()[1]]
        if message.reply_to:
            if message.reply_to == message.thread:  # or a lead that lost its task wrote back
                self.judge.check_answer(task.name, message.body, f"the reply {message.id}")
                self.judge.counts["answers outside a job"] += 1
            return
        yield from operator.engine.sleep(self.rng.choice([0, 1, 5]))
        if message.question and self.rng.random() < 2 * self.mishaps:
            self.judge.gave_up.add(root_of(task.name))
            return  # it is only acknowledged, so its lead will have to give up
        self.judge.counts["questions to the operator" if message.question else "approvals"] += 1
        text = f"value {task.name} {task.value()}"
        yield from operator.send(message.sender, text, reply_to=message, key=message.id)
