"""Reading the sessions: their cards, groups, pins, pauses and stored state."""

from collections.abc import Collection

from attrs import evolve, frozen

from ..activity import activity_of, waiting_on
from ..archive.rows import Kind
from ..card import Card, Inbound, Policy
from ..config import Group
from ..jobs import StateChange
from ..messages import OPERATOR
from ..outcomes import Peer, Pin
from ..session.store import Store
from .base import BaseView


@frozen
class SessionStatus:
    """A session that lives on this node, or the operator."""

    online: bool
    waiting: int
    held: int
    most_held: int | None
    paused: bool
    path: str | None
    inbound: Inbound | None


class SessionsView(BaseView):
    def aliases(self, *, local: bool = False) -> Collection[str]:
        """Every peer's or, if `local`, those of this node's sessions and the operator."""
        return (self._sessions if local else self._directory.members).keys()

    def peer(self, alias: str) -> Peer | None:
        member = self._directory.members.get(alias)
        if member is None:
            return None
        activity, since = activity_of(self._state, alias)
        return Peer(
            alias,
            member.card,
            member.online,
            len(self._mailbox(alias)),
            member.node,
            activity=activity,
            since=since,
            waiting_on=waiting_on(self._state, alias),
            pause_detail=self._router.pause_details.get(alias, ""),
        )

    def node_of(self, alias: str) -> str | None:
        """The other node that it lives on."""
        member = self._directory.members.get(alias)
        return member.node if member else None

    def peers(self) -> list[Peer]:
        return [peer for alias in sorted(self.aliases()) if (peer := self.peer(alias))]

    def processes(self) -> set[str]:
        """Those that have a session with no handler, or wait for a reply outside a handler."""
        members, asks = self._directory.members.values(), self._router.asks.values()
        return {process for each in members for process in each.processes}.union(
            *(ask.processes for ask in asks)
        )

    def card(self, alias: str) -> Card | None:
        member = self._directory.members.get(alias)
        return member.card if member else None

    def session(self, alias: str) -> SessionStatus | None:
        session = self._sessions.get(alias)
        if session is None:
            return None
        return SessionStatus(
            online=session.online,
            waiting=len(session.mailbox),
            held=len(session.held),
            most_held=session.limits.held,
            paused=session.mailbox.paused or session.mailbox.operator_paused,
            path=session.path,
            inbound=session.inbound,
        )

    def group(self, name: str) -> Group | None:
        return self._directory.group(name)

    def group_names(self) -> list[str]:
        return self._directory.group_names()

    def groups_of(self, alias: str) -> tuple[str, ...]:
        return self._directory.groups_of(alias)

    def members_of(self, group: str) -> Collection[str]:
        return self._directory.members_of(group).keys()

    def reached_by(self, alias: str, name: str) -> tuple[str, ...]:
        group = self.group(name)
        return self._directory.neighbours(name, group, alias) if group else ()

    def may_declare(self, alias: str, group: str) -> bool:
        return self._directory.allows(alias, group)

    def pins(self, alias: str) -> list[Pin]:
        """Those of its groups that its inbound policy lets through, by group and then name.

        The operator sees them all.
        """
        table, session = self._router.pins, self._sessions.get(alias)
        inbound = session.inbound if session and alias != OPERATOR else None
        return [
            kept.pin
            for group in sorted(table.groups if alias == OPERATOR else self.groups_of(alias))
            for _, kept in sorted(table.of(group).items())
            if inbound is None
            or kept.forced
            or alias in (kept.pin.sender, *kept.released_to)
            or inbound.policy_for(kept.pin.sender, kept.sender_groups) is Policy.ACCEPT
        ]

    def is_paused(self, alias: str) -> bool:
        """By the operator, alone or with the whole board."""
        return self._router.is_paused(alias)

    def pause_detail(self, alias: str) -> str:
        """Why it is paused, if that is for a model with no price. The operator resumes it."""
        return self._router.pause_details.get(alias, "")

    def is_anyone_paused(self) -> bool:
        return bool(self._router.operator_paused)

    def paused_by_operator(self) -> list[str]:
        """`callboard` stands for the whole board."""
        return sorted(self._router.operator_paused)

    def is_hidden_from(self, account: str | None, alias: str) -> bool:
        """The session has served only another account, so its very name may be that one's."""
        member = self._directory.members.get(alias)
        return bool(account and member and member.account not in (None, "", account))

    # With a `conversation_id`, these four read `session.conversation`.

    def state_keys(self, alias: str, conversation: str = "") -> list[str]:
        return list(self._store(alias, conversation).texts)

    def state_text(self, alias: str, key: str, conversation: str = "") -> tuple[str | None, int]:
        """A value as JSON, and its version."""
        store = self._store(alias, conversation)
        return store.texts.get(key), store.versions.get(key, 0)

    def state_change(
        self, alias: str, key: str, text: str | None, read: int | None, conversation: str = ""
    ) -> StateChange:
        change = self._store(alias, conversation).change_to(key, text, read)
        return evolve(change, conversation=conversation) if conversation else change

    def state_excess(
        self, alias: str, texts: dict[str, str | None], conversation: str = ""
    ) -> str | None:
        return self._store(alias, conversation).excess(texts)

    def has_memory(self, conversation: str) -> bool:
        """Some session keeps something under this `conversation_id`, here or in the archive."""
        if any(conversation in session.conversations for session in self._sessions.values()):
            return True
        archive = self._archive_with(Kind.CONVERSATION)
        return bool(archive and archive.conversation(conversation))

    def lacks_memory(self, alias: str, conversation: str) -> bool:
        """It was idle at a pruned log's base, and so only that log's own board has it."""
        return bool(self._store(alias, conversation).archived_in)

    def _store(self, alias: str, conversation: str) -> Store:
        session = self._sessions.get(alias)
        return session.store_of(conversation) if session else Store()
