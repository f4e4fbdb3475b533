"""A small JSON record in the state folder, which the hooks of several clients share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from cattrs.errors import BaseValidationError
from cattrs.preconf.json import make_converter

from callboard.server.project.home import Home

_T = TypeVar("_T")
_JSON = make_converter()


class StateFile(Generic[_T]):
    """`kind` is an attrs class with a default for each field."""

    def __init__(self, home: Home, name: str, kind: type[_T]) -> None:
        self._home, self._name, self._kind = home, name, kind
        self._path = home.path / f"{name}.json"

    def read(self) -> _T:
        try:
            return _JSON.loads(self._path.read_bytes(), self._kind)
        except (FileNotFoundError, ValueError, TypeError, BaseValidationError):
            return self._kind()

    @contextmanager
    def editing(self) -> Iterator[_T]:
        """Changes are saved if the block ends well."""
        with self._home.lock(self._name):
            record = self.read()
            before = _JSON.unstructure(record)
            yield record
            if (after := _JSON.unstructure(record)) != before:
                with self._home.replacing(self._path, after):
                    pass
