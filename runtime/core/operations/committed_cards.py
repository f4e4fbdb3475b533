"""Each session's last committed card. `Session.card` is a property, so it cannot wait."""

from collections import deque

from callboard.actors.card import Card
from callboard.core.engine.engine import Engine


class CommittedCards:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.read_anew()

    def read_anew(self) -> None:
        """Call it under the lock, when the board has nothing that is not committed."""
        engine = self._engine
        self._cards = {peer.alias: peer.card for peer in engine.view.peers() if not peer.node}
        self._changes: deque[tuple[int, str, Card | None]] = deque()  # by record number

    def note_change(self, alias: str) -> None:
        """Call it under the lock, right after the command that changed the card."""
        self._changes.append((self._engine.view.n, alias, self._engine.view.card(alias)))
        self._apply_committed()

    def get(self, alias: str) -> Card:
        with self._engine.lock:
            self._apply_committed()
            return self._cards.get(alias) or Card()

    def _apply_committed(self) -> None:
        journal, changes = self._engine.journal, self._changes
        while changes and not (journal and changes[0][0] > journal.committed):
            _, alias, card = changes.popleft()
            if card is None:
                self._cards.pop(alias, None)
            else:
                self._cards[alias] = card
