"""Everything that can happen on a board. Only applying an event changes state.

Logs store these by class and field name, so neither is renamed and a new field has a default.
"""

from typing import Any

from attrs import evolve, frozen

from .card import Card, Inbound
from .config import Budget, Config
from .jobs import JobReport, JobState, JobTerms, Standing, StateChange, Subject, TestResult
from .messages import OPERATOR, Letter, Message, Reason, Status, WaitsFor
from .model_call import ModelCall
from .outcomes import IN_MAILBOX, Delivery, Outcome
from .remote_header import RemoteHeader
from .revisions import FIRST
from .tool_call import ToolCall


@frozen
class Event:
    at: float
    alias: str  # the session it happened to, or `callboard` for the whole board


@frozen
class MailEvent(Event):
    """An event about one message."""

    letter: Letter

    @property
    def message(self) -> Message:
        return self.letter.message


@frozen
class Configured(Event):
    config: Config
    revision: int = FIRST
    run_id: str = ""


@frozen
class Joined(Event):
    card: Card
    inbound: Inbound | None = None
    default_budget: Budget | None = None
    concurrency: int = 1
    process: str = ""
    beside: bool = False  # other processes have the session, and keep it


@frozen
class Attached(Event):
    """One more process waits for the reply to this ask."""

    process: str
    ask: str


@frozen
class Detached(Event):
    """The process no longer waits for this `ask`. With none, it has let go of the whole session."""

    process: str
    ask: str | None = None


@frozen
class Updated(Event):
    card: Card


@frozen
class Closed(Event):
    pass


@frozen
class Left(Event):
    pass


@frozen
class Navigated(Event):
    path: str


@frozen
class Bound(Event):
    """Functions were bound under these names, for the first time on this board."""

    names: tuple[str, ...]


@frozen
class Executed(Event):
    """A session ran a tool at `path`. With a `reason`, that failed or was refused.

    `values` has `args` and `results`, if the catalog asks for them to be logged.
    """

    tool: str
    path: str
    seconds: float = 0.0
    reason: str | None = None
    thread: str | None = None
    job: str | None = None
    values: Any = None

    @property
    def failed(self) -> bool:
        return self.reason is not None


@frozen
class Sent(MailEvent):
    """The router accepted a send. A `Decided` follows for each recipient."""

    recipients: tuple[str, ...]
    pooled: bool = False


@frozen
class Refused(MailEvent):
    """The whole send was refused."""

    reason: Reason
    detail: str


@frozen
class Verdict(MailEvent):
    """What `alias` did with a message that it was offered."""

    delivery: Delivery
    turns: int = 0

    @property
    def status(self) -> Status:
        return self.delivery.status


@frozen
class Decided(Verdict):
    """A recipient's verdict on a send."""


@frozen
class Released(Verdict):
    """Held mail entered the mailbox."""


@frozen
class Retried(Verdict):
    """A dead letter, or mail that the stop of its job had removed, entered the mailbox."""


@frozen
class Dropped(MailEvent):
    """Waiting mail was rejected, expired, withdrawn, or merged into a later notice."""

    reason: Reason
    held: bool = False  # for mail of a stopped job: it was waiting for the operator


@frozen
class DeadLettered(MailEvent):
    reason: Reason
    detail: str
    doubted: tuple[str, ...] = ()  # for `changed`: the results that may be another step's


@frozen
class Discarded(Event):
    """The oldest dead letter made way for a new one."""

    id: str


@frozen
class Seen(Event):
    """Mail was read for the first time, or again after mail of another job."""

    ids: tuple[str, ...]


@frozen
class MovedOn(Event):
    """A session that follows began new work, so it no longer follows the mail of a stopped job."""


@frozen
class Acked(Event):
    ids: tuple[str, ...]


@frozen
class Started(Event):
    """A message went to the handler, with these notes.

    The `reserved` messages may follow it there before their own starts are committed.
    """

    id: str
    notes: tuple[str, ...] = ()
    reserved: tuple[str, ...] = ()


@frozen
class Requeued(Event):
    """The handler failed, and will be given the message again."""

    id: str
    detail: str


@frozen
class Charged(Event):
    tokens: int
    cost: float
    model: str | None = None
    thread: str | None = None
    group: str | None = None
    key: str | None = None
    job: str | None = None
    call: ModelCall | None = None
    unpriced: bool = False
    account: str | None = None


@frozen
class RequestBegan(Event):
    """A model is being called, and may bill for it."""

    key: str
    model: str | None = None
    cause: str | None = None


@frozen
class RequestDropped(Event):
    key: str


@frozen
class Paused(Event):
    ids: tuple[str, ...] = ()  # the mail whose senders are told
    wholly: bool = False  # answers and notices wait too


@frozen
class Resumed(Event):
    pass


@frozen
class Due(Event):
    """Mail that was waiting for its time may now wake the session."""

    ids: tuple[str, ...]


@frozen
class Keyed(Event):
    key: str
    digest: str
    outcome: Outcome


