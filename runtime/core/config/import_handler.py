"""Imports the handler that `module:function` names."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from callboard.actors.errors import BadArgument
from callboard.core.base import validation


def checked_handler(name: str, function: object) -> Callable[..., Any]:
    handler = validation.function(name, function, "session", "message")
    validation.is_async_function(handler)  # it refuses a generator function
    return handler


def import_handler(spec: str, folders: Sequence[Path]) -> Callable[..., Any]:
    module, _, name = spec.partition(":")
    module = module.removesuffix(".py")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise BadArgument(f"a handler is module:function, such as team:review, not {spec!r}")
    if not hasattr(imported := import_module(module, folders), name):
        raise BadArgument(f"the module {module} has no function {name}")
    return checked_handler(spec, getattr(imported, name))


def import_module(module: str, folders: Sequence[Path]) -> ModuleType:
    """From the first of `folders` that has it, or else as Python would."""
    paths = list(dict.fromkeys(str(folder.resolve()) for folder in folders))
    importlib.invalidate_caches()
    try:
        with _first_on_path(paths), _namesake_set_aside(module.partition(".")[0], paths):
            return importlib.import_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [f" at {f.filename}:{f.lineno}" for f in frames if f.name == "<module>"]
        raise BadArgument(
            f"could not import {module} from {' or '.join(paths)} "
            f"({type(error).__name__}{''.join(places[-1:])}: {error})"
        ) from error


@contextmanager
def _first_on_path(paths: list[str]) -> Iterator[None]:
    """Afterwards they stay at the end, for what a handler imports as it runs."""
    sys.path[:0] = paths
    try:
        yield
    finally:
        for path in paths:
            sys.path.remove(path)
        sys.path += [path for path in paths if path not in sys.path]


@contextmanager
def _namesake_set_aside(package: str, paths: list[str]) -> Iterator[None]:
    """Two folders may each have a `handlers.py`, and Python would keep giving the first."""
    wanted = PathFinder.find_spec(package, paths)
    loaded = getattr(sys.modules.get(package), "__file__", None)
    is_other = wanted and wanted.origin and loaded and Path(loaded).resolve() != Path(wanted.origin)
    if not is_other:
        yield
        return

    def take() -> dict[str, Any]:
        names = [name for name in sys.modules if name.partition(".")[0] == package]
        return {name: sys.modules.pop(name) for name in names}

    others = take()
    try:
        yield
    finally:
        take()
        sys.modules.update(others)
