"""The ASGI app: its routes, and how it starts and stops."""

import asyncio
import contextvars
import os
import re
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route, Router, request_response
from starlette.types import ASGIApp, Receive, Scope, Send

from callboard.actors.errors import BadArgument, CallboardError
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.core.base import validation
from callboard.core.base.logger import logger
from callboard.core.log.location import Database
from callboard.server.project.defaults import LEASE_SECONDS, MAX_REQUEST_BYTES, REQUESTS_PER_MINUTE
from callboard.server.project.home import AlreadyServing, Home, ServerInfo
from callboard.server.project.tokens import Kind, TokenStore

from .config_status import ConfigStatus
from .http.auth import Authenticator
from .http.errors import HttpError, refusal_of, response_to, stopping
from .http.guards import AllowedHosts, RateLimiter
from .http.long_polls import Polls
from .leases import AGENTS, Leases
from .routes.agent import AgentApi
from .routes.console import Console
from .routes.mcp import Endpoint
from .routes.metrics import Metrics
from .routes.operator import Handler, OperatorApi
from .routes.stream import StreamRoute
from .shared_tokens import SharedTokens

_CHECK_SECONDS = 0.25
_SHARED_SECONDS = 1.0  # how often an idle server asks the database for changes to its tokens


def create_app(
    board: AsyncRuntime,
    *,
    home: str | os.PathLike[str] | None = None,
    url: str | None = None,
    allowed_hosts: Iterable[str] = (),
    allowed_origins: Iterable[str] = (),
    lease: float = LEASE_SECONDS,
    max_request_bytes: int = MAX_REQUEST_BYTES,
    requests_per_minute: int | None = REQUESTS_PER_MINUTE,
) -> "App":
    """An ASGI app that lets the holders of the tokens in `home` join `board`.

    If the board's log is in PostgreSQL, so are its tokens, and any process can take any request.
    `url` is where this machine reaches the app. With it, `callboard` commands find the app too.
    """
    if not isinstance(board, AsyncRuntime):
        raise BadArgument(f"create_app needs an AsyncRuntime, not {type(board).__name__}")
    if not validation.amount("lease", lease):
        raise BadArgument("a lease of 0 would keep every agent offline: give it some seconds")
    if requests_per_minute is not None:
        validation.whole("requests_per_minute", requests_per_minute, 1)
    return App(
        board,
        Home.find(home),
        None if url is None else _plain_url(url),
        AllowedHosts(allowed_hosts, allowed_origins),
        RateLimiter(requests_per_minute),
        lease,
        validation.whole("max_request_bytes", max_request_bytes, 1),
    )


