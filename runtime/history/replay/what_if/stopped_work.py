"""Work that a limit or a policy stopped, in the record or here, and the doubts that it raises."""

from callboard.actors import events as ev
from callboard.actors.config import Config
from callboard.actors.messages import OPERATOR, Reason, WaitsFor
from callboard.actors.outcomes import IN_MAILBOX
from callboard.actors.view import BoardView

from .delivery_diff import stem_of
from .event_queries import Events, arrivals, verdicts
from .suspended_mail import SuspendedMail

# Limits that stop whoever comes last.
_SHARED = (Reason.BUDGET, Reason.THREAD_LIMIT, Reason.MAILBOX_FULL, Reason.RATE)
_FOR_COST = (Reason.BUDGET, Reason.UNPRICED)

_NEW_WORK = (
    "Work that the record refused, held or stopped would go ahead. The log does not have that "
    "work, so it may cost more than the high estimate, and hold up other answers."
)
_RACE = (
    "Tasks go to other members while a budget or a limit runs out, so it may stop other work "
    "than it did in the record."
)
_REFUSED_ASKS = (
    "An ask or a job would be refused. It had no answer in the record either, but a handler that "
    "does not expect the refusal fails, and its child jobs end with it."
)
_SCHEDULES = (
    "The config has a schedule that the record did not have, or gives one other times or another "
    "task. The log has only the jobs that its own schedules started."
)


class StoppedWork:
    def __init__(self, view: BoardView, config: Config) -> None:
        self._view = view
        self._suspended = SuspendedMail(view)  # in the record
        self._new_schedules = _tasks_of(config) - _tasks_of(view.config)
        self._paused = {alias for alias in view.aliases(local=True) if self._is_paused(alias)}
        self._admits_mail = self._continues_job = self._runs_out = self._refuses_ask = False

    def note(self, recorded: Events, replayed: Events) -> None:
        self._suspended.note(recorded)
        for event in recorded:
            if _pauses(event):
                self._paused.add(event.alias)
            elif isinstance(event, ev.Resumed | ev.OperatorResumed | ev.Left):
                self._paused.discard(event.alias)
            elif isinstance(event, ev.JobEnded) and event.reason in _FOR_COST:
                self._runs_out = True
                status = self._view.job(event.id)
                self._continues_job |= status is not None and status.ended is None
            elif isinstance(event, ev.Configured):
                self._new_schedules -= _tasks_of(event.config)
            elif isinstance(event, ev.ScheduleRan) and not event.job:
                self._continues_job |= any(isinstance(e, ev.JobStarted) for e in replayed)
        for event in replayed:
            if isinstance(event, ev.Verdict):
                self._runs_out |= event.delivery.reason in _SHARED
            elif isinstance(event, ev.Refused | ev.JobEnded):
                self._runs_out |= event.reason in (*_SHARED, *_FOR_COST)
            elif _pauses(event) or getattr(event, "waits_for", None) is WaitsFor.BUDGET:
                self._runs_out = True
        if recorded != replayed:
            self._admits_mail |= _admits(replayed, recorded, only_questions=False)
            self._refuses_ask |= _admits(recorded, replayed, only_questions=True)

    def doubts(self, *, new_mail: bool, moved_tasks: bool, loses_answers: bool) -> dict[str, str]:
        """Held mail that the record went on to release is no `new_mail`."""
        doubts = {}
        resumes = any(map(self._would_resume, self._paused)) or self._frees_an_account()
        if (self._admits_mail and new_mail) or self._continues_job or resumes:
            doubts["new_work"] = _NEW_WORK
        if self._runs_out and moved_tasks:
            doubts["race"] = _RACE
        if self._refuses_ask and not loses_answers:
            doubts["refused_asks"] = _REFUSED_ASKS
        if self._new_schedules:
            doubts["schedules"] = _SCHEDULES
        return doubts

    def _frees_an_account(self) -> bool:
        """Mail that still waits for its account's budget in the record would be handled here."""
        reasons = self._suspended.reasons.items()
        halted = {mail for mail, why in reasons if why is WaitsFor.BUDGET}
        halted -= {(each.alias, each.id) for each in self._view.suspended()}
        return any(self._view.find_mail(*mail) for mail in halted)

    def _would_resume(self, alias: str) -> bool:
        if self._view.session(alias) is None or self._is_paused(alias):
            return False
        return any(entry.letter.wakes for entry in self._view.mail(alias))

    def _is_paused(self, alias: str) -> bool:
        session = self._view.session(alias)
        return bool(session and session.paused)


def _tasks_of(config: Config) -> set[tuple[str, ...]]:
    schedules = config.schedules.items()
    return {(name, s.cron, s.timezone, s.to, s.body, repr(s.data)) for name, s in schedules}


def _pauses(event: ev.Event) -> bool:
    """For a budget, or for a model with no price. The operator's own pause has no `detail`."""
    if isinstance(event, ev.OperatorPaused):
        return bool(event.detail)
    return isinstance(event, ev.Paused)


def _admits(one: Events, other: Events, *, only_questions: bool) -> bool:
    """Whether one side of a command wakes a session with mail that the other side stopped."""
    stopped = {
        (stem_of(event.message.id), None if isinstance(event, ev.Refused) else event.alias)
        for event in verdicts(other)
        if not event.letter.is_notice
        and (isinstance(event, ev.Refused) or event.status not in IN_MAILBOX)
    }
    return any(
        (stem_of(id), alias) in stopped or (stem_of(id), None) in stopped
        for (alias, id, _), letter in (arrivals(one) if stopped else {}).items()
        if letter.wakes and not letter.is_notice and alias != OPERATOR
        if letter.ask or letter.starts or not only_questions
    )
