"""Moving a board's state to a later revision of the rules.

An earlier release's snapshot lacks what later rules keep, while applying its records would supply
some of that. Each step here resets those parts, so that both ways lead to the same state.
"""

from .state import BoardState


def upgrade(state: BoardState, revision: int) -> None:
    for later in range(state.router.revision + 1, revision + 1):
        if step := _STEPS.get(later):
            step(state)
        state.router.revision = later


def _to_2(state: BoardState) -> None:
    router = state.router
    router.pause_told = {}
    for summary in router.recent_sends.values():
        summary.unanswered_ask = False
    for member in router.directory.members.values():
        member.budget_paused, member.changed_at = False, 0.0
    for session in state.sessions.values():
        session.bursts, session.changed_at = {}, 0.0
        session.mailbox.turns_while_paused, session.mailbox.turn_charged = 0, False


_STEPS = {2: _to_2}
