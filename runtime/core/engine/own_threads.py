"""Starts the threads that a runtime keeps for as long as it is open."""

import threading
from collections.abc import Callable
from contextvars import Context

from callboard.actors.errors import CallboardError


def start_own_thread(run: Callable[[], object], name: str) -> None:
    try:
        start_without_context(run, name)
    except RuntimeError as error:
        raise CallboardError(
            f"cannot open a runtime, because its thread {name} could not start ({error}): "
            "end other threads, or raise the system's limit on threads"
        ) from error


def start_without_context(run: Callable[[], object], name: str) -> None:
    """The handler that happens to be running must not count as its starter, and stay in memory."""
    Context().run(threading.Thread(target=run, name=name, daemon=True).start)
