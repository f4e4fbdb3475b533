"""`once`: work that a handler does only once for a message, however often it is handed over."""

import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any

from attrs import frozen

from callboard.actors import commands as cmd
from callboard.actors.errors import BadArgument
from callboard.base import validation
from callboard.engine.effects import CallUserCode, Operation

from .live_board import LiveBoard
from .live_session import MOST_STEPS, HandlerCall, inside_once

MOST_RESULT_BYTES = 4_000_000
MOST_BYTES_PER_MESSAGE = 32_000_000


@frozen
class _ToAwait:
    awaitable: Awaitable[Any]


def once(
    live: LiveBoard, alias: str, call: HandlerCall, name: str, function: Callable[[], Any]
) -> Operation[Any]:
    engine, is_async = live.engine, live.driver.is_async(function)
    with engine.lock:
        engine.catch_up()
        call.check()
        if (use := call.next_use(name)) is None:
            raise BadArgument(
                f"one message may have {MOST_STEPS} sends and uses of once: split the work"
            )
        recorded = engine.view.remembered(alias, call.id, use)
    if recorded:
        yield from engine.committed()
        return recorded[0]

    outer = inside_once.get()
    inside_once.set(inner := f"{use}/")
    with engine.lock:
        call.open_once += (inner,)
    try:
        value = yield CallUserCode(
            function if is_async else _called, () if is_async else (function,), is_async
        )
        if isinstance(value, _ToAwait):  # as from a lambda, which holds no thread while it waits
            value = yield CallUserCode(lambda: value.awaitable, (), True)
    finally:
        with engine.lock:
            call.open_once = tuple(each for each in call.open_once if each != inner)
            if call.on_wait:  # a wait may be all that is left
                call.on_wait()
        inside_once.set(outer)

    text = validation.json_text(f"the result of once({name!r})", value)
    size = len(text.encode())
    with engine.lock:
        total = size + engine.view.remembered_bytes(alias, call.id)
        if size > MOST_RESULT_BYTES or total > MOST_BYTES_PER_MESSAGE:
            raise BadArgument(
                f"the result of once({name!r}) has {size} bytes. One may have {MOST_RESULT_BYTES}, "
                f"and those of one message {MOST_BYTES_PER_MESSAGE}: put it in a file"
            )
        if call.current:
            engine.execute(
                cmd.Remember(alias, id=call.id, name=use, result=json.loads(text), size=size)
            )
    yield from engine.committed()
    return json.loads(text)  # the same as a later hand-over would get


def _called(function: Callable[[], Any]) -> Any:
    value = function()
    return _ToAwait(value) if inspect.isawaitable(value) else value
