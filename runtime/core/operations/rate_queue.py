"""Asks that a recipient's rate holds up wait in line. Only the first tries, when it may."""

from callboard.actors import commands as cmd
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine
from callboard.core.engine.timers import Deadline

from .live_session import SessionHandle, Wait


class RateQueuePlace:
    def __init__(self, engine: Engine, handle: SessionHandle, wait: Wait, send: cmd.Send) -> None:
        self._engine, self._queues, self._wait = engine, handle.rate_queues, wait
        job = engine.view.running_job_of(send.handling or (None if send.new_thread else send.cause))
        self._name, self._send = (send.to, job), send

    def join(self) -> None:
        self._queues.setdefault(self._name, {})[self._wait] = None

    def leave(self) -> None:
        if self._wait not in self._queues.get(self._name, ()):
            return
        with self._engine.lock:
            queue = self._queues[self._name]
            del queue[self._wait]
            if queue:
                next(iter(queue)).signal.fire()
            else:
                del self._queues[self._name]

    def wait(self, not_before: Deadline | None) -> Operation[bool]:
        """Until it is this ask's turn and the rate allows it. False if it timed out first."""
        engine, wait = self._engine, self._wait
        with engine.lock:
            wait.check()
            if not_before is None and (self._name not in self._queues or self._check() is None):
                return True
            self.join()
        yield from engine.flush()
        if not (yield from wait.until(lambda: next(iter(self._queues[self._name])) is wait)):
            return False
        while True:
            config = engine.view.config

            def has_changed(config: object = config) -> bool:
                """By a new config, or by the recipient leaving."""
                return not wait.is_cut_short() and (
                    engine.view.config is not config or self._check() is None
                )

            if not_before and not (yield from wait.until(has_changed, not_before)):
                return False
            with engine.lock:
                wait.check()
                if not (seconds := self._check()):
                    return True
                not_before = engine.timers.after(seconds)

    def _check(self) -> float | None:
        send = self._send
        check = cmd.CheckRate(
            send.alias, to=send.to, key=send.key, job=self._name[1], starts=send.starts
        )
        seconds: float | None = self._engine.execute(check)
        return seconds
