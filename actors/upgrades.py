"""Moving a board's state to a later revision of the rules.

An earlier release's snapshot lacks what later rules keep, while applying its records would supply
some of that. Each step here resets those parts, so that both ways lead to the same state.
"""

from collections import OrderedDict

from .router.loss_tracking import count_dead_letters_as_lost
from .router.state import RouterState
from .router.steps import Question, Shelf, StepResult, Steps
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


def _to_3(state: BoardState) -> None:
    router, jobs = state.router, state.router.jobs
    router.keys, router.job_keys = OrderedDict(router.job_keys | router.keys), {}
    for used in router.keys.values():
        sent = router.sent(used.outcome.id)
        used.job = jobs.outermost(sent.job if sent else used.outcome.id)
    jobs.retryable, jobs.with_parent, jobs.stopped_bytes = OrderedDict(), {}, 0
    jobs.spanning = {}
    for job in jobs.running.values():
        job.keys, job.charge_keys, job.shelved, job.unsent = [], {}, {}, []
    router.steps = {
        name: _by_order(router, steps)
        for name, steps in router.steps.items()
        if (steps.used or steps.results) and name not in router.shelf.jobs
    }
    router.shelf, router.work.losses = Shelf(), {}
    count_dead_letters_as_lost(router)
    causes = {sent.cause for sent in router.recent_sends.values()}
    for id, sent in router.recent_sends.items():
        sent.led_on = id in causes
    for session in state.sessions.values():
        session.mailbox.losers.clear()
        session.since = 0
    for pins in router.pins.groups.values():
        for kept in pins.values():
            kept.job = None


def _by_order(router: RouterState, steps: Steps) -> Steps:
    results = {use: StepResult(result.value) for use, result in steps.results.items()}
    kept = Steps(steps.used, steps.reply_bytes, results, steps.result_bytes, by_order=True)
    for key, used in steps.used.items():
        sent = router.sent(used.outcome.id)
        if sent and sent.unanswered_ask and not (used.reply or used.ended):
            kept.questions[used.outcome.id] = Question(used.outcome.deliveries[0].alias, key, 0)
    return kept


_STEPS = {2: _to_2, 3: _to_3}
