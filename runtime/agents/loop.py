"""The one event loop on which all agent programs are driven, whichever runtime has their mail."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from functools import cache
from threading import Lock, Thread
from typing import Any, TypeVar

from callboard.core.engine.drivers.threads import LoopBridge

_T = TypeVar("_T")
_starting = Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    Thread(
        target=Context().run, args=[loop.run_forever], name="callboard-agents", daemon=True
    ).start()
    return loop


def run(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Block until it has run. A handler that waits here holds no worker."""
    with _starting:
        loop = _loop()
    return LoopBridge(loop).wait_for(coroutine)
