"""Who is on the board, and when a standby may take over."""

from callboard.core.engine.sharing import PATIENCE_SECONDS
from callboard.core.log.postgres.seat import Roll

BEAT_SECONDS = 1.0
# How long the active process must have been silent: if its connection is gone, and if it is not.
DEAD_SECONDS = 3.0
FROZEN_SECONDS = 15.0
SURE_SECONDS = 2.5  # so for this long after it began a beat, nobody else can be active
# After the database was away, everyone has been silent. These let the others connect again.
_GRACE_TO_TAKE_OVER = 2.0
_GRACE_TO_STRIKE_OFF = 10.0


def has_successor(roll: Roll) -> bool:
    others = roll.others.values()
    return any(p.has_handlers and p.is_connected and p.silent < FROZEN_SECONDS for p in others)


def present(roll: Roll, connected_for: float) -> set[int]:
    """The other processes, less those that have been silent for longer than a call waits."""
    is_early = connected_for < _GRACE_TO_STRIKE_OFF
    return {id for id, p in roll.others.items() if is_early or p.silent <= PATIENCE_SECONDS}


def silence_to_take_over(
    roll: Roll, id: int, *, has_handlers: bool, connected_for: float
) -> float | None:
    """If process `id` may take over, how long the active one must then have been silent."""
    if not has_handlers and has_successor(roll):
        return None
    if roll.active in (None, id):
        return 0.0
    active = roll.others.get(roll.active or 0)
    needed = FROZEN_SECONDS if active and active.is_connected else DEAD_SECONDS
    return needed if roll.active_silent >= needed and connected_for >= _GRACE_TO_TAKE_OVER else None
