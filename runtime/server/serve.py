"""The server of `callboard serve` and `up`, from taking the state folder to a clean stop."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from attrs import asdict, frozen

from callboard.actors.errors import BadArgument
from callboard.actors.names import listed
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.core.config.board import load_config
from callboard.core.log.location import Location
from callboard.core.views.views import Views
from callboard.server.project.config_source import config_file
from callboard.server.project.home import DEFAULT_PORT, Home, ServerInfo
from callboard.server.project.log_source import log_name
from callboard.server.project.require_extra import MissingExtra

from . import listener
from .app import App, create_app
from .cluster_options import ClusterOptions
from .config_watcher import Reloader, Warnings, warnings_about
from .http.guards import AllowedHosts
from .routes.operator import Handler
from .user_tools import import_setup, run_setup

Report = Callable[[str], None]


@frozen(kw_only=True)
class Options:
    config: str | None
    log: Location
    durability: str
    host: str
    port: int | None
    tools: str | None
    tls_cert: Path | None
    tls_key: Path | None
    allow_host: list[str]
    allow_origin: list[str]
    lease: float
    max_request_bytes: int
    requests_per_minute: int  # 0 lifts the limit
    trace: bool = False
    clustering: ClusterOptions = ClusterOptions()  # noqa: RUF009 (frozen)

    def arguments(self, home: Home) -> Iterator[str]:
        """The command line for these options. With no --port, a server keeps its last one."""
        yield "serve"
        given = {"home": home.path, **asdict(self, recurse=False)}
        given.update(asdict(given.pop("clustering")), log=log_name(self.log))
        if "@" in (given["cluster"] or ""):  # no secret is stored: a restart needs the variable
            del given["cluster"]
        if given.pop("trace"):
            yield "--trace"
        for name, value in given.items():
            if name != "config" and value is not None and (name, value) != ("port", 0):
                values = value if isinstance(value, list) else [value]
                yield from (f"--{name.replace('_', '-')}={each}" for each in values)
        if self.config is not None:
            yield str(config_file(self.config) or self.config)


@frozen
class Server:
    board: AsyncRuntime
    info: ServerInfo
    _tasks: list[asyncio.Task[None]]

    async def until(self, stop: asyncio.Event) -> None:
        """Returns early if the server fails. Leaving `running` then raises why."""
        stopped = asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([stopped, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()


async def serve(
    options: Options, home: Home, report: Report, on_listening: Callable[[ServerInfo], None]
) -> None:
    """Returns after SIGTERM or SIGINT. The options are checked before anything is written."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running(options, home, report) as server:
        await asyncio.to_thread(on_listening, server.info)  # it may issue a token
        await server.until(stop)


@asynccontextmanager
async def running(
    options: Options,
    home: Home,
    report: Report,
    *,
    workers: int = 32,
    close_seconds: float = 10,
    warnings: Warnings = warnings_about,
    operator_routes: Iterable[tuple[str, str, Handler]] = (),
) -> AsyncIterator[Server]:
    """Serves until the block ends. Handlers then have `close_seconds` to finish.

    `warnings` is given the config, and each one that is reloaded.
    """
    path = config_file(options.config)
    reloader = Reloader(path, report, warnings) if path else None
    config = None if options.config is None else load_config(options.config)
    setup = import_setup(options.tools) if options.tools else None
    if isinstance(setup, Views) and config and config.catalog:
        raise BadArgument(
            "--tools names a Views and the config has tools, but a board has one catalog: "
            "remove tools from the config, or name a function that binds them"
        )
    certificate, cluster = _certificate(options), options.clustering.settings()
    AllowedHosts(options.allow_host, options.allow_origin)

    with (
        _tracing(options) as tracer_provider,
        home.claimed(),
        _listen(options, home, report) as sock,
    ):
        host = listener.local_host(sock)
        info = ServerInfo(
            url=f"{'https' if certificate else 'http'}://{host}:{sock.getsockname()[1]}",
            pid=os.getpid(),
            config=str(path) if path else options.config,
            log=log_name(options.log),
            cwd=os.getcwd(),
            arguments=list(options.arguments(home)),
            certificate=certificate,
        )
        async with AsyncRuntime(
            config,
            log=options.log,
            durability=options.durability,
            workers=workers,
            cluster=cluster,
            node=options.clustering.node,
            tracer_provider=tracer_provider,
        ) as board:
            ServedBoard(board).note_config_file(path)
            if setup:
                await run_setup(setup, board)
            if missing := ServedBoard(board).missing_tools():
                report(
                    f"warning: nothing runs {listed(missing)}, which an earlier run had: use "
                    "`serve --tools`, or take them out of the config's `tools` (`{tools: []}` "
                    "also drops mounted views)"
                )
            app = create_app(
                board,
                home=home.path,
                allowed_hosts=[host, options.host, *options.allow_host],
                allowed_origins=options.allow_origin,
                lease=options.lease,
                max_request_bytes=options.max_request_bytes,
                requests_per_minute=options.requests_per_minute or None,
            )
            app.add_operator_routes(operator_routes)
            for warning in warnings(ServedBoard(board).view.config):
                report(warning)
            async with app:
                with home.announcing(info):
                    async with _serving(board, app, sock, options, reloader) as tasks:
                        yield Server(board, info, tasks)
            await board.close(close_seconds)


@asynccontextmanager
async def _serving(
    board: AsyncRuntime, app: App, sock: socket.socket, options: Options, reloader: Reloader | None
) -> AsyncIterator[list[asyncio.Task[None]]]:
    """Gives the tasks that end only if something has failed."""
    web = listener.WebServer(app, options.tls_cert, options.tls_key)
    serving = asyncio.create_task(web.serve([sock]))
    watches = [asyncio.create_task(ServedBoard(board).raise_when_stopped())]
    if reloader:
        watches.append(asyncio.create_task(reloader.run(board, app.config_status)))
    try:
        yield [serving, *watches]
    finally:
        done = [watch for watch in watches if not watch.cancel()]
        app.drain()
        web.should_exit = True
        await serving
        for task in done:
            task.result()


def _tracing(options: Options) -> AbstractContextManager[Any]:
    if not options.trace:
        return nullcontext()
    try:
        from callboard.api.tracing.otlp import exporting
    except ModuleNotFoundError as error:
        raise MissingExtra(
            "--trace needs the otel extra: in callboard's source folder, run pip install '.[otel]'"
        ) from error
    return exporting()


def _certificate(options: Options) -> str | None:
    if options.tls_cert:
        return listener.own_certificate(options.tls_cert, options.tls_key)
    if options.tls_key:
        raise BadArgument("--tls-key needs --tls-cert too")
    return None


def _listen(options: Options, home: Home, report: Report) -> socket.socket:
    if options.port is not None:
        sock = listener.listen(options.host, options.port)
    else:
        last = home.last_server()
        usual = (urlsplit(last.url).port if last else None) or DEFAULT_PORT
        try:
            sock = listener.listen(options.host, usual)
        except listener.PortInUse:
            sock = listener.listen(options.host, 0)
            report(
                f"warning: port {usual} is in use, so clients that were given it need the new URL"
            )
    if not listener.is_loopback(sock):
        if not options.tls_cert:
            report("warning: tokens and mail cross the network unencrypted: see --tls-cert")
        if not options.allow_host:
            report("warning: other machines are refused unless --allow-host has the name they use")
    return sock
