"""Notes, for the whole process, what `queued_work.py` and `shared_workers.py` ask of workers."""

import asyncio
from contextlib import suppress
from contextvars import copy_context
from functools import cache, wraps
from typing import Any

from .live_session import handling, inside_once
from .queued_work import SIGNALS, note_waiter, signals_in
from .shared_workers import inherited_sign, sign_of_task


def hook_workers() -> None:
    for kind in SIGNALS:
        if kind is not asyncio.Future:
            _hook_creation(kind)
    _hook_async_queues()


@cache
def hook_tasks(kind: Any) -> None:
    """For a class of event loop. A task that a worker starts has no loop on its own stack."""
    create = kind.create_task

    @wraps(create)
    def creating(loop: Any, *args: Any, **options: Any) -> Any:
        call = handling.get() if options.get("context") is None else None
        if call and call.account() and (sign := sign_of_task(call)):
            options["context"] = copy_context()
            options["context"].run(inherited_sign.set, (call.id, sign))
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
        for signal in signals_in(item) if inside_once.get() else ():
            if isinstance(signal, asyncio.Future):
                note_waiter(signal)
        put(self, item)

    asyncio.Queue.put_nowait = putting  # type: ignore[method-assign]
