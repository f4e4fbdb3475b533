"""What one `up --task` or `up --continue` asks for, and which job that means."""

import hashlib
from collections.abc import Collection, Iterator

from attrs import frozen

from callboard.actors.config import Config
from callboard.actors.errors import BadArgument
from callboard.actors.jobs import JobState
from callboard.actors.messages import OPERATOR, Reason
from callboard.actors.usage import JobStatus
from callboard.actors.view import BoardView

NOTHING_TO_CONTINUE = "there is no job to continue: start one with --task, and no --continue"
# The same task goes on after these, since starting it again would pay for its work twice.
_LIMITS = (Reason.BUDGET, Reason.DEADLINE, Reason.UNPRICED)


@frozen(kw_only=True)
class Task:
    text: str | None = None
    to: str | None = None  # with `continues`, the job's own recipient by default
    budget: float | None = None
    deadline: float | None = None
    continues: bool = False
    job: str | None = None  # the one to continue, if not the latest
    only_follows: bool = False  # another process has taken `job` up, so an end is its result


def key_prefix(to: str, text: str) -> str:
    """The keys of a task's jobs begin with this, which is how a later `up` finds them."""
    content = f"{to}\n{text}".encode(errors="replace")
    return f"up-{hashlib.sha256(content).hexdigest()[:32]}-"


def job_of(task: Task, view: BoardView) -> JobStatus | None:
    """The job that it takes up, or `None` if it is to start one."""
    if task.continues:
        return _job_to_continue(task.job, view)
    prefix = key_prefix(task.to or "", task.text or "")
    job = view.job(view.latest_job_with_key(OPERATOR, prefix) or "")
    is_unfinished = job and (job.state is JobState.RUNNING or job.reason in _LIMITS)
    return job if job and is_unfinished and view.job_may_go_on(job.id) else None


def _job_to_continue(id: str | None, view: BoardView) -> JobStatus:
    if id is not None:
        if job := view.job(root_of(view, id)):
            return job
        raise BadArgument(f"the log has no job {id!r}: callboard jobs lists them")
    own = (job for job in view.jobs() if job.starter == OPERATOR)
    if jobs := [job for job in own if not (job.parent or job.schedule)]:
        return jobs[-1]
    raise BadArgument(NOTHING_TO_CONTINUE)


def default_recipient(config: Config, aliases: Collection[str]) -> str:
    leads = {group.lead for group in config.groups.values() if group.lead}
    if len(leads) == 1:
        return leads.pop()
    if len(aliases) == 1:
        return next(iter(aliases))
    why = "several leads" if leads else "several agents and no lead"
    raise BadArgument(
        f"the file has {why}: say who gets the task with --to, "
        f"one of {', '.join(sorted(leads or aliases))}"
    )


def unfinished(view: BoardView, but: str | None = None) -> Iterator[str]:
    """A description of each running job that no other has started."""
    for job in view.jobs(ended=False):
        if job.id != but and not job.parent and (terms := view.job_terms(job.id)):
            first = view.find_mail(terms.recipient, job.id)
            text = f': "{first.message.body[:60]}"' if first else ""
            yield f"{job.id} (to {terms.recipient}{text})"


def root_of(view: BoardView, id: str) -> str:
    while (job := view.job(id)) and job.parent and view.job(job.parent):
        id = job.parent
    return id
