"""A forked child has a copy of its parent's runtimes, without their threads. It may use none."""

import os
from typing import Protocol
from weakref import WeakSet


class _Inherited(Protocol):
    def disown(self) -> None:
        """Called in the child, where any lock may be held for ever by a thread that is gone."""


_inherited: WeakSet[_Inherited] = WeakSet()


def disown_in_children(part: _Inherited) -> None:
    _inherited.add(part)


def never_finalize(value: object) -> None:
    """Keep it past the interpreter's exit, when even a global's objects are closed."""
    import ctypes  # slow to import, and only a child needs it

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _disown_all() -> None:
    for part in list(_inherited):
        part.disown()
    _inherited.clear()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_disown_all)