class App:
    """Get one from `create_app`. It runs once, on one event loop, and never closes the board.

    It starts with `async with`, the ASGI lifespan or its first request, whichever comes first,
    because a framework gives a mounted app no lifespan.
    """

    def __init__(
        self,
        runtime: AsyncRuntime,
        home: Home,
        url: str | None,
        hosts: AllowedHosts,
        rates: RateLimiter,
        lease: float,
        most_bytes: int,
    ) -> None:
        self._board = board = ServedBoard(runtime)
        self._database = database = board.log if isinstance(board.log, Database) else None
        self._shared = shared = SharedTokens(database, home) if database else None
        tokens = shared or TokenStore(home)
        self._is_announced = False
        board.note_state_folder(home.path)
        self._home = home
        self._url = url
        self._hosts = hosts
        self._polls = polls = Polls(tokens)
        self._leases = leases = Leases(board, tokens, lease)
        self._metrics = metrics = Metrics(board, polls)
        self._auth = Authenticator(board, tokens, leases, polls, rates=rates, most_bytes=most_bytes)
        self._endpoint = Endpoint(board, leases, polls, metrics, shared, most_bytes)
        self.config_status = ConfigStatus()
        self._console = console = Console(board, self.config_status, polls)
        self._task: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._closing = asyncio.Event()

        self._router = Router(
            redirect_slashes=False, default=_no_such_route, lifespan=self._lifespan
        )
        agent = AgentApi(board, leases, polls)
        self._add(None, "/mcp", AGENTS, self._endpoint)
        self._add(None, "/mcp/", AGENTS, self._endpoint)
        self._add("GET", "/api/wait", {*AGENTS, Kind.WAIT}, request_response(agent.wait))
        self._add("POST", "/api/charges", {*AGENTS, Kind.WAIT}, request_response(agent.charges))
        self._add("POST", "/api/presence", AGENTS, request_response(agent.presence))
        self.add_operator_routes(OperatorApi(runtime, leases, polls).routes())
        self._add("GET", "/api/stream", {Kind.OPERATOR}, StreamRoute(runtime, tokens, polls))
        self._add(None, "/", None, _root)
        self._add("GET", "/console", None, request_response(console.page))
        self._add("GET", "/api/console", {Kind.OPERATOR}, request_response(console.update))
        for name, handler in console.lookups().items():
            self._add("GET", f"/api/console/{name}", {Kind.OPERATOR}, request_response(handler))
        self._add("GET", "/healthz", None, request_response(_healthy))
        self._add("GET", "/metrics", None, request_response(metrics.scrape))

    def add_operator_routes(self, routes: Iterable[tuple[str, str, Handler]]) -> None:
        for method, path, handler in routes:
            self._add(method, path, {Kind.OPERATOR}, request_response(handler))

    def drain(self) -> None:
        """End the long polls and streams, and refuse new requests, so that a server can stop."""
        self._polls.stop()

    async def __aenter__(self) -> Self:
        if self._task is None:
            # In a context of its own: it outlives the request that may be starting it.
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        await self._ready.wait()
        if self._task.done():
            self._task.result()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Outside agents go offline, and keep their cards and mail."""
        self.drain()
        self._closing.set()
        if self._task:
            await self._task

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._router(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        try:
            self._hosts.check(Headers(scope=scope))
            if self._polls.stopping or self._board.stopped:
                raise stopping()
            if not self._ready.is_set():
                await self.__aenter__()
            await self._router(scope, receive, send)
        except CallboardError as error:
            refused = refusal_of(error)
            self._metrics.count_refused_request(refused.reason)
            await response_to(refused)(scope, receive, send)
        return None

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        async with self:
            yield

    def _add(
        self, method: str | None, path: str, kinds: Collection[Kind] | None, route: ASGIApp
    ) -> None:
        methods = [method] if method else None
        self._router.routes.append(Route(path, self._auth.guarded(kinds, route), methods=methods))

    async def _run(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._console.close)
                if self._shared:
                    stack.push_async_callback(asyncio.to_thread, self._shared.close)
                self._announce(stack)
                await stack.enter_async_context(self._endpoint.manager.run())
                failing = await self._check_leases(False)
                self._ready.set()
                while not self._closing.is_set() and not self._board.stopped:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._closing.wait(), _CHECK_SECONDS)
                    failing = await self._check_leases(failing)
                    with suppress(AlreadyServing, OSError):
                        self._announce(stack)
                await self._leases.stop_all()
        finally:
            self.drain()
            self._ready.set()

    def _announce(self, stack: AsyncExitStack) -> None:
        """Of the workers that share a log and a folder, one does it. Another follows it."""
        if self._is_announced or not self._url:
            return
        log = self._database.without_passwords() if self._database else None
        try:
            stack.enter_context(self._home.claimed())
        except AlreadyServing:
            other = self._home.running_server()  # none if it is starting or stopping
            if not log or (other and other.log != log):
                raise
        else:
            info = ServerInfo(url=self._url, pid=os.getpid(), config=None, log=log, cwd=os.getcwd())
            stack.enter_context(self._home.announcing(info))
            self._is_announced = True

    async def _check_leases(self, was_failing: bool) -> bool:
        """Whether it failed. A failure that lasts is logged once."""
        try:
            if self._shared:
                await self._shared.refresh(max_age=_SHARED_SECONDS, patient=False)
            await self._leases.dismiss_expired()
            await self._auth.follow_tokens()
        except (CallboardError, OSError) as error:
            if not was_failing and not self._board.stopped:
                logger.error("upkeep_failed", detail=str(error))
            return True
        return False


def _plain_url(url: str) -> str:
    if not re.fullmatch(r"http://[\w.:\[\]-]+(/[\w./-]*)?", validation.text("url", url), re.ASCII):
        raise BadArgument(
            f"url must be plain HTTP, such as http://127.0.0.1:8000/board, not {url!r}"
        )
    return url.rstrip("/")


async def _healthy(request: Request) -> JSONResponse:
    return JSONResponse({"ok": True})


async def _root(scope: Scope, receive: Receive, send: Send) -> None:
    """A browser goes to the console, by a relative address that holds under a mount path."""
    route = RedirectResponse("console") if scope["method"] in ("GET", "HEAD") else _no_such_route
    await route(scope, receive, send)


async def _no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    raise HttpError(404, "no_such_route", "there is nothing at this path: agents connect to /mcp")
