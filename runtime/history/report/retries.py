"""What the console needs to know to offer a retry. The board may still refuse one."""

from callboard.actors import events as ev
from callboard.actors.view import BoardView


def may_retry(view: BoardView, id: str) -> bool:
    """A child is retried alone only while its parent runs."""
    job = view.job(id)
    if job is None or job.ended is None or view.job_home(id) or not view.job_may_go_on(id):
        return False
    return view.job_ending(job.parent) is None


def doubted_steps(dead: ev.DeadLettered) -> list[str]:
    """The names that a retry must keep or redo, if the message failed as `changed`."""
    return list(dict.fromkeys(use.rpartition("#")[0] for use in dead.doubted))


def doubted_steps_by_job(view: BoardView) -> dict[str, dict[str, None]]:
    """Those of a stopped job include its children's, which its retry comes to."""
    found: dict[str, dict[str, None]] = {}
    for dead in view.dead_lettered():
        id = dead.message.job if dead.doubted else None
        while id and view.job_may_go_on(id) and (job := view.job(id)):
            found.setdefault(id, {}).update(dict.fromkeys(doubted_steps(dead)))
            id = job.parent
    return found
