"""Reading the jobs, and the replies that are kept for jobs and keyed asks."""

from collections.abc import Iterable, Iterator
from math import inf

from attrs import frozen

from ..activity import job_status
from ..archive.moves import put_job
from ..archive.rows import ArchivedJob, ArchiveReader, Kind
from ..config import Budget
from ..jobs import JobTerms
from ..messages import OPERATOR, Message, Reason, handed_out, record_of
from ..outcomes import Refusal
from ..router.recent_sends import key_name
from ..router.remote.outgoing import budget_left
from ..state import BoardState
from ..usage import JobStatus
from .base import BaseView


@frozen
class KeptReply:
    """`message` is `None` once only the log has it, in the record with this number."""

    id: str
    message: Message | None
    record: int


@frozen
class BranchStatus:
    """The branch of a running job, or of an ended one whose worktrees may still be there."""

    job: str
    name: str
    is_running: bool
    round_due: int | None  # of tests


@frozen
class JobListing:
    """The jobs that the state has. It is finished with the archive's, which needs no lock."""

    in_state: list[JobStatus]
    most: int | None  # of those that have ended
    account: str | None
    conversation: str | None
    needs_archive: bool

    def finish(self, archive: ArchiveReader | None) -> list[JobStatus]:
        older = _state_of(
            archive.jobs(self.most, self.account, self.conversation) if archive else ()
        )
        ids = (id for id, job in older.router.jobs.ended.items() if not job.home)
        every = [*filter(None, (job_status(older, id) for id in ids)), *self.in_state]
        found = [
            job
            for job in {job.id: job for job in every}.values()
            if self.account in (None, job.account) and self.conversation in (None, job.conversation)
        ]
        if self.most is not None and len(found) > self.most:
            found.sort(key=lambda job: inf if job.ended is None else job.ended)
            del found[: max(0, sum(job.ended is not None for job in found) - self.most)]
        return sorted(found, key=lambda job: (job.started, len(job.id), job.id))


