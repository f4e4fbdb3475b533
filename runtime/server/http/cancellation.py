"""`notifications/cancelled`, which the SDK cannot act on where there are no protocol sessions."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import Any

from ..shared_tokens import SharedTokens
from .long_polls import AuthedRequest, Polls


class Cancellations:
    """A request id means something only beside its token, so no agent can cancel another's."""

    def __init__(self, polls: Polls, shared: SharedTokens | None) -> None:
        self._polls = polls
        self._shared = shared
        self._in_progress: dict[AuthedRequest, str] = {}
        if shared:
            shared.on_word = self._cancel

    @asynccontextmanager
    async def watching(self, call: AuthedRequest) -> AsyncIterator[None]:
        """Carries out a cancellation, or lets a tool call be cancelled while the block lasts."""
        match _parsed(call.body):
            case {"method": "tools/call", "id": str() | int() as id}:
                self._in_progress[call] = _key(call, id)
            case {
                "method": "notifications/cancelled",
                "params": {"requestId": str() | int() as id},
            }:
                if not self._cancel(key := _key(call, id)) and self._shared:
                    await self._shared.tell(key)  # another process may have that call
        try:
            yield
        finally:
            self._in_progress.pop(call, None)

    def _cancel(self, key: str) -> bool:
        found = [call for call, its in self._in_progress.items() if its == key]
        for call in found:
            self._polls.cancel(call)
        return bool(found)


def _key(call: AuthedRequest, id: str | int) -> str:
    return sha256(f"{call.token.hash} {id}".encode(errors="replace")).hexdigest()


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None  # the SDK tells the client what is wrong with it
