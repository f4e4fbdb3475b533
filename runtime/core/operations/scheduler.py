"""Tells the board when a schedule's time has come. The board decides what that starts.

A schedule goes by the clock's own reading. The board's time stays ahead of that after a step back.
"""

from math import inf

from callboard.actors import commands as cmd
from callboard.actors.messages import CALLBOARD
from callboard.core.base.logger import logger
from callboard.core.config.schedules import latest_time, times_after
from callboard.core.engine.effects import Cancel
from callboard.core.engine.engine import Engine
from callboard.core.log.tables import DatabaseAway

_LONGEST_SLEEP_SECONDS = 60.0  # a timer does not count the time for which a machine is suspended
_RETRY_SECONDS = 1.0
_ROUNDING_SECONDS = 1e-6  # adding the offset and taking it away again may lose this much


class Scheduler:
    """Its methods are called under the engine's lock. In a standby, no time comes."""

    def __init__(self, engine: Engine) -> None:
        self.is_on = True  # if not, the times that pass are left to the next runtime
        self._engine = engine
        self._cancel_timer: Cancel = lambda: None
        engine.on_planned = self._run_due

    def stop(self) -> None:
        self._engine.planned_at = inf
        self._cancel_timer()

    def plan(self) -> None:
        self.stop()
        view = self._engine.view
        for name, schedule in view.config.schedules.items() if self.is_on else ():
            if time := next(times_after(schedule, view.schedule_since(name)), None):
                at = time.timestamp() + view.clock_offset
                self._engine.planned_at = min(self._engine.planned_at, at)
        self._set_timer()

    def note_clock_step(self) -> None:
        if self._engine.planned_at < inf:
            self.plan()

    def _set_timer(self) -> None:
        engine, timers = self._engine, self._engine.timers
        self._cancel_timer()
        if engine.active and engine.planned_at < inf:
            latest = timers.after(None if timers.virtual else _LONGEST_SLEEP_SECONDS)
            deadline = timers.at_clock_time(engine.planned_at).or_sooner(latest)
            self._cancel_timer = timers.call(deadline, self._on_timer)

    def _on_timer(self) -> None:
        with self._engine.lock:
            self._engine.catch_up()
            self._set_timer()

    def _run_due(self) -> None:
        engine, view = self._engine, self._engine.view
        for name, schedule in view.config.schedules.items():
            reading = engine.now - view.clock_offset + _ROUNDING_SECONDS
            if (due := latest_time(schedule, view.schedule_since(name), reading)) is None:
                continue
            try:
                why_not = engine.execute(cmd.RunSchedule(CALLBOARD, name, due))
            except DatabaseAway:  # its conversation may be in the archive
                engine.planned_at = engine.now + _RETRY_SECONDS
                return self._set_timer()
            if why_not:
                logger.warning("schedule_started_nothing", schedule=name, why=why_not)
        return self.plan()
