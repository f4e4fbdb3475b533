"""Items kept for later, in memory up to a bound and then in a temporary file."""

import io
import pickle
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

from attrs import Factory, define

_T = TypeVar("_T")
_BATCH_BYTES = 1 << 16
_ITEM_BYTES = 300
TOOL_BYTES = 1000  # the `text_size` of a tool call, which is slow to measure


@define
class Scratch:
    """What any number of spools and of passes share."""

    file: IO[bytes] = Factory(io.BytesIO)
    room: int = 1 << 26  # about how many more bytes may stay in memory


class Spool(Generic[_T]):
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._batches: list[list[_T] | int] = []  # a number is an offset in the file
        self._batch: list[_T] = []
        self._size = self._held = 0

    def add(self, item: _T, text_size: int = 0) -> None:
        self._batch.append(item)
        self._size += _ITEM_BYTES + text_size
        if self._size >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        """Call it after the last item, where there are many spools."""
        scratch = self._scratch
        if self._size <= scratch.room:
            scratch.room -= self._size
            self._held += self._size
            self._batches.append(self._batch)
        else:
            self._batches.append(scratch.file.seek(0, 2))
            pickle.dump(self._batch, scratch.file)
        self._batch, self._size = [], 0

    def __iter__(self) -> Iterator[_T]:
        for batch in self._batches:
            if isinstance(batch, int):
                self._scratch.file.seek(batch)
                yield from pickle.load(self._scratch.file)
            else:
                yield from batch
        yield from self._batch

    def drain(self) -> Iterator[_T]:
        """A last pass, which gives its memory back."""
        yield from self
        self._scratch.room += self._held
        self._batches, self._batch, self._held = [], [], 0
