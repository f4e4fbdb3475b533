"""Keeps one client's alias online at the project's server, through server restarts.

Clients also launch `callboard mcp` only to look at it, as `claude mcp list` does. So a client keeps
its alias online from the start, but locks out the others only at its first tool call.
"""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from callboard.actors.errors import CallboardError
from callboard.actors.messages import OPERATOR
from callboard.server.project.autostart import ensure_server
from callboard.server.project.client import Client, find_server
from callboard.server.project.home import Home, ServerInfo
from callboard.server.project.tokens import Kind, TokenRefused, TokenStore

from .conversations import OWN_ALIAS
from .tool_list import Tools, record_tools

_WATCH_SECONDS = 1
_PRESENCE_SECONDS = 2  # how long the server has to answer


class AgentConnection:
    """Blocking, and safe to call from several threads."""

    def __init__(
        self,
        home: Home,
        alias: str,
        *,
        groups: list[str],
        config: str | None,
        report: Callable[[str], None],
    ) -> None:
        self.home = home
        self.alias = alias
        self.config = config
        self.report = report
        self.tools: Tools | None = None  # the server's own, once it has joined
        self.has_taken_over = False
        self._groups = groups
        self._tokens = TokenStore(home)
        self._secret = ""
        self._joining = threading.Lock()
        self._using_token = threading.Lock()
        self._left = threading.Event()
        self._in_use = ExitStack()

    def join(self) -> Tools:
        """Put the alias on the board, starting a server if need be. Safe to repeat."""
        with self._joining:
            if self.tools is None:
                server = ensure_server(self.home, self.config, self.report)
                with self._tokens.temporary(OPERATOR, Kind.OPERATOR) as secret:
                    card = {"alias": self.alias, "groups": self._groups}
                    Client(self.home, secret).post("/api/peers", card)
                with self._using_token:
                    self._secret = self._secret or self._issue(exclusive=False)
                request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
                tools = Client(self.home, self._secret).post("/mcp", request)["result"]["tools"]
                record_tools(self.home, server, tools)
                self._warn_of_other_config(server)
                self.tools = tools
                threading.Thread(target=self._keep_online, daemon=True).start()
            return self.tools

    def take_over(self) -> list[str]:
        """Lock out the alias's other clients, once. Returns what the user should be told."""
        self.join()
        with self._using_token:
            if self.has_taken_over or self._left.is_set():
                return []
            self._check_token()
            # By a lock and not a token, since a client that is killed leaves its token behind.
            was_in_use = self.home.is_locked(lock := f"alias-{self.alias}")
            earlier, self._secret = self._secret, self._issue(exclusive=True)
            self.has_taken_over = True
            self._tokens.discard(earlier)
            self._in_use.enter_context(self.home.lock(lock, shared=True))
        taken = f"another running client was {self.alias}, and is now locked out. {OWN_ALIAS}"
        return [taken] if was_in_use else []

    def secret(self) -> str:
        """Raises `TokenRefused` once this client is locked out."""
        self._tokens.check(self._secret)
        return self._secret

    def leave(self) -> None:
        """The server refuses this from one that is locked out, so its successor stays online."""
        self._left.set()
        with self._using_token, self._in_use:
            if not self._secret or not self.home.tokens.exists():
                return
            with suppress(CallboardError):
                own = self._tokens.check(self._secret)
                others = [t for t in self._tokens.live() if t.alias == own.alias and t != own]
                if self.has_taken_over or not others:
                    self._tell_presence(online=False)
            self._tokens.discard(self._secret)

    def _keep_online(self) -> None:
        """Until locked out. It starts no server, or one could never be stopped."""
        told, due, pause = None, 0.0, 0.0
        while not self._left.wait(pause):
            pause = _WATCH_SECONDS
            with self._using_token:
                if self._left.is_set():
                    return
                try:
                    self._check_token()
                    # Another client of the alias takes it offline as it goes.
                    state = find_server(self.home), self._attachments()
                    if state != told or time.monotonic() >= due:
                        renewal = self._tell_presence(online=True)["lease_seconds"] / 3
                        told, due = state, time.monotonic() + renewal
                    pause = min(pause, due - time.monotonic())
                except TokenRefused as error:
                    self._in_use.close()
                    self.report(str(error))
                    return
                except (CallboardError, OSError):
                    told = None

    def _check_token(self) -> None:
        """A client that has called no tool yet is not locked out: it gets a new token."""
        try:
            self._tokens.check(self._secret)
        except TokenRefused as error:
            if self.has_taken_over or error.reason != "replaced":
                raise
            self._tokens.discard(self._secret)
            self._secret = self._issue(exclusive=False)

    def _issue(self, *, exclusive: bool) -> str:
        return self._tokens.issue(self.alias, Kind.ATTACHMENT, exclusive=exclusive)

    def _attachments(self) -> list[str]:
        tokens = self._tokens.live()
        return [t.hash for t in tokens if (t.alias, t.kind) == (self.alias, Kind.ATTACHMENT)]

    def _tell_presence(self, *, online: bool) -> Any:
        client = Client(self.home, self._secret)
        return client.post("/api/presence", {"online": online}, timeout=_PRESENCE_SECONDS)

    def _warn_of_other_config(self, server: ServerInfo) -> None:
        if not self.config:
            return
        from callboard.server.project.config_source import config_name

        if config_name(self.config) != (server.config and config_name(server.config)):
            self.report(
                f"warning: --config {self.config} is not in force, since the server was already "
                f"running with {server.config or 'the config in its log'}: to change that, run "
                f"callboard down, then callboard serve {self.config}"
            )
