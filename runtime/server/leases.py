"""Which outside agents are online. Each holds its session on a lease that every call renews.

Where processes share a log, each has its own leases, and an agent is online while any has one.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import anyio
from attrs import define

from callboard.actors.commands import Join
from callboard.actors.config import Budget
from callboard.actors.errors import AliasTaken, ClusterError
from callboard.api.served import ServedBoard
from callboard.api.session import AsyncSession
from callboard.core.base.logger import logger
from callboard.server.project.tokens import Kind, Token, Tokens

AGENTS = frozenset((Kind.AGENT, Kind.ATTACHMENT))
DEFAULT_BUDGET = Budget(turns=120, per_seconds=3600.0)


@define(eq=False)
class Lease:
    session: AsyncSession
    renewed_at: float
    calls: int = 0  # in progress, such as long polls


class Leases:
    def __init__(self, board: ServedBoard, tokens: Tokens, seconds: float) -> None:
        self.seconds = seconds
        self._board = board
        self._tokens = tokens
        self._leases: dict[str, Lease] = {}
        self._joining = asyncio.Lock()

    async def acquire(self, token: Token) -> Lease:
        """Keeps the token's alias online until `release`, and for `seconds` after that."""
        lease = self._lease_of(token.alias) or await self._new_lease(token)
        lease.calls += 1
        return lease

    def release(self, lease: Lease) -> None:
        lease.calls -= 1
        lease.renewed_at = self._board.now()

    async def enrol(self, alias: str, groups: Iterable[str]) -> None:
        """Put an alias on the board and add to its groups, without bringing it online."""
        async with self._joining:
            with anyio.CancelScope(shield=True):
                await self._enrol(alias, groups)

    async def enrol_tokens(self) -> None:
        """Make every agent that has a token addressable. A token's groups are added only once."""
        # A `callboard mcp` token can outlive its client, so it does not add an alias to a new log.
        due = [
            token
            for token in self._tokens.live()
            if (token.groups and not token.enrolled)
            or (token.kind is Kind.AGENT and not self._knows(token.alias))
        ]
        groups: dict[str, list[str]] = {}
        for token in due:
            groups.setdefault(token.alias, []).extend(self._allowed_groups(token))

        async def enrol(alias: str) -> None:
            try:
                await self._enrol(alias, groups[alias])
            except AliasTaken:
                logger.warning("token_for_embedded_session", alias=alias)
            except ClusterError:  # the broker is away, so its first call will have to enrol it
                logger.warning("token_not_enrolled", alias=alias)

        async with self._joining:
            await asyncio.gather(*map(enrol, groups))  # together, so that they share commits
        if done := [token.hash for token in due if token.groups and not token.enrolled]:
            await asyncio.to_thread(self._tokens.mark_enrolled, done)

    async def dismiss(self, aliases: Iterable[str]) -> None:
        for alias in list(aliases):
            if lease := self._leases.pop(alias, None):
                await lease.session.close()

    async def go_offline(self, token: Token) -> None:
        """Other processes may have leases for it too, and this one none."""
        if self._board.process and self._board.is_online(token.alias):
            with suppress(AliasTaken):  # it is the program's own session
                lease = self._lease_of(token.alias) or await self._new_lease(token)
                await self._board.close_everywhere(lease.session)
        await self.dismiss([token.alias])

    async def stop_all(self) -> None:
        await self.dismiss(self._leases)

    async def dismiss_revoked(self) -> None:
        """With its last token revoked, an agent cannot come back, so its lease means nothing."""
        revoked = {t.alias for t in self._tokens.current().values() if t.ended == "revoked"}
        await self.dismiss(revoked - {token.alias for token in self._tokens.live()})

    async def dismiss_expired(self) -> None:
        cutoff = self._board.now() - self.seconds
        for alias, lease in list(self._leases.items()):
            if not lease.calls and lease.renewed_at <= cutoff and self._leases.get(alias) is lease:
                await self.dismiss([alias])

    def _lease_of(self, alias: str) -> Lease | None:
        lease = self._leases.get(alias)
        return None if lease is None or self._board.has_ended(lease.session) else lease

    def _knows(self, alias: str) -> bool:
        return self._board.view.card(alias) is not None

    async def _new_lease(self, token: Token) -> Lease:
        async with self._joining:
            # Abandoned halfway, a join would leave a session online that nobody holds.
            with anyio.CancelScope(shield=True):
                if not self._lease_of(token.alias):
                    groups = None if self._knows(token.alias) else self._allowed_groups(token)
                    session = await self._join(token.alias, groups)
                    self._leases[token.alias] = Lease(session, self._board.now())
        return self._leases[token.alias]

    async def _enrol(self, alias: str, groups: Iterable[str]) -> None:
        card = self._board.view.card(alias)
        declared = card.groups if card else ()
        added = [name for name in dict.fromkeys(groups) if name not in declared]
        # A group that the config has since forbidden must not block the new ones.
        kept = [name for name in declared if self._board.view.may_declare(alias, name)]
        wanted = (*kept, *added) if added else None
        if lease := self._lease_of(alias):
            if wanted:
                await lease.session.update(groups=wanted)
        else:
            await (await self._join(alias, wanted)).close()

    async def _join(self, alias: str, groups: tuple[str, ...] | None) -> AsyncSession:
        try:
            return await self._board.join(Join(alias, groups=groups, default_budget=DEFAULT_BUDGET))
        except AliasTaken:
            if alias not in self._board.view.aliases(local=True):
                raise
            raise AliasTaken(
                f"{alias} is a session of the program that serves this board, and a token cannot "
                "take it over: use another alias"
            ) from None

    def _allowed_groups(self, token: Token) -> tuple[str, ...]:
        allowed = tuple(g for g in token.groups if self._board.view.may_declare(token.alias, g))
        if forbidden := [name for name in token.groups if name not in allowed]:
            logger.warning("token_groups_not_allowed", alias=token.alias, groups=forbidden)
        return allowed
