"""One run of a runtime, from its recovery to its crash, and the log that outlasts it."""

import inspect
import json
from contextlib import closing, suppress
from contextvars import copy_context
from math import inf

from callboard.actors import events as ev
from callboard.actors.board import Board
from callboard.core.engine.committer import GroupCommitter
from callboard.core.engine.drivers.virtual_time import InlineDriver
from callboard.core.engine.effects import Signal
from callboard.core.engine.engine import Engine
from callboard.core.engine.timers import NEVER
from callboard.core.log import codec
from callboard.core.log.rows import from_entry
from callboard.core.operations.board import RuntimeOperations
from callboard.core.operations.live_board import LiveBoard


class Crash(BaseException):
    pass


class Cancelled(Exception):
    pass


class MemoryLog:
    """Stands in for the SQLite file. Records and snapshots go through their stored form."""

    def __init__(self, rng):
        self.records = []
        self.mail = set()  # the id of each message in the records
        self.board = None
        self.commits_left = inf
        self._rng = rng
        self._snapshot = None

    def recover(self):
        self.board = Board.from_snapshot(json.loads(self._snapshot)) if self._snapshot else Board()
        for record in self.records[self.board.view.n :]:
            self.board.restore(record)

    def take_snapshot(self):
        """Later recoveries have a snapshot in place of the records so far."""
        self._snapshot = codec.to_text(self.board.snapshot())

    def append(self, rows, snapshot, sync, archived):
        self.commits_left -= 1
        crashes = self.commits_left < 0
        if not crashes or self._rng.random() < 0.5:
            for row in rows:
                self.records.append(record := from_entry(*row))
                self.mail.update(e.message.id for e in record.events if isinstance(e, ev.MailEvent))
        if crashes:
            raise Crash

    def open_in(self, process):
        process.engine.journal = GroupCommitter(
            self, process.engine, snapshot_at=self.board.view.n, fsync=False, threaded=False
        )

    def close(self):
        pass


class Process(InlineDriver):
    """Its ready tasks run in a random order.

    In some processes handlers are cancelled, as tasks are. In the rest they run on, as threads do.
    """

    def __init__(self, rng, log, now):
        super().__init__()
        self._rng, self._tasks, self._cancelled = rng, [], {}
        self._is_async = rng.random() < 0.5
        self.move_to(now)
        self.engine = Engine(log.board, self.timers)
        self.live = LiveBoard(self.engine, self, (_as_it_is, _as_it_is))
        self.board = RuntimeOperations(self.live)
        self.before_step = []  # functions, each of which may act then
        log.open_in(self)

    def begin_run(self, config):
        self.live.own_config = config
        self.live.begin_run()
        self.engine.commit()

    def start(self, operation):
        self._tasks.append(task := super().start(operation))
        return task

    def is_async(self, function):
        return self._is_async

    def _spawn(self, operation, lost, depth):
        super()._spawn(operation, lost, depth)
        self._tasks.append(task := self._ready[-1])

        def cancel():
            if self._is_async or inspect.getgeneratorstate(task.operation) == inspect.GEN_CREATED:
                self._cancel_task(task, lost)

        return cancel

    def _cancel_task(self, task, lost):
        self._cancelled[task] = lost
        self._ready.append(task)

    def _advance(self, task):
        if lost := self._cancelled.pop(task, None):
            task.done = True
            with suppress(Cancelled, StopIteration):
                task.operation.throw(Cancelled())
            lost()
        else:
            super()._advance(task)
            if task.error:
                raise task.error

    def _flattened(self, operation, **options):
        """Left to the garbage collector, a crashed one would end in some other task's context."""
        with closing(operation):
            return (yield from super()._flattened(operation, **options))

    def gather(self, operations):
        """As `asyncio.gather`: the first error is raised at once, and the other branches run on."""
        changed, results, errors = Signal(), {}, []

        def branch(place, operation):
            try:
                results[place] = yield from operation
            except AssertionError:
                raise
            except Exception as error:
                errors.append(error)
            changed.fire()

        tasks = [self.start(branch(*each)) for each in enumerate(operations)]
        for task in tasks:
            task.context = copy_context()
        try:
            yield from self.engine.until(
                lambda: errors or len(results) == len(tasks), changed, NEVER
            )
        except Cancelled:
            for task in tasks:
                self._cancel_task(task, lambda: None)
            raise
        if errors:
            raise errors[0]
        return [results[place] for place in range(len(tasks))]

    def run_one(self):
        """False if no task is ready."""
        for act in self.before_step:
            act()
        self._ready.rotate(self._rng.randrange(4))
        ran = self.run_next()
        if self.engine._fault:
            raise self.engine._fault
        return ran

    def run_ready_task(self):
        """If there is one. No timer goes off."""
        if self._ready and not (task := self._ready.popleft()).done:
            task.context.run(self._advance, task)

    def finish(self, operation):
        task = self.start(operation)
        while not task.done:
            assert self.step(), "a call of the operator never returned"

    def next_time(self):
        return self.timers.next_on_clock()

    def step(self):
        """Run one task, or move to the next timer. False if there is neither."""
        if self.run_one():
            return True
        if (at := self.next_time()) < inf:
            self.move_to(at)
        return at < inf

    def kill(self):
        self.engine.stop()
        self.engine.journal.abandon()
        for task in self._tasks:
            task.context.run(task.operation.close)


def _as_it_is(operations, *_):
    return operations
