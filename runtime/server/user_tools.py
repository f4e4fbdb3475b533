"""`serve --tools module:name`: the user's `Views`, or a function that binds a catalog's tools."""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from callboard.actors.errors import BadArgument
from callboard.api.runtime import AsyncRuntime
from callboard.core.views.views import Views

Setup = Views | Callable[[Any], Any]


class Bindings:
    """Stands for the board in a plain `def`, which could not await the real one's `bind`."""

    def __init__(self) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}

    def bind(self, name: str, function: Callable[..., Any]) -> None:
        self.functions[name] = function


def import_setup(spec: str) -> Setup:
    module, _, name = spec.partition(":")
    module = module.removesuffix(".py")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise BadArgument(
            f"--tools takes module:function or module:views, such as shop:views, not {spec!r}"
        )
    sys.path.insert(0, os.getcwd())
    with blaming(f"--tools could not import {module}"):
        setup: Setup | None = getattr(importlib.import_module(module), name, None)
    if not (isinstance(setup, Views) or callable(setup)):
        raise BadArgument(f"--tools: the module {module} has no function {name}, nor such a Views")
    return setup


async def run_setup(setup: Setup, board: AsyncRuntime) -> None:
    if isinstance(setup, Views):
        await board.mount(setup)
        return
    with blaming("the function of --tools failed"):
        if inspect.iscoroutinefunction(setup):
            await setup(board)
        else:
            setup(bindings := Bindings())
            for name, function in bindings.functions.items():
                await board.bind(name, function)


@contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        elsewhere = frame.filename == __file__ or frame.filename.startswith("<")
        place = "" if elsewhere else f" ({frame.filename}, line {frame.lineno})"
        raise BadArgument(f"{what}: {type(error).__name__}: {error}{place}") from error
