"""The library's logger. It goes through the standard `callboard` logger, and never holds a body."""

import logging
import traceback

import structlog

_standard = logging.getLogger("callboard")
_standard.addHandler(logging.NullHandler())

logger = structlog.stdlib.BoundLogger(
    _standard,
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.processors.KeyValueRenderer(key_order=["event"]),
    ],
    context={},
)


def where(error: BaseException) -> dict[str, str]:
    """An exception's type and frames. Its text is left out, since that may quote a message."""
    frames = traceback.extract_tb(error.__traceback__)[-8:]
    return {
        "error": type(error).__name__,
        "stack": " > ".join(f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames),
    }
