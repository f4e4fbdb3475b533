"""One admitted request, and the long polls among them, which can be cut short."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
from attrs import define
from starlette.requests import Request
from starlette.types import Receive

from callboard.server.project.tokens import Token, Tokens

from ..leases import Lease
from ..shared_tokens import SharedTokens
from .errors import cancelled, stopping

_T = TypeVar("_T")

CALL = "callboard.call"  # its key in the ASGI scope
LONGEST_WAIT = 50


@define(eq=False)
class AuthedRequest:
    token: Token
    receive: Receive  # the body has been read, so all that can come is a disconnect
    body: bytes = b""
    lease: Lease | None = None
    cancelled: bool = False


def authed_request(request: Request) -> AuthedRequest:
    call: AuthedRequest = request.scope[CALL]
    return call


class Polls:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self.stopping = False
        self._open: dict[anyio.CancelScope, AuthedRequest] = {}

    def __len__(self) -> int:
        return len(self._open)

    async def run(self, call: AuthedRequest, poll: Awaitable[_T]) -> _T:
        """The poll is abandoned if its client cancels or hangs up, its token ends or we stop.

        One with nobody behind it would keep its agent online, and mark new mail as read.
        """
        with anyio.CancelScope() as scope:
            hung_up = asyncio.ensure_future(call.receive())
            hung_up.add_done_callback(lambda done: None if done.cancelled() else scope.cancel())
            self._open[scope] = call
            if self.stopping:
                scope.cancel()
            try:
                result = await poll
            finally:
                del self._open[scope]
                hung_up.cancel()
        if isinstance(self._tokens, SharedTokens) and not scope.cancelled_caught:
            await self._tokens.refresh()  # it may just have been revoked in another process
        self._tokens.check_hash(call.token.hash)
        if scope.cancelled_caught:
            raise cancelled() if call.cancelled else stopping()
        return result

    def end(self, whose: Callable[[Token], bool]) -> None:
        for scope, call in list(self._open.items()):
            if whose(call.token):
                scope.cancel()

    def cancel(self, call: AuthedRequest) -> None:
        call.cancelled = True
        for scope, polling in list(self._open.items()):
            if polling is call:
                scope.cancel()

    def stop(self) -> None:
        self.stopping = True
        self.end(lambda _: True)
