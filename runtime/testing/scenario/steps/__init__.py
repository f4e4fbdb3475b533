"""The steps of a scenario, by name."""

from callboard.core.config.load import Field

from ..declared_names import DeclaredNames
from . import board, jobs, mail, operations, tools
from .registry import StepKind

_WRITTEN = board.steps | jobs.steps | mail.steps | tools.steps
STEP_KINDS = _WRITTEN | {
    name: kind for name, kind in operations.steps.items() if name not in _WRITTEN
}


def kind_of(name: str, node: Field, names: DeclaredNames) -> StepKind:
    """`retry` is two steps: that of a job, and that of a dead letter."""
    return jobs.RETRY_JOB if name == "retry" and jobs.names_a_job(node, names) else STEP_KINDS[name]
