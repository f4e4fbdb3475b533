"""Customers of a simulated board. At random moments they repeat, reply late and are forgotten."""

from callboard import AskFailed, BadArgument

from .books import Books
from .upkeep_checks import no_text_is_left, remembers_all

_NAMES = [
    {},
    {"account": "acme"},
    {"conversation": "jane"},
    *[{"account": "acme", "conversation": "jane"}] * 2,
    {"account": "acme", "conversation": "joe"},
    {"account": "zeta", "conversation": "jane"},
]
_ACTS_PER_STEP = 0.1


class Customers:
    def __init__(self, rng, log, *, in_cluster=False):
        """A cluster has no accounts or conversations, and forgets nothing."""
        self.books = Books(log)
        self._rng, self._log, self._names = rng, log, {}
        self._acts = [self._repeat, self._reply_late] * 2 + [self._charge]
        self._acts += [] if in_cluster else [self._forget]
        self._choices = [{}] if in_cluster else _NAMES
        self.acts_left = 16

    def names_of(self, task):
        return self._names.setdefault(task, self._rng.choice(self._choices))

    def forgotten(self):
        self.books.catch_up()
        return self.books.forgotten

    def visit(self, process):
        def perhaps_act():
            if self.acts_left and self._rng.random() < _ACTS_PER_STEP:
                process.start(self._act(process.board))

        process.before_step.append(perhaps_act)

    def _act(self, board):
        yield from board.engine.sleep(self._rng.choice([0, 2, 20, 100]))
        self.books.catch_up()
        if self.acts_left and self.books.starts:
            self.acts_left -= 1
            task = self._rng.choice(list(self.books.starts))
            yield from self._rng.choice(self._acts)(board, task)

    def _repeat(self, board, task):
        start, id = self.books.starts[task]
        view = board.engine.view
        # Another node may yet refuse a job that has no answer, and that frees its key.
        if not remembers_all(view) or (view.identity and id not in self.books.answers):
            return
        was_forgotten = task in self.books.forgotten
        try:
            job = yield from board.operator.start(
                start.to, start.body, data=start.data, key=task, **self._names[task]
            )
            given = job.id
        except AskFailed as refused:
            given = refused.reason
        if was_forgotten or (given != id and task in self.forgotten()):
            assert given == "forgotten", f"the forgotten key of {task} gave {given}"
            self._log.counts["keys refused as forgotten"] += 1
        else:
            assert given == id, f"the key of {task} was used twice: it gave {given}"
            self._log.counts["keys repeated"] += 1

    def _reply_late(self, board, task):
        answer = self.books.answers.get(self.books.starts[task][1])
        if answer and remembers_all(board.engine.view):
            sent = yield from board.operator.send(answer.sender, f"late {task}", reply_to=answer)
            reason = sent.refusal and sent.refusal.reason
            assert reason != "unknown_message", f"the answer {answer.id} is no longer known"
            self._log.counts["late replies"] += 1

    def _charge(self, board, task):
        id = self.books.starts[task][1]
        yield from board.operator.charge(message=id, key=id)

    def _forget(self, board, task):
        start, id = self.books.starts[task]
        # Past `remember`, the board no longer knows which jobs were a job's children.
        subjects = [{"job": id}] if remembers_all(board.engine.view) else []
        subjects += [{"account": start.account}] if start.account else []
        subjects += [self._names[task]] if start.conversation else []
        if subjects:
            subject = self._rng.choice(subjects)
            try:
                yield from board.forget(**subject)
            except BadArgument:  # only an account's namesake is still listed: it must erase anyway
                assert list(subject) == ["conversation"], f"forgetting {subject} was refused"
            assert self.forgotten().get(task) in self.books.erased, f"{task} was not erased"
            yield from no_text_is_left(self.books, self._log, board)
