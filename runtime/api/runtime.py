"""`Runtime` and `AsyncRuntime`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from callboard.cluster.settings import Cluster
from callboard.core.base import validation
from callboard.core.config.board import ConfigSource
from callboard.core.engine.drivers.asyncio_loop import LoopDriver
from callboard.core.engine.drivers.threads import ThreadDriver, drive
from callboard.core.engine.effects import Driver
from callboard.core.engine.timers import Timers
from callboard.core.log.location import LogPath
from callboard.core.operations.board import RuntimeOperations

from .assemble import open_runtime
from .job import awaitable_job, blocking_job
from .methods import awaitable, blocking
from .session import AsyncSession, PlainDefSession, Session

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

_Sync = RuntimeOperations[Session]
_Async = RuntimeOperations[AsyncSession]


class _Base:
    _driver: Callable[[int, Timers], Driver]
    _session_classes: tuple[type, type]

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        log: LogPath | None = None,
        clock: Callable[[], float] | None = None,
        durability: str = "disk",
        workers: int = 32,
        cluster: str | Sequence[str] | Cluster | None = None,
        node: str | None = None,
        tracer_provider: "TracerProvider | None" = None,
    ) -> None:
        """With no `config`, an existing `log` keeps its last one. With no `log`, all is in memory.

        `log` is a file, or a `postgresql://` URL that any number of processes may open.
        `durability="process"` skips a file's fsync. `workers` bounds the threads that run handlers.
        With `cluster`, a NATS URL or a `Cluster`, it is the `node` named of a wider board.
        With OpenTelemetry's `tracer_provider`, it makes spans, and a job is one trace.
        """
        timers = Timers(None if clock is None else validation.function("clock", clock))
        driver = self._driver(validation.whole("workers", workers, 1), timers)
        self._operations: RuntimeOperations[Any] = open_runtime(
            config,
            driver,
            timers,
            self._session_classes,
            log=log,
            durability=durability,
            cluster=cluster,
            node=node,
            tracer_provider=tracer_provider,
        )

    @property
    def active(self) -> bool:
        """This process runs the handlers. On a log in PostgreSQL, the others stand by."""
        engine = self._operations.engine
        return engine.active and not engine.stopped


class Runtime(_Base):
    """A board, for blocking code. Every method is safe from any thread."""

    _driver = ThreadDriver
    _session_classes = Session, Session
    _drive = staticmethod(drive)

    join = blocking(_Sync.join)
    peers = blocking(_Sync.peers)
    pins = blocking(_Sync.pins)
    held = blocking(_Sync.held)
    release = blocking(_Sync.release)
    reject = blocking(_Sync.reject)
    dead_letters = blocking(_Sync.dead_letters)
    retry = blocking(_Sync.retry)
    retry_job = blocking(_Sync.retry_job)
    job = blocking_job(_Sync.job)
    jobs = blocking(_Sync.jobs)
    cancel = blocking(_Sync.cancel)
    pause = blocking(_Sync.pause)
    resume = blocking(_Sync.resume)
    raise_budget = blocking(_Sync.raise_budget)
    withdraw = blocking(_Sync.withdraw)
    forget = blocking(_Sync.forget)
    usage = blocking(_Sync.usage)
    configure = blocking(_Sync.configure)
    scope = blocking(_Sync.scope)
    mount = blocking(_Sync.mount)
    bind = blocking(_Sync.bind)
    subscribe = blocking(_Sync.subscribe)
    settle = blocking(_Sync.settle)
    nodes = blocking(_Sync.nodes)
    evict = blocking(_Sync.evict)
    close = blocking(_Sync.close)

    @property
    def operator(self) -> Session:
        """The mailbox of the person in charge."""
        session: Session = self._operations.operator
        return session

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.close(0) if failure else self.close()


class AsyncRuntime(_Base):
    """`Runtime`, with every method awaited. A handler runs on the loop that called `join`."""

    _driver = LoopDriver
    _session_classes = PlainDefSession, AsyncSession

    join = awaitable(_Async.join)
    peers = awaitable(_Async.peers)
    pins = awaitable(_Async.pins)
    held = awaitable(_Async.held)
    release = awaitable(_Async.release)
    reject = awaitable(_Async.reject)
    dead_letters = awaitable(_Async.dead_letters)
    retry = awaitable(_Async.retry)
    retry_job = awaitable(_Async.retry_job)
    job = awaitable_job(_Async.job)
    jobs = awaitable(_Async.jobs)
    cancel = awaitable(_Async.cancel)
    pause = awaitable(_Async.pause)
    resume = awaitable(_Async.resume)
    raise_budget = awaitable(_Async.raise_budget)
    withdraw = awaitable(_Async.withdraw)
    forget = awaitable(_Async.forget)
    usage = awaitable(_Async.usage)
    configure = awaitable(_Async.configure)
    scope = awaitable(_Async.scope)
    mount = awaitable(_Async.mount)
    bind = awaitable(_Async.bind)
    subscribe = awaitable(_Async.subscribe)
    settle = awaitable(_Async.settle)
    nodes = awaitable(_Async.nodes)
    evict = awaitable(_Async.evict)
    close = awaitable(_Async.close)

    @property
    def operator(self) -> AsyncSession:
        """The mailbox of the person in charge."""
        session: AsyncSession = self._operations.operator
        return session

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        await (self.close(0) if failure else self.close())


def board_operations_of(runtime: Runtime | AsyncRuntime) -> RuntimeOperations[Any]:
    """For callboard's own code, which needs more than the public methods."""
    return runtime._operations  # noqa: SLF001
