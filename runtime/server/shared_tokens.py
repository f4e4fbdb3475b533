"""The tokens that a server accepts when other processes share its log.

They are the database's. Commands on the server's own machine, such as `callboard mcp` and the
hooks, run inside agent programs and are never given the database's password. They go on issuing
tokens in the state folder:

- One that a command uses for a moment, to call this server, is accepted from there.
- An attachment is copied to the database, so that it can be listed, revoked and locked out from
  anywhere. If it ends there, it ends in the folder too.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from callboard.core.engine.sharing import PATIENCE_SECONDS
from callboard.core.log.location import Database
from callboard.core.log.tables import DatabaseAway
from callboard.server.project.home import Home
from callboard.server.project.tokens import Kind, Token, Tokens, TokenStore, end

_T = TypeVar("_T")
_RETRY_SECONDS = 1.0
_Tokens = dict[str, Token]


class SharedTokens(Tokens):
    """Look-ups see what was last refreshed, so they never block. `edit` and `close` do."""

    def __init__(self, database: Database, home: Home) -> None:
        from callboard.server.project.database_tokens import DatabaseTokens  # psycopg is an extra

        super().__init__()
        self.on_word: Callable[[str], object] = lambda word: None  # called on the loop
        self._heard: list[str] = []
        self._shared = DatabaseTokens(database, self._heard.append)
        self._folder = TokenStore(home)
        self._lock = threading.Lock()
        self._sources: tuple[_Tokens, _Tokens] = {}, {}
        self._tokens: _Tokens = {}
        self._attached: set[str] = set()  # the hashes of the folder's attachments
        self._in_use: set[str] = set()  # of those, the ones that have called a tool
        self._refreshing: asyncio.Task[None] | None = None
        self._began_at = 0.0

    def current(self) -> _Tokens:
        return self._tokens

    def edit(self, change: Callable[[_Tokens], _T]) -> _T:
        result = self._shared.edit(change)
        self._read()
        return result

    def close(self) -> None:
        self._shared.close()

    async def refresh(self, *, max_age: float = 0, patient: bool = True) -> None:
        """Requests that come together share one query. They wait for a database that is away."""
        asked_at = time.monotonic()
        while True:
            task = self._refreshing
            if task is None or (task.done() and self._began_at < asked_at - max_age):
                self._began_at = time.monotonic()
                task = self._refreshing = asyncio.create_task(self._refresh())
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
            is_recent = self._began_at >= asked_at - max_age
            try:
                await asyncio.shield(task)
                if is_recent:
                    return
            except DatabaseAway:
                if not patient or time.monotonic() > asked_at + PATIENCE_SECONDS:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
                max_age = asked_at - time.monotonic() + _RETRY_SECONDS

    async def tell(self, word: str) -> None:
        """Each process hears it as it next refreshes."""
        await asyncio.to_thread(self._shared.tell, word)

    async def lock_out_others(self, token: Token) -> None:
        """At its first tool call, an attachment ends those of its alias on other machines."""
        if token.hash not in self._attached or token.hash in self._in_use:
            return

        def is_rival(other: Token) -> bool:
            is_alike = (other.alias, other.kind) == (token.alias, token.kind)
            return is_alike and other.hash not in self._attached

        def replace(tokens: _Tokens) -> None:
            if (own := tokens.get(token.hash)) and not own.ended:
                end(tokens, is_rival, "replaced")

        await asyncio.to_thread(self.edit, replace)
        self._in_use.add(token.hash)

    async def _refresh(self) -> None:
        await asyncio.to_thread(self._read)
        while self._heard:
            self.on_word(self._heard.pop(0))

    def _read(self) -> None:
        with self._lock:
            self._shared.refresh()
            shared, local = self._shared.current(), self._local()
            if (shared, local) == self._sources:
                return
            attached = {hash: t for hash, t in local.items() if t.kind is Kind.ATTACHMENT}
            if attached or self._attached:
                self._shared.edit(partial(self._copy, attached))
                shared = self._shared.current()
                self._end_in_folder(attached, shared)
            self._attached = set(attached)
            self._in_use &= self._attached
            brief = {hash: t for hash, t in local.items() if t.expires is not None}
            self._sources, self._tokens = (shared, local), brief | shared

    def _local(self) -> _Tokens:
        """None if the folder is another board's."""
        server = self._folder.home.last_server()
        is_ours = server and server.log == self._shared.database.without_passwords()
        return self._folder.current() if is_ours else {}

    def _copy(self, attached: _Tokens, shared: _Tokens) -> None:
        for hash in self._attached - attached.keys():  # its client has gone
            shared.pop(hash, None)
        for hash, token in attached.items():
            known = shared.get(hash)
            if (token.ended and known and not known.ended) or not (token.ended or known):
                shared[hash] = token

    def _end_in_folder(self, attached: _Tokens, shared: _Tokens) -> None:
        known = (shared[hash] for hash, t in attached.items() if hash in shared and not t.ended)
        if ended := {token.hash: token for token in known if token.ended}:
            self._folder.edit(lambda own: own.update({h: ended[h] for h in own if h in ended}))
