"""`Job` and `AsyncJob`."""

import functools
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from contextlib import aclosing, closing
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from callboard.actors.outcomes import Update
from callboard.core.engine.effects import Operation
from callboard.core.operations.job import JobOperations
from callboard.core.operations.stream import StreamReader

from .methods import awaitable, blocking, in_context

_P = ParamSpec("_P")
_F = TypeVar("_F", bound=Callable[..., Any])


class _Base:
    def __init__(self, operations: JobOperations) -> None:
        self._operations = operations

    @property
    def id(self) -> str:
        """The id of its first message."""
        return self._operations.id

    def __eq__(self, other: object) -> bool:
        same_board = isinstance(other, _Base) and other._operations.live is self._operations.live
        return same_board and getattr(other, "id", None) == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


class Job(_Base):
    """One request and everything that it causes. Get one from `start` or `Runtime.job`."""

    def __init__(self, operations: JobOperations, drive: Callable[[Operation[Any]], Any]) -> None:
        super().__init__(operations)
        self._drive = drive

    result = blocking(JobOperations.result)
    status = blocking(JobOperations.status)
    cancel = blocking(JobOperations.cancel)
    retry = blocking(JobOperations.retry)

    def stream(self) -> Iterator[Update]:
        """All that it and its children have said so far, and then the rest, until it ends."""
        with closing(StreamReader(self._operations)) as reader:
            while updates := self._drive(in_context(self, reader.next())):
                yield from updates


class AsyncJob(_Base):
    """`Job`, with every method awaited."""

    result = awaitable(JobOperations.result)
    status = awaitable(JobOperations.status)
    cancel = awaitable(JobOperations.cancel)
    retry = awaitable(JobOperations.retry)

    async def stream(self) -> AsyncIterator[Update]:
        """All that it and its children have said so far, and then the rest, until it ends."""
        async with aclosing(stream_in_batches(self)) as batches:
            async for updates in batches:
                for update in updates:
                    yield update


async def stream_in_batches(
    job: AsyncJob, timeout: float | None = None
) -> AsyncGenerator[list[Update], None]:
    """The first is all that there is so far. A later one is empty if `timeout` has passed."""
    operations = job._operations  # noqa: SLF001
    driver, wait = cast(Any, operations.live.driver), cast(float | None, 0)
    with closing(StreamReader(operations)) as reader:
        while (updates := await driver.drive(in_context(job, reader.next(wait)))) is not None:
            yield updates
            wait = timeout


def blocking_job(
    operation: Callable[Concatenate[Any, _P], Operation[JobOperations]],
) -> Callable[Concatenate[Any, _P], Job]:
    """`blocking`, for an operation that gives a job."""

    def giving_job(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> Operation[Job]:
        return Job((yield from operation(self._operations, *args, **kwargs)), self._drive)

    @functools.wraps(blocking(operation))
    def method(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> Job:
        job: Job = self._drive(in_context(self, giving_job(self, *args, **kwargs)))
        return job

    return _returning_job(method)


def awaitable_job(
    operation: Callable[Concatenate[Any, _P], Operation[JobOperations]],
) -> Callable[Concatenate[Any, _P], Coroutine[Any, Any, AsyncJob]]:
    inner = awaitable(operation)

    @functools.wraps(inner)
    async def method(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> AsyncJob:
        return AsyncJob(await inner(self, *args, **kwargs))

    return _returning_job(method)


def _returning_job(method: _F) -> _F:
    shown = inspect.signature(method).replace(return_annotation="Job")
    method.__signature__ = shown  # type: ignore[attr-defined]
    return method
