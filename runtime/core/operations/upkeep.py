"""Prunes the log under `limits.keep_seconds`, and erases from it what has been forgotten.

Both take long, so they run on a thread and a connection of their own. What is left to erase is in
the board's state, so whichever process is active next goes on with it.
"""

import threading
from contextlib import suppress

from callboard.actors import commands as cmd
from callboard.actors.errors import CallboardError, LogError
from callboard.actors.messages import CALLBOARD
from callboard.core.base.logger import logger
from callboard.core.engine.effects import Cancel, Operation, Signal
from callboard.core.engine.engine import Engine
from callboard.core.engine.timers import NEVER
from callboard.core.log.erasing import erase
from callboard.core.log.location import Location
from callboard.core.log.pruning import prune_in_passing
from callboard.core.log.store import open_for_upkeep
from callboard.core.log.tables import DatabaseAway

_ROUNDS_PER_PERIOD = 10
_SHORTEST_ROUND_SECONDS, _LONGEST_ROUND_SECONDS = 1.0, 3_600.0
_SECONDS_BETWEEN_SWEEPS = 30.0  # at least: one costs the same however little is new
_RETRY_SECONDS = 5.0  # and as long again as the round that failed took


class _Stopped(Exception):
    """The runtime has closed, or another process has taken over."""


class Upkeep:
    """But for `join`, its methods are called under the engine's lock."""

    def __init__(self, engine: Engine) -> None:
        self.log: Location | None = None
        self.changed = Signal()
        self._engine = engine
        self._thread: threading.Thread | None = None
        self._is_running = self._is_wanted = False
        self._next_sweep = 0.0
        self._cancel_timer: Cancel = lambda: None
        self._failure: LogError | None = None  # of the latest erasure

    def plan(self, seconds: float = 0, since: float | None = None) -> None:
        """Have a round, if there is anything to keep up."""
        view, timers = self._engine.view, self._engine.timers
        self._cancel_timer()
        if self.log and (view.erasing() or view.config.limits.keep_seconds is not None):
            self._cancel_timer = timers.call(timers.after(seconds, since), self._begin)

    def until_erased(self, record: int) -> Operation[None]:
        """Outside the lock, for the `Forget` in this record."""
        engine = self._engine
        with engine.lock:
            self._failure = None
            if self.log is None:
                engine.execute(cmd.EndErasure(CALLBOARD, record))

        def is_over() -> bool:
            return record not in engine.view.erasing() or self._failure is not None

        yield from engine.until(is_over, self.changed, NEVER)
        if (yield from engine.read(lambda: record in engine.view.erasing())):
            raise LogError(
                f"the board has forgotten it, but the log may still have it, so the runtime goes "
                f"on trying: {self._failure}"
            )

    def join(self) -> None:
        """Once the engine has stopped."""
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _begin(self) -> None:
        with self._engine.lock:
            self._is_wanted = True
            if self._is_running or self._engine.stopped or not self._engine.active:
                return None
            self._is_running = True
            if not self._engine.timers.virtual:
                self._thread = threading.Thread(target=self._serve, name="callboard-upkeep")
                self._thread.daemon = True
                try:
                    return self._thread.start()
                except RuntimeError:  # the system has no thread to give
                    self._is_running, self._thread = False, None
                    return self.plan(_RETRY_SECONDS)
        return self._serve()

    def _serve(self) -> None:
        engine, wait, began = self._engine, 0.0, self._engine.timers.clock()
        try:
            with suppress(_Stopped):
                wait = self._round()
        except CallboardError as error:
            wait = _RETRY_SECONDS + 2 * (engine.timers.clock() - began)
            if not engine.stopped:
                logger.error("log_upkeep_failed", why=str(error))
            if isinstance(error, LogError) and not isinstance(error, DatabaseAway):
                self._failure = error
        except BaseException as error:
            engine.stop(error)
            raise
        finally:
            with engine.lock:
                self._is_running = False
                self.changed.fire()
                if engine.active and not engine.stopped:
                    self.plan(0 if self._is_wanted else wait, began)

    def _round(self) -> float:
        """The result is the seconds until the next."""
        engine, view = self._engine, self._engine.view
        with engine.lock:
            engine.catch_up()
            self._is_wanted, erasing, now = False, view.erasing(), engine.now
            keep = view.config.limits.keep_seconds
        engine.commit()
        self._check()
        assert self.log
        with open_for_upkeep(self.log, alone=False) as log:
            last = log.span()[1]
            for record in [record for record in erasing if record <= last]:
                erase(log, erasing[record], record, self._check)
                with engine.lock:
                    self._check()
                    engine.execute(cmd.EndErasure(CALLBOARD, record))
            if keep is None:
                return _RETRY_SECONDS
            gap = min(
                max(keep / _ROUNDS_PER_PERIOD, _SHORTEST_ROUND_SECONDS), _LONGEST_ROUND_SECONDS
            )
            sweeps, pruned = now >= self._next_sweep, log.span()[0]
            prune_in_passing(log, now - keep, 2 * gap, self._check, sweeps=sweeps)
            if sweeps and log.span()[0] > pruned:
                self._next_sweep = now + _SECONDS_BETWEEN_SWEEPS
        return gap

    def _check(self) -> None:
        if self._engine.stopped or not self._engine.active:
            raise _Stopped
