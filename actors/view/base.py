"""What every part of the view reads, and the facts of the board as a whole."""

from ..archive.rows import ArchiveReader, Kind
from ..config import Config
from ..jobs import Subject
from ..oracle.bound_names import BoundNames
from ..oracle.catalog import Catalog
from ..session.mailbox import Mailbox
from ..state import BoardState

_NO_MAIL = Mailbox()


class BaseView:
    def __init__(self, state: BoardState) -> None:
        self.archive: ArchiveReader | None = None
        self.read_from(state)

    def read_from(self, state: BoardState) -> None:
        self._state = state
        self._router = state.router
        self._directory = state.router.directory
        self._sessions = state.sessions

    @property
    def n(self) -> int:
        """The number of the last record."""
        return self._state.n

    @property
    def at(self) -> float:
        return self._state.at

    @property
    def clock_offset(self) -> float:
        return self._router.clock_offset

    @property
    def config(self) -> Config:
        return self._router.config

    @property
    def catalog(self) -> Catalog:
        return self.config.catalog or Catalog()

    @property
    def bound(self) -> BoundNames:
        return self._router.bound

    def sizes(self) -> dict[str, int]:
        members, sessions = self._directory.members, self._sessions.values()
        return {
            "sessions": len(members),
            "sessions_online": sum(member.online for member in members.values()),
            "mail_waiting": sum(len(session.mailbox) for session in sessions),
            "mail_held": sum(len(session.held) for session in sessions),
            "dead_letters": len(self._router.dead),
        }

    def count_sends(self) -> int:
        """Those that the state remembers."""
        return len(self._router.recent_sends)

    def joined_in(self, alias: str) -> int | None:
        """The record since which a session has been on the board."""
        session = self._sessions.get(alias)
        return session.since if session else None

    def erasing(self) -> dict[int, Subject]:
        """What has been forgotten and may still be in the log, by the record that forgot it."""
        return {int(n): subject for n, subject in self._router.erasing.items()}

    def _archive_with(self, kind: Kind) -> ArchiveReader | None:
        return self.archive if kind in self._router.archive.kinds else None

    def _mailbox(self, alias: str) -> Mailbox:
        session = self._sessions.get(alias)
        return session.mailbox if session else _NO_MAIL
