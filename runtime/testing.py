"""For tests of a team: a clock that they move, scenarios, and reruns of a log."""

from .base.clock import ManualClock
from .rerun.call import NotRecorded
from .rerun.result import Difference, RerunResult
from .rerun.run import rerun
from .scenario.result import Failure, ScenarioResult
from .scenario.runner import run_scenario

__all__ = [
    "Difference",
    "Failure",
    "ManualClock",
    "NotRecorded",
    "RerunResult",
    "ScenarioResult",
    "rerun",
    "run_scenario",
]