class JobsView(BaseView):
    def job(self, id: str) -> JobStatus | None:
        return job_status(self._state_with(id), id)

    def _state_with(self, id: str) -> BoardState:
        """The board's own or, for a job in the archive, one that has only that."""
        jobs = self._router.jobs
        if not id or id in jobs.running or id in jobs.ended:
            return self._state
        archive = self._archive_with(Kind.JOB)
        return _state_of([(id, job)]) if archive and (job := archive.job(id)) else self._state

    def jobs(self, *, ended: bool = True) -> list[JobStatus]:
        """Those that were started on this node, oldest first."""
        listing = self.job_listing(ended=ended)
        return listing.finish(self.archive if listing.needs_archive else None)

    def job_listing(
        self,
        *,
        ended: bool = True,
        account: str | None = None,
        conversation: str | None = None,
        every: bool = False,
    ) -> "JobListing":
        """Of those that have ended it has the latest `limits.remember`, or `every` one."""
        table = self._router.jobs
        ids = [id for id, job in table.ended.items() if not job.home] if ended else []
        ids += [id for id, job in table.running.items() if not job.terms.home]
        return JobListing(
            list(filter(None, map(self.job, ids))),
            None if every else self.config.limits.remember,
            account,
            conversation,
            needs_archive=ended and self._archive_with(Kind.JOB) is not None,
        )

    def job_with_descendants(self, id: str) -> list[JobStatus]:
        archive, parents = self._archive_with(Kind.JOB), dict(self._router.usage.parents)
        parents.update(archive.parents() if archive else ())
        family = {id}
        for child in sorted(parents, key=record_of):
            if parents[child] in family:
                family.add(child)
        return list(filter(None, map(self.job, sorted(family, key=record_of))))

    def job_terms(self, id: str) -> JobTerms | None:
        """What a running job was started with."""
        running = self._router.jobs.running.get(id)
        return running.terms if running else None

    def outermost_job(self, id: str | None) -> str | None:
        """The job itself, or the one furthest up among its parents. `None` unless it is running."""
        return self._router.jobs.outermost(id)

    def job_with_ancestors(self, id: str | None) -> list[str]:
        return list(self._router.jobs.with_ancestors(id))

    def said_in(self, job: str) -> tuple[int, ...]:
        """The records that have what finished steps and handlers have said to a job's stream."""
        return tuple(self._state_with(job).router.jobs.said.get(job, ()))

    def open_questions(self, id: str) -> list[Message]:
        """Those of a running job and its children, to the operator or the job's starter."""
        if (job := self._router.jobs.running.get(id)) is None:
            return []
        people, found = (OPERATOR, job.terms.starter), []
        for _, holder, item in self._router.work.with_children(id):
            entry = self._mailbox(holder).get(item) if holder in people else None
            if entry and (entry.letter.ask or entry.letter.message.question):
                found.append(handed_out(entry.letter.message))
        return found

    def job_spans_nodes(self, id: str) -> bool:
        """It or a child has had mail on another node."""
        return id in self._state_with(id).router.jobs.spanning

    def schedule_since(self, name: str) -> float:
        """The schedule's times up to this one are dealt with."""
        return self._router.schedules[name].since

    def open_branches(self) -> list[BranchStatus]:
        table, found = self._router.jobs, []
        for job, branch in table.branches.items():
            if not branch.is_closed:
                is_running = table.is_running(job)
                due = branch.round if is_running and branch.is_due else None
                found.append(BranchStatus(job, branch.name, is_running, due))
        return found

    def jobs_without_branch(self) -> list[str]:
        """Of those that are running, and that no running job has started."""
        table = self._router.jobs
        return [
            id for id in table.running if id not in table.branches and table.outermost(id) == id
        ]

    def job_budget_left(self, id: str) -> Budget | None:
        """The least that it or any job around it has."""
        return budget_left(self._router.jobs, id)

    def stopped_job_terms(self, id: str) -> JobTerms | None:
        """Those of a job that has failed or was cancelled, while it may yet go on."""
        stopped = self._router.jobs.remains_of(id)
        return stopped.job.terms if stopped else None

    def latest_job_with_key(self, starter: str, prefix: str) -> str | None:
        """Of those that were started with a key that begins so. One that is running comes first."""
        name, keys = key_name(starter, prefix), self._router.job_keys | self._router.keys
        if archive := self._archive_with(Kind.KEY):
            for thread in archive.threads_with_keys():
                keys.update({key: used for key, used in thread.keys.items() if key not in keys})
        jobs = (self.job(used.outcome.id) for key, used in keys.items() if key.startswith(name))
        latest = max(
            filter(None, jobs),
            key=lambda job: (job.ended is None, job.started, len(job.id), job.id),
            default=None,
        )
        return latest.id if latest else None

    def job_home(self, id: str) -> str | None:
        """The other node that it was started on."""
        jobs = self._state_with(id).router.jobs
        running, ended = jobs.running.get(id), jobs.ended.get(id)
        return running.terms.home if running else ended.home if ended else None

    def job_ending(self, id: str | None, otherwise: Reason = Reason.CANCELLED) -> Refusal | None:
        """Why work on this job must stop, if it must. `otherwise` is for one that is forgotten."""
        jobs = self._state.router.jobs
        if id is None or jobs.is_running(id):
            return None
        if ended := jobs.stopped(id):
            return Refusal(
                Reason(ended.reason or otherwise), f"the job {id} has ended. {ended.detail}"
            )
        return Refusal(otherwise, f"the job {id} has ended.")

    def is_forgotten(self, job: str) -> bool:
        """For one that is not in the archive."""
        ended = self._router.jobs.ended.get(job)
        return ended is not None and ended.forgotten

    def forgotten_jobs(self) -> list[str]:
        """Those that are not in the archive."""
        return [id for id, job in self._router.jobs.ended.items() if job.forgotten]

    def job_may_go_on(self, id: str) -> bool:
        """It is running, or what a retry of it needs is kept."""
        return self._router.jobs.unfinished(id) is not None

    def job_is_settled(self, id: str) -> bool:
        """It has its answer and any branch of its own is tested, or it is not running."""
        jobs = self._router.jobs
        running = jobs.running.get(id)
        return running is None or (running.answer is not None and not jobs.awaits_tests(id))

    def job_result(self, id: str) -> KeptReply | Refusal | None:
        """Its answer, or why it has none. `None` while that is open, or if the job is unknown."""
        jobs = self._state_with(id).router.jobs
        running, ended = jobs.running.get(id), jobs.ended.get(id)
        if ended and ended.forgotten:
            return Refusal(Reason.FORGOTTEN, "It was forgotten, at the operator's request.")
        stands = not jobs.awaits_tests(id)  # an answer about untested work does not
        if running and running.answer and stands:
            return KeptReply(running.answer.message.id, handed_out(running.answer.message), 0)
        if ended and ended.answer and (stands or not ended.reason):
            return self._kept(ended.answer, ended.answer_record)
        return Refusal(Reason(ended.reason), ended.detail) if ended and ended.reason else None

    def running_job_of(self, id: str | None) -> str | None:
        """The job that a message belongs to."""
        sent = self._router.sent(id)
        return sent.job if sent and self._router.jobs.is_running(sent.job) else None

    def kept_reply(self, alias: str, key: str | None) -> KeptReply | None:
        used = self._router.used_key(alias, key)
        if used is None or used.reply is None:
            return None
        if used.reply.stored_in is None:
            return KeptReply(used.reply.message.id, handed_out(used.reply.message), 0)
        return self._kept(used.reply.message.id, used.reply.stored_in)

    def replies_by_record(self) -> Iterator[KeptReply]:
        """Every reply that is, or will be, known only by its record. A prune must keep these."""
        router = self._router
        for running in router.jobs.running.values():
            if running.answer:
                answer = handed_out(running.answer.message)
                yield KeptReply(answer.id, answer, running.answer_record)
        for ended in router.jobs.ended.values():
            if ended.answer:
                yield self._kept(ended.answer, ended.answer_record)
        for keys in (
            router.keys,
            router.job_keys,
            *(steps.used for steps in router.steps.values()),
        ):
            for used in keys.values():
                if used.reply and used.reply.stored_in is not None:
                    yield self._kept(used.reply.message.id, used.reply.stored_in)

    def _kept(self, id: str, record: int) -> KeptReply:
        letter = self._router.kept_replies.letters.get(id)
        return KeptReply(id, handed_out(letter.message) if letter else None, record)


def _state_of(jobs: Iterable[tuple[str, ArchivedJob]]) -> BoardState:
    state = BoardState()
    for id, job in jobs:
        put_job(state.router, id, job)
    return state
