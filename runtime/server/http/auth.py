"""Checks each request's token against the kinds that its route takes."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import partial

from attrs import frozen
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callboard.api.served import ServedBoard
from callboard.server.project.tokens import Kind, Token, Tokens

from ..leases import Leases
from ..shared_tokens import SharedTokens
from . import guards
from .errors import HttpError
from .long_polls import CALL, AuthedRequest, Polls

_WRONG_KIND = {
    Kind.AGENT: "an agent's token cannot do this: only the operator can",
    Kind.ATTACHMENT: "an agent's token cannot do this: only the operator can",
    Kind.WAIT: "this token can only wait for mail",
    Kind.OPERATOR: "the operator's token is not an agent's: issue one with `callboard token ALIAS`",
}


class Authenticator:
    def __init__(
        self,
        board: ServedBoard,
        tokens: Tokens,
        leases: Leases,
        polls: Polls,
        *,
        rates: guards.RateLimiter,
        most_bytes: int,
    ) -> None:
        self._board = board
        self._tokens = tokens
        self._shared = tokens if isinstance(tokens, SharedTokens) else None
        self._leases = leases
        self._polls = polls
        self._rates = rates
        self._most_bytes = most_bytes
        self._followed: dict[str, Token] | None = None
        self._following = asyncio.Lock()

    def guarded(self, kinds: Collection[Kind] | None, route: ASGIApp) -> ASGIApp:
        """`None` lets anyone in."""
        return _Guarded(partial(self._admit, kinds) if kinds else self._admit_anyone, route)

    async def follow_tokens(self) -> None:
        """Act on any change to the token store: end revoked polls, and enrol new agents."""
        if self._tokens.current() is self._followed:
            return
        async with self._following:
            if (current := self._tokens.current()) is not self._followed:
                live = {token.hash for token in self._tokens.live()}
                self._polls.end(lambda token: token.hash not in live)
                await self._leases.dismiss_revoked()
                await self._leases.enrol_tokens()
                self._followed = current

    async def _refresh_tokens(self) -> None:
        if self._shared:
            await self._shared.refresh()

    async def _admit_anyone(self, scope: Scope, receive: Receive) -> Receive:
        address = scope.get("client") or ("",)
        self._rates.spend(f"@{address[0]}", self._board.now())
        return receive

    async def _admit(self, kinds: Collection[Kind], scope: Scope, receive: Receive) -> Receive:
        headers = Headers(scope=scope)
        secret = guards.bearer(headers)
        await self._refresh_tokens()
        token = self._tokens.check(secret)
        if token.kind not in kinds:
            raise HttpError(403, "forbidden", _WRONG_KIND[token.kind])
        self._rates.spend(token.alias, self._board.now())
        body = await guards.read_body(headers, receive, self._most_bytes)
        if body:
            await self._refresh_tokens()
        await self._board.catch_up()
        await self.follow_tokens()
        # The body may have been slow to come, and the token revoked meanwhile.
        scope[CALL] = AuthedRequest(self._tokens.check_hash(token.hash), receive, body)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay


@frozen
class _Guarded:
    _admit: Callable[[Scope, Receive], Awaitable[Receive]]
    _route: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            receive = await self._admit(scope, receive)
        except ClientDisconnect:
            await Response(status_code=400)(scope, receive, send)
        else:
            await self._route(scope, receive, send)
