"""Why a call to `execute` did not finish."""

import reprlib
from collections.abc import Iterable
from enum import StrEnum
from itertools import islice

_MOST_DETAILS = 5
_LONGEST_DETAIL = 500

_short = reprlib.Repr()
_short.maxstring = 120


class ExecutionReason(StrEnum):
    # The whole call was refused, and nothing ran.
    BAD_REFS = "bad_refs"
    UNKNOWN_REF = "unknown_ref"
    ATOMIC = "atomic"
    UNBOUND = "unbound"
    BAD_ARGS = "bad_args"
    REFUSED = "refused"  # by the operator
    # The call stopped on the way.
    OUT_OF_SCOPE = "out_of_scope"
    FAILED = "failed"


class ExecutionRefused(Exception):
    """Carries a refusal out of planning. Callers only ever see it as an `Execution`."""

    def __init__(self, reason: ExecutionReason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


class ArgumentsRefused(ValueError):
    """From a binding that could not convert its arguments, and so did not call its function."""


def refuse_any(reason: ExecutionReason, details: Iterable[str]) -> None:
    """Refuse with the first few details at once: each further try costs a model a turn."""
    if first := dict.fromkeys(islice(details, _MOST_DETAILS)):
        raise ExecutionRefused(reason, "; ".join(first))


def quoted(value: object) -> str:
    return _short.repr(value)


def clipped(text: str) -> str:
    """Other people's text, cut to a size that a model can afford and safe to encode."""
    if len(text) > _LONGEST_DETAIL:
        half = _LONGEST_DETAIL // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return text.encode(errors="replace").decode()
