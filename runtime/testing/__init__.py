"""For tests of a team: a clock that they move, scenarios, and reruns of a log."""

from callboard.core.base.clock import ManualClock

from .rerunning.call import NotRecorded
from .rerunning.result import Difference, RerunResult
from .rerunning.run import rerun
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
