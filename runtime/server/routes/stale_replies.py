"""Refusing a reply whose question or job has ended since the operator read it."""

from callboard.actors.jobs import JobState
from callboard.actors.messages import OPERATOR
from callboard.actors.view import BoardView
from callboard.history.report.inbox import waits_for_answer

CONDITIONS = ("waiting", "not_stopped")


def stale_reply(view: BoardView, id: str, condition: str) -> dict[str, object] | None:
    """The answer that refuses a reply to `id`, if the condition does not hold."""
    job = view.job(view.lineage(OPERATOR, id).job or "")
    if job and job.reason:
        ended = "was cancelled" if job.state is JobState.CANCELLED else f"ended ({job.reason})"
        detail = f"Not sent: the job {job.id} {ended}, so nothing waits for a reply to {id}."
        return {"ok": False, "reason": "job_stopped", "detail": detail}
    mail = view.find_mail(OPERATOR, id)
    if condition == "waiting" and not (mail and waits_for_answer(view, mail.letter)):
        detail = f"Not sent: {id} no longer waits for an answer."
        return {"ok": False, "reason": "not_waiting", "detail": detail}
    return None
