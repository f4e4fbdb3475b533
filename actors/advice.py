"""Wording for a way out that only the operator can take.

The operator reads other sessions' refusals too, in the log and the console, and so do a job's
callers. So none says to ask the operator.
"""

from math import ceil, inf

from .messages import OPERATOR


def operator_can(reader: str, action: str) -> str:
    """The start of a sentence, for an `action` such as "raise it"."""
    return f"You can {action}" if reader == OPERATOR else f"The operator can {action}"


def for_spent_budget(reader: str, wait: float) -> str:
    """`wait` is the seconds until some of it is free again."""
    return f"Wait {ceil(wait)} s" if wait < inf else operator_can(reader, "raise it")
