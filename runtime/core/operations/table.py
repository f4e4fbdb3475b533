"""The operator's operations. Each is declared once here, as a method with a `_row`.

Its HTTP route, client call, command and scenario step are derived from that row and from the
method's signature: see "Adding an operation" in docs/architecture.md. Commands import this file, so
it imports the engine only for type checking.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from callboard.actors import commands as cmd
from callboard.actors.errors import AliasTaken, AskFailed, BadArgument, no_such_job
from callboard.actors.jobs import JobState, Subject
from callboard.actors.messages import CALLBOARD, OPERATOR, Message, conversation_id, record_of
from callboard.actors.names import alias_of, session_alias_of
from callboard.actors.outcomes import DeadLetter, Held, Node, Outcome, Peer, Pin
from callboard.core.base import validation
from callboard.core.engine.effects import Operation

if TYPE_CHECKING:
    from callboard.actors.usage import JobStatus
    from callboard.actors.view import BoardView, JobListing

    from .live_board import LiveBoard

_T = TypeVar("_T")
_Method = TypeVar("_Method", bound=Callable[..., Operation[Any]])


@attrs.frozen
class Row:
    method: Callable[..., Operation[Any]]
    name: str  # the route is /api/NAME
    read_only: bool = False  # a GET, where the others are a POST
    in_log: bool = True  # if it is read-only, a log file can answer it too
    help: str = ""  # with this it is also a command and, unless read-only, a scenario step
    done: str = "done"  # what that command prints, formatted with the arguments and `result`

    @property
    def path(self) -> str:
        return f"/api/{self.name}"

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.method).parameters.values())[1:]

    def names(self, *, required: bool) -> list[str]:
        return [each.name for each in self.parameters if (each.default is each.empty) == required]

    def to_json(self, result: Any) -> dict[str, Any]:
        """The answer over HTTP, and for `--json`."""
        if isinstance(result, Outcome):
            return outcome_json(result)
        if isinstance(result, list):
            return {self.name: [_plain(each) for each in result]}
        return {"ok": True} if result is None else {"ok": True, "result": _plain(result)}


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    return {"ok": outcome.ok, "text": str(outcome), **attrs.asdict(outcome)}


def _plain(value: Any) -> Any:
    return attrs.asdict(value) if attrs.has(type(value)) else value


TABLE: dict[str, Row] = {}


def _row(name: str, **fields: Any) -> Callable[[_Method], _Method]:
    def register(method: _Method) -> _Method:
        TABLE[name] = Row(method, name, **fields)
        return method

    return register


class OperatorOperations:
    def __init__(self, live: "LiveBoard") -> None:
        self.live = live
        self.engine = live.engine

    @_row("peers", read_only=True, help="List the sessions, online or not.")
    def peers(self) -> Operation[list[Peer]]:
        """Every session, online or not, in alias order."""
        return (yield from self.query(lambda view: view.peers()))

    @_row("held", read_only=True)
    def held(self) -> Operation[list[Held]]:
        """The mail that waits for the operator, oldest first."""
        return (yield from self.query(lambda view: view.held()))

    @_row("pins", read_only=True, help="Show the groups' current pins.")
    def pins(self) -> Operation[list[Pin]]:
        """Every group's current pins, by group and then name."""
        return (yield from self.query(lambda view: view.pins(OPERATOR)))

    @_row("dead", read_only=True)
    def dead_letters(self) -> Operation[list[DeadLetter]]:
        """The mail that was not dealt with, oldest first."""
        return (yield from self.query(lambda view: view.dead_letters()))

    @_row("held/release")
    def release(self, id: Message | str, alias: str) -> Operation[Outcome]:
        """Let held mail in. If the budget or the mailbox refuses it, it stays held."""
        outcome: Outcome = yield from self._do(cmd.Release(*_mail(id, alias)))
        return outcome

    @_row("held/reject")
    def reject(self, id: Message | str, alias: str) -> Operation[None]:
        """Drop held mail, and tell its sender."""
        yield from self._do(cmd.Reject(*_mail(id, alias)))

    @_row("dead/retry")
    def retry(
        self,
        id: Message | str,
        alias: str,
        *,
        keep: str | Iterable[str] | None = None,
        redo: str | Iterable[str] | None = None,
    ) -> Operation[Outcome]:
        """Put a dead letter back, with its finished steps. If its job has failed, retry that.

        If that is refused, it stays a dead letter. `keep` and `redo` are as for `Job.retry`.
        """
        retry = cmd.Retry(*_mail(id, alias), *validation.steps(keep, redo), bool(self.live.log))
        with self.engine.lock:
            ending = self.live.send(retry)
        return (yield from ending)

    @_row("retry")
    def retry_job(
        self,
        id: str,
        *,
        budget: Mapping[str, float | None] | None = None,
        deadline: float | None = None,
        keep: str | Iterable[str] | None = None,
        redo: str | Iterable[str] | None = None,
    ) -> Operation[None]:
        """`Job.retry`, for the job with this id."""
        retry = cmd.RetryJob(
            CALLBOARD,
            validation.message_id("id", id),
            *validation.steps(keep, redo),
            has_log=bool(self.live.log),
            budget=validation.job_budget(budget),
            deadline=validation.seconds("deadline", deadline),
        )
        if refusal := (yield from self._do(retry)):
            raise AskFailed(refusal.reason, refusal.detail)

    @_row("jobs", read_only=True, help="List the jobs, with their state and cost.")
    def jobs(
        self,
        state: str | None = None,
        *,
        account: str | None = None,
        conversation: str | None = None,
    ) -> Operation[list["JobStatus"]]:
        """Every job that is remembered, oldest first, or only those that match what is given."""
        account = validation.opaque_name("account", account)
        conversation = validation.opaque_name("conversation", conversation)
        if state is not None and state not in list(JobState):
            raise validation.wrong("state", state, "running, done, failed or cancelled")
        ended = state != JobState.RUNNING
        found = yield from self.list_jobs(
            lambda view: view.job_listing(ended=ended, account=account, conversation=conversation)
        )
        return [job for job in found if state in (None, job.state)]

    @_row("cancel", help="Cancel a job.", done="{id} has ended")
    def cancel(self, id: str) -> Operation[None]:
        """Cancel a job. It does nothing to one that has ended."""
        by = self.live.calling_handler()
        yield from self._do(cmd.Cancel(CALLBOARD, validation.message_id("id", id), by))

    @_row("forget", help="Erase an account, a conversation or a job.")
    def forget(
        self,
        *,
        account: str | None = None,
        conversation: str | None = None,
        job: str | None = None,
    ) -> Operation[int]:
        """Cancel an account's, a conversation's or one job's work, and erase all its texts.

        It returns the number of jobs, once the log no longer has them.
        """
        account = validation.opaque_name("account", account)
        conversation = validation.opaque_name("conversation", conversation)
        if (job is None) == (account is None and conversation is None):
            raise BadArgument("give an account, a conversation with its account, or else a job")
        id = None if job is None else validation.message_id("job", job)

        def named(view: "BoardView") -> "JobListing":
            return view.job_listing(account=account, conversation=conversation, every=True)

        if id:
            subject = yield from self.query(lambda view: _subject_of_job(view, id))
        else:
            subject = Subject(account, conversation)
            name = conversation_id(account, conversation)
            is_known = bool(account) or (yield from self.query(lambda view: view.has_memory(name)))
        record = yield from self._do(cmd.Forget(CALLBOARD, subject))
        yield from self.live.upkeep.until_erased(record)
        if id:
            found = yield from self.query(lambda view: view.job_with_descendants(id))
        else:
            listed = yield from self.list_jobs(named)
            found = [each for each in listed if each.account == account]
            # This comes after the erasure, since a job that is no longer listed may have left text.
            if listed and not found and not is_known:
                raise BadArgument(
                    f"a conversation is known by both names, and {conversation!r} is in an "
                    "account: give that too"
                )
        return sum(record_of(each.id) < record for each in found)

    @_row("pause", help="Pause a session, or the whole board.")
    def pause(self, alias: str | None = None) -> Operation[None]:
        """Hand nothing to a session, or with no alias to any, until `resume`."""
        yield from self._do(cmd.Pause(CALLBOARD if alias is None else session_alias_of(alias)))

    @_row("resume", help="Resume a session, or the whole board.")
    def resume(self, alias: str | None = None) -> Operation[tuple[str, ...]]:
        """Undo `pause`. A session that was paused by name stays so when the board is resumed.

        Returns who is still paused by the operator, where `callboard` is the whole board.
        """
        yield from self._do(cmd.Resume(CALLBOARD if alias is None else session_alias_of(alias)))
        return (yield from self.query(lambda view: tuple(view.paused_by_operator())))

    @_row(
        "raise",
        help="Raise a session's budget, an account's or the board's.",
        done="The budget is raised.",
    )
    def raise_budget(
        self,
        alias: str | None = None,
        *,
        turns: int | None = None,
        tokens: int | None = None,
        cost: float | None = None,
        account: str | None = None,
    ) -> Operation[None]:
        """Give a session's budget, an account's, or else the board's, these higher totals.

        That lasts through restarts, until the config changes that budget.
        """
        owner = CALLBOARD if alias is None else session_alias_of(alias)
        wanted = validation.job_budget({"turns": turns, "tokens": tokens, "cost": cost})
        assert wanted is not None
        if (account := validation.opaque_name("account", account)) and alias is not None:
            raise BadArgument("a budget is a session's or an account's: leave one of them out")
        yield from self._do(
            cmd.RaiseBudget(owner, wanted.turns, wanted.tokens, wanted.cost, account)
        )

    @_row("withdraw", help="Remove a sender's unread mail.")
    def withdraw(self, sender: str) -> Operation[int]:
        """Remove this sender's unread mail everywhere. Returns how many messages that was."""
        count: int = yield from self._do(cmd.WithdrawFrom(CALLBOARD, alias_of(sender)))
        return count

    @_row(
        "nodes",
        read_only=True,
        in_log=False,
        help="List a cluster's nodes, and where their configs differ from this one's.",
    )
    def nodes(self) -> Operation[list[Node]]:
        """The nodes of this board, this one among them. Without a cluster there are none."""
        return (yield from self.query(lambda _: self.live.network.nodes()))

    @_row(
        "evict",
        help="Take an offline session off the board, or one whose node is down. "
        "Revoke its tokens first.",
        done="{alias} is off the board",
    )
    def evict(self, alias: str) -> Operation[None]:
        """Make an offline session leave, or free an alias whose node is down."""
        alias = session_alias_of(alias)
        yield from self.query(lambda _: None)  # a standby may be behind
        with self.engine.lock:
            session = self.engine.view.session(alias)
            if session and session.online:
                raise AliasTaken(
                    f"{alias} is online: have it leave, close its session, or revoke its tokens"
                )
            self.engine.check()
            leaving = self.engine.submit(cmd.Leave(alias)) if session else None
        if leaving is None:
            return (yield from self.live.network.evict(alias))
        yield from leaving
        yield from self.live.network.wait_for_card_published(alias)

    def query(self, read: Callable[["BoardView"], _T]) -> Operation[_T]:
        return (yield from self.engine.read(lambda: read(self.engine.view)))

    def list_jobs(
        self, begin: Callable[["BoardView"], "JobListing"]
    ) -> Operation[list["JobStatus"]]:
        """The archive may have 100,000 of them, so it is read outside the lock."""
        listing, erasing = yield from self.query(lambda view: (begin(view), view.erasing()))
        if not (listing.needs_archive and self.live.log):
            return listing.finish(None)
        return (yield from self.live.read_archive(listing.finish, erasing))

    def query_uncommitted(self, read: Callable[["BoardView"], _T]) -> _T:
        with self.engine.lock:
            self.engine.catch_up()
            return read(self.engine.view)

    def _do(self, command: cmd.Command) -> Operation[Any]:
        with self.engine.lock:
            doing = self.engine.submit(command)
        return (yield from doing)


def _mail(id: object, alias: object) -> tuple[str, str]:
    return alias_of(alias), validation.message_id("id", id)


def _subject_of_job(view: "BoardView", id: str) -> Subject:
    jobs = view.job_with_descendants(id)
    if not jobs and view.lineage(OPERATOR, id).job != id:
        raise no_such_job(id)
    memories = filter(None, (conversation_id(each.account, each.conversation) for each in jobs))
    ids = dict.fromkeys((id, *(each.id for each in jobs)))
    return Subject(jobs=tuple(ids), memories=tuple(dict.fromkeys(memories)))