@frozen
class Asked(Event):
    id: str
    recipient: str
    digest: str
    blocks: bool = False
    key: str | None = None
    handling: str | None = None  # the message whose handler waits
    job: str | None = None  # set if it waits for this job's answer, and not for a reply
    process: str = ""
    approval: bool = False


@frozen
class Answered(MailEvent):
    """The reply to one of `alias`'s asks. If it was awaited, it does not stay in the mailbox."""

    awaited: bool
    key: str | None = None


@frozen
class AskEnded(Event):
    """`asker` no longer waits for `alias`. Unless that was a timeout, no reply will come."""

    asker: str
    id: str
    digest: str
    reason: Reason
    detail: str
    key: str | None = None
    retry_after: float | None = None  # another node refused it for its rate
    final: bool = False  # a handler that is rerun is told the same, and does not ask again
    stale: bool = False  # an earlier run of the handler asked it, and the latest did not


@frozen
class ThreadLimited(Event):
    """A thread that `alias` started hit a limit for the first time."""

    thread: str
    reason: Reason


@frozen
class Restarted(Event):
    """The log was reopened. Handlers still running were interrupted, but for those `spared`."""

    spared: tuple[str, ...] = ()
    revision: int = FIRST
    waiting: tuple[tuple[str, str], ...] = ()  # also spared: these aliases' messages
    run_id: str = ""
    staying: tuple[str, ...] = ()  # the processes whose sessions and asks go on


@frozen
class ClockOffset(Event):
    """The clock went back. From here on, the board's time is its reading plus `offset`."""

    offset: float


@frozen
class Stopped(Event):
    """The runtime was closed, or made way for another process."""

    staying: tuple[str, ...] = ()  # as for `Restarted`


# Handlers


@frozen
class Postponed(Event):
    """The handler will be given the message again, and this was no failure.

    `why` is `retry_later` (with `until`), `halted` or `conflict`.
    """

    id: str
    why: str
    until: float | None = None


@frozen
class MailSuspended(Event):
    """The message is handed to nobody, and counts against no mailbox, until it is resumed."""

    id: str
    waits_for: WaitsFor
    job: str | None = None
    account: str | None = None


@frozen
class MailResumed(Event):
    id: str


@frozen
class Said(Event):
    """The command's `said` is for this job's stream. It came of message `id`, in this `step`."""

    id: str
    job: str
    step: str = ""


@frozen
class Remembered(Event):
    """A `once` gave its result, while `alias` was handling message `id`."""

    id: str
    name: str
    size: int
    result: Any = None
    mark: dict[str, str] | None = None


@frozen
class FellBack(Event):
    """See `FallBack`."""

    id: str
    key: str
    to: str
    reason: Reason | None = None
    detail: str = ""


@frozen
class StepsReviewed(Event):
    """The operator said which results for message `id` to use whatever the code, or to forget."""

    id: str
    kept: tuple[str, ...] = ()
    redone: tuple[str, ...] = ()


@frozen
class Noted(Event):
    """What an agent did, which wakes nobody. A final text that answers nothing is a `text`."""

    kind: str
    text: str
    thread: str | None = None
    job: str | None = None
    tool: ToolCall | None = None  # for the kind `tool`


@frozen
class StateChanged(Event):
    changes: tuple[StateChange, ...]


# Pins


@frozen
class Pinned(MailEvent):
    """The message's body is kept for its group under `message.pin`, in place of any earlier one."""


@frozen
class Unpinned(MailEvent):
    """The group no longer has the pin `message.pin`."""


# Sends that wait


@frozen
class Deferred(MailEvent):
    """A send is kept for later: until `due`, until its sender is resumed, or as `provisional`.

    `waits_for` is the mail of its thread that is under way, where no job keeps track of that.
    """

    due: float | None = None
    provisional: bool = False
    waits_for: tuple[str, ...] = ()
    turn: bool = False  # it is a model's final text


@frozen
class Queued(Event):
    """A deferred send is due, and waits in `line` for its recipient: for room, or `until` then."""

    id: str
    line: str
    until: float | None = None


@frozen
class DeferralEnded(Event):
    """A deferred send goes out now or, with a `reason`, never.

    For a provisional reply, `lost` names the work that it waited for, and that got nowhere.
    """

    id: str
    reason: Reason | None = None
    lost: tuple[str, ...] = ()
    detail: str = ""


@frozen
class OperatorPaused(Event):
    detail: str = ""  # why, if callboard did it for the operator


@frozen
class OperatorResumed(Event):
    pass


# Jobs


@frozen
class JobStarted(Event):
    terms: JobTerms


@frozen
class JobAnswered(MailEvent):
    """The answer to the first message of a job that `alias` started. It enters no mailbox."""


@frozen
class JobSetBack(Event):
    """If the job goes quiet without an answer, this is why it fails."""

    id: str
    reason: Reason
    detail: str


@frozen
class JobEnded(Event):
    id: str
    state: JobState
    reason: Reason | None = None
    detail: str = ""
    unwanted: bool = False  # its starter's own handler cancelled it


@frozen
class JobRetried(Event):
    """A job that had failed or was cancelled runs again, on these terms."""

    terms: JobTerms


