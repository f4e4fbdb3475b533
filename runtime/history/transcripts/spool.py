"""Items kept in a temporary file, so that a transcript is parsed once and never held in memory."""

import pickle
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

_T = TypeVar("_T")
_BATCH_BYTES = 1 << 16
_ITEM_BYTES = 100


class Spool(Generic[_T]):
    """Any number of spools and of passes may share one file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: list[int] = []
        self._batch: list[_T] = []
        self._size = 0

    def add(self, item: _T, text_size: int = 0) -> None:
        self._batch.append(item)
        self._size += _ITEM_BYTES + text_size
        if self._size >= _BATCH_BYTES:
            self._offsets.append(self._file.seek(0, 2))
            pickle.dump(self._batch, self._file)
            self._batch, self._size = [], 0

    def __iter__(self) -> Iterator[_T]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield from pickle.load(self._file)
        yield from self._batch
