"""Starts the threads that a runtime keeps for as long as it is open."""

import threading
from collections.abc import Callable

from callboard.actors.errors import CallboardError


def start_own_thread(run: Callable[[], object], name: str) -> None:
    try:
        threading.Thread(target=run, name=name, daemon=True).start()
    except RuntimeError as error:
        raise CallboardError(
            f"cannot open a runtime, because its thread {name} could not start ({error}): "
            "end other threads, or raise the system's limit on threads"
        ) from error
