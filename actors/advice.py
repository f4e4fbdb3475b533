"""Wording for a way out that only the operator can take.

The operator reads other sessions' refusals too, in the log and the console, and so do a job's
callers. So none says to ask the operator.
"""

from .messages import OPERATOR


def operator_can(reader: str, action: str) -> str:
    """The start of a sentence, for an `action` such as "raise it"."""
    return f"You can {action}" if reader == OPERATOR else f"The operator can {action}"