@frozen
class JobTermsChanged(Event):
    """A running job has a new budget or deadline."""

    terms: JobTerms


@frozen
class JobStandingChanged(Event):
    """A job has a new place in its conversation. One that starts or is retried is `active`."""

    id: str
    standing: Standing


@frozen
class ScheduleRan(Event):
    """The schedule's time `due` has come. With no `job`, `detail` says why none was started."""

    name: str
    due: float
    job: str | None = None
    detail: str = ""


@frozen
class JobDiscarded(Event):
    """A job that has failed or was cancelled can no longer be retried."""

    id: str


@frozen
class PassedOver(MailEvent):
    """A model's turn on this reply ended with no text, so its provisional reply is out of date."""


@frozen
class KeyReused(MailEvent):
    """A handler's send did not go out, since its key was used in another job or thread."""


@frozen
class JobChecked(Event):
    """A handler of `alias` asked for the result of a child job that had failed, and so knows."""

    id: str


@frozen
class BranchOpened(Event):
    """The job is done only once its branch has been tested."""

    job: str
    name: str


@frozen
class TestsDue(Event):
    """The job is quiet, and waits for this round of tests. `alias` opened its branch."""

    __test__ = False

    job: str
    round: int


@frozen
class TestsEnded(Event):
    """See `ReportTests`."""

    __test__ = False

    job: str
    commit: str = ""
    result: TestResult | None = None
    detail: str = ""
    seconds: float = 0.0
    reason: Reason | None = None


@frozen
class BranchClosed(Event):
    """See `CloseBranch`."""

    job: str
    commit: str
    diffstat: str
    diff: str


# The archive, and forgetting


@frozen
class Archived(Event):
    """These have left the state for the log's archive, as have the oldest keys of `charges`."""

    jobs: tuple[str, ...] = ()
    threads: tuple[str, ...] = ()
    conversations: tuple[str, ...] = ()
    charges: int = 0


@frozen
class Recalled(Event):
    """See `Recall`."""

    jobs: dict[str, Any]
    threads: dict[str, Any]
    conversations: dict[str, dict[str, Any]]
    charges: tuple[str, ...]


@frozen
class Forgotten(Event):
    """The state has none of the subject's texts. The log has them until `ErasureEnded`."""

    subject: Subject


@frozen
class ErasureEnded(Event):
    record: int  # that of the `Forgotten`


# On a board of several nodes


@frozen
class Owed(Event):
    """`node` is to hear when all that its send caused here, in a job or a thread, is quiet.

    Mail for those in `unless` is not waited for. `finished` goes into that report.
    """

    scope: str
    id: str
    node: str
    seq: int
    unless: tuple[str, ...] = ()
    finished: int = 0
    awaited: bool = False  # a handler may be waiting for that


@frozen
class JobJoined(Event):
    """Mail of a job came from `node`, which waits until this node's part of it is quiet."""

    terms: JobTerms
    node: str


@frozen
class JobReported(Event):
    """`node` reported on its part of a job."""

    report: JobReport
    node: str


@frozen
class Enlisted(Event):
    """This log became that of a node."""

    board: str
    node: str
    log: str


@frozen
class Learned(Event):
    """A session on another node came or changed. With no `node`, it is gone."""

    node: str | None
    card: Card
    online: bool


@frozen
class Forwarded(MailEvent):
    """A send set out for another node. It is pending until it is `Settled`."""

    node: str
    waybill: RemoteHeader
    candidates: tuple[str, ...] = ()  # a pool's next choices


@frozen
class Arrived(MailEvent):
    """A send came from another node. A `Decided` follows for each recipient here."""

    had: tuple[str, ...]


@frozen
class Receipted(Event):
    """The verdicts on an arrival, other than plain `delivered`, were kept to answer a repeat."""

    node: str
    log: str
    seq: int
    floor: int
    sent_at: float
    verdicts: tuple[Delivery, ...] = ()


@frozen
class Rerouted(Event):
    """A pool's pick refused, and `alias` is its next."""

    id: str


@frozen
class Settled(Event):
    """Another node's verdicts on a send from `alias`. `instead` is that of a pool's next pick."""

    node: str
    seq: int
    id: str
    thread: str
    group: str | None
    deliveries: tuple[Delivery, ...]
    instead: tuple[Delivery, ...] = ()
    wakes: bool = True

    def applied_to(self, outcome: Outcome) -> Outcome:
        """The outcome with these verdicts in place of its pending ones."""
        verdicts = {d.alias: self.instead or (d,) for d in self.deliveries}
        deliveries: list[Delivery] = []
        for old in outcome.deliveries:
            deliveries += (
                verdicts.get(old.alias, (old,)) if old.status is Status.PENDING else (old,)
            )
        woken = [d for d in deliveries if d.status in IN_MAILBOX and d.alias != OPERATOR]
        turns, answered = len(woken) if self.wakes else 0, any(d.answered for d in deliveries)
        return evolve(outcome, deliveries=tuple(deliveries), turns=turns, answered=answered)
