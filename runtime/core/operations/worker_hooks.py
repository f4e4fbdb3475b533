"""Notes, for the whole process, what `queued_work.py` and `context_choice.py` ask of workers."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import cache, wraps
from threading import Event
from typing import Any

from .context_choice import is_workers_task, started_by_worker
from .live_session import handling, inside_once
from .queued_work import note_waiter


def hook_workers() -> None:
    _hook_creation(Future)
    _hook_creation(Event)
    _hook_async_queues()


@cache
def hook_tasks(kind: Any) -> None:
    """For a class of event loop. A task that a worker starts has no loop on its own stack."""
    create = kind.create_task

    @wraps(create)
    def creating(loop: Any, *args: Any, **options: Any) -> Any:
        call = handling.get()
        if call and call.account() and options.get("context") is None and is_workers_task(call):
            options["context"] = copy_context()
            options["context"].run(started_by_worker.set, call)
        return create(loop, *args, **options)

    with suppress(TypeError):  # a compiled class cannot be changed
        kind.create_task = creating


def _hook_creation(kind: type[Any]) -> None:
    create = kind.__init__

    @wraps(create)
    def creating(self: Any, *args: Any, **options: Any) -> None:
        create(self, *args, **options)
        note_waiter(self)

    kind.__init__ = creating


def _hook_async_queues() -> None:
    """An asyncio future is made in C, so it is noted as it is queued."""
    put = asyncio.Queue.put_nowait

    @wraps(put)
    def putting(self: asyncio.Queue[Any], item: Any) -> None:
        if inside_once.get():
            note_waiter(item)
        put(self, item)

    asyncio.Queue.put_nowait = putting  # type: ignore[method-assign]
