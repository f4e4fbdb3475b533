"""Credentials. Only their hashes are stored, and each look-up in a folder sees its latest file."""

import hashlib
import json
import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TypeVar

from attrs import asdict, evolve, field, frozen

from callboard.actors.errors import BadArgument, CallboardError
from callboard.actors.messages import OPERATOR
from callboard.actors.names import group_of, session_alias_of

from .home import Home, HomeError

_T = TypeVar("_T")
DAMAGED = (ValueError, TypeError, KeyError)
_MOST_ENDED = 500  # kept, so that their holders can be told why


class Kind(StrEnum):
    AGENT = "agent"
    ATTACHMENT = "attachment"  # an agent's, held by `callboard mcp`
    WAIT = "wait"
    OPERATOR = "operator"


class TokenRefused(CallboardError):
    """`reason` is `unknown_token`, `revoked`, `replaced` or `expired`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def _group_names(groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(group_of, groups)))


@frozen(kw_only=True)
class Token:
    hash: str
    alias: str
    kind: Kind = field(converter=Kind)
    groups: tuple[str, ...] = field(default=(), converter=_group_names)
    issued: float
    expires: float | None = None
    ended: str | None = None  # `revoked` or `replaced`
    enrolled: bool = False  # a server has put its groups on the card

    @property
    def id(self) -> str:
        return self.hash[:12]


def _hash(secret: str) -> str:
    # A secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens(ABC):
    """The rules, wherever the tokens are kept."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock

    @abstractmethod
    def current(self) -> dict[str, Token]:
        """By hash. It is the same object for as long as they are unchanged."""

    @abstractmethod
    def edit(self, change: Callable[[dict[str, Token]], _T]) -> _T:
        """`change` edits them in place, and is called again if someone else was quicker."""

    def issue(
        self,
        alias: str,
        kind: Kind = Kind.AGENT,
        *,
        groups: Iterable[str] = (),
        seconds: float | None = None,
        exclusive: bool = True,
    ) -> str:
        """A new secret, which is not stored. An `exclusive` attachment ends its alias's others."""
        if kind is not Kind.OPERATOR:
            alias = session_alias_of(alias)
        elif alias != OPERATOR:
            raise BadArgument(f"an operator's token is for the alias {OPERATOR!r}, not {alias!r}")
        secret, now = f"cb_{secrets.token_urlsafe(32)}", self._clock()
        expires = None if seconds is None else now + seconds
        new = Token(
            hash=_hash(secret), alias=alias, kind=kind, groups=groups, issued=now, expires=expires
        )

        def add(tokens: dict[str, Token]) -> None:
            if kind is Kind.ATTACHMENT and exclusive:
                end(tokens, lambda old: (old.alias, old.kind) == (alias, kind), "replaced")
            tokens[new.hash] = new

        self.edit(add)
        return secret

    @contextmanager
    def temporary(self, alias: str, kind: Kind, *, seconds: float | None = 120) -> Iterator[str]:
        """A secret for one block. `seconds` bounds its life should this process be killed."""
        secret = self.issue(alias, kind, seconds=seconds)
        try:
            yield secret
        finally:
            self.discard(secret)

    def discard(self, secret: str) -> None:
        """Forget a token that its holder has finished with."""
        self.edit(lambda tokens: tokens.pop(_hash(secret), None))

    def revoke(self, name: str) -> list[Token]:
        """End the token with this id, or all those of this alias. Returns those that it ended."""
        name = name.strip().lower()
        if not any(name in (token.id, token.alias) for token in self.live()):
            return []
        return self.edit(lambda tokens: end(tokens, lambda t: name in (t.id, t.alias), "revoked"))

    def mark_enrolled(self, hashes: Collection[str]) -> None:
        def mark(tokens: dict[str, Token]) -> None:
            for hash in tokens.keys() & hashes:
                tokens[hash] = evolve(tokens[hash], enrolled=True)

        self.edit(mark)

    def live(self) -> list[Token]:
        """Oldest first."""
        return [t for t in self.current().values() if not t.ended and not self._expired(t)]

    def check(self, secret: str) -> Token:
        """The token that has this secret, or `TokenRefused`, which says why not."""
        return self.check_hash(_hash(secret))

    def check_hash(self, hash: str) -> Token:
        token = self.current().get(hash)
        if token is None:
            raise TokenRefused(
                "unknown_token",
                "this board does not know that token: its operator issues one with "
                "`callboard token ALIAS`",
            )
        if token.ended == "replaced":
            raise TokenRefused(
                "replaced",
                f"another client has attached as {token.alias}, which locks this one out: "
                "give each client its own alias (Codex's terminals share one unless it has "
                "--no-daemon), or restart this one to take the alias back",
            )
        if token.ended or self._expired(token):
            reason = "revoked" if token.ended else "expired"
            whose = "--operator" if token.kind is Kind.OPERATOR else token.alias
            raise TokenRefused(
                reason,
                f"this token for {token.alias} is {reason}: on the server, "
                f"`callboard token {whose}` issues a new one",
            )
        return token

    def _expired(self, token: Token) -> bool:
        return token.expires is not None and token.expires <= self._clock()

    def _to_save(self, tokens: dict[str, Token]) -> dict[str, object]:
        ended = [hash for hash, t in tokens.items() if t.ended or self._expired(t)]
        for hash in ended[:-_MOST_ENDED]:
            del tokens[hash]
        return {"tokens": [asdict(token) for token in tokens.values()]}


def tokens_in(saved: str | bytes) -> dict[str, Token]:
    """Raises one of `DAMAGED`."""
    return {entry["hash"]: Token(**entry) for entry in json.loads(saved)["tokens"]}


class TokenStore(Tokens):
    """Those in a state folder."""

    def __init__(self, home: Home, clock: Callable[[], float] = time.time) -> None:
        super().__init__(clock)
        self.home = home
        self._path = os.fspath(home.tokens)
        self._cached: tuple[object, dict[str, Token]] = None, {}

    def current(self) -> dict[str, Token]:
        try:
            status = os.stat(self._path)
            stamp = status.st_ino, status.st_mtime_ns, status.st_size
        except FileNotFoundError:
            stamp = None
        cached = self._cached
        if stamp != cached[0]:
            cached = self._cached = stamp, self._read()
        return cached[1]

    def _read(self) -> dict[str, Token]:
        try:
            return tokens_in(self.home.tokens.read_bytes())
        except FileNotFoundError:
            return {}
        except DAMAGED as error:
            raise HomeError(
                f"{self._path} is damaged ({error}): delete it, and issue the tokens again"
            ) from error

    def edit(self, change: Callable[[dict[str, Token]], _T]) -> _T:
        with self.home.lock("tokens"):
            result = change(tokens := self._read())
            with self.home.replacing(self.home.tokens, self._to_save(tokens)):
                return result


def end(tokens: dict[str, Token], matches: Callable[[Token], bool], why: str) -> list[Token]:
    found = [token for token in tokens.values() if not token.ended and matches(token)]
    for token in found:
        del tokens[token.hash]  # to the end, so that the latest to end are the last forgotten
        tokens[token.hash] = evolve(token, ended=why)
    return found
