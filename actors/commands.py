"""Everything that can be asked of a board. With their times, commands are its whole input.

Logs store these by class and field name, so neither is renamed and a new field has a default.
"""

from typing import Any

from .card import Card, Inbound
from .config import Budget, Config
from .jobs import Piece, StateChange, Subject, TestResult
from .messages import Letter, Mode, Reason
from .model_call import ModelCall
from .outcomes import Delivery
from .remote_header import RemoteHeader
from .revisions import FIRST
from .tool_call import ToolCall
from .values import value


@value
class Command:
    alias: str  # the session concerned, or `callboard` for the whole board


@value
class Configure(Command):
    config: Config
    revision: int = FIRST  # of the rules, from here on; it never goes back
    run_id: str = ""  # on a new board, as for `Restart`
    merges: bool = False  # the raised budgets and mounted views that are in force by then stay


@value
class RaiseBudget(Command):
    """The operator raises a session's budget, or the board's. `None` leaves a limit as it is."""

    turns: int | None = None
    tokens: int | None = None
    cost: float | None = None
    account: str | None = None  # it is this account's instead


@value
class Update(Command):
    """`None` keeps a field's stored value."""

    title: str | None = None
    role: str | None = None
    skills: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None


@value
class Join(Update):
    inbound: Inbound | None = None
    takeover: bool = False
    default_budget: Budget | None = None
    concurrency: int = 1
    process: str = ""  # if it has no handler, so that other processes may have it too
    offline: bool = False  # only make the alias known, so that mail waits for its handler


@value
class Close(Command):
    process: str = ""  # as for `Join`


@value
class Depart(Command):
    """This process is no longer on the board."""

    process: str


@value
class Leave(Command):
    pass


@value
class Send(Command):
    to: str
    body: str
    data: Any = None
    mode: Mode = Mode.FOLLOWUP
    cause: str | None = None
    is_reply: bool = False  # the sender named the cause itself
    new_thread: bool = False
    key: str | None = None
    ask: bool = False
    blocks: bool = False  # until the ask ends, the sender deals with no other mail
    withheld: int = 0  # the size of content that was too large to keep
    again: bool = False  # an ask made while its cause is handled anew, so no duplicate
    handling: str | None = None  # the message that the sender's handler is working on
    starts: bool = False  # a job, with this `budget` and `deadline` in seconds
    budget: Budget | None = None
    deadline: float | None = None
    delay: float | None = None
    expires: float | None = None
    force: bool = False
    trace: str | None = None  # the context of its span, which no rule looks into
    pin: str | None = None
    wakes: tuple[str, ...] | None = None  # only these; its other recipients get it as context
    question: bool = False  # see `Message`
    branch: str | None = None  # the job that it starts goes on with this one
    process: str = ""  # the one that waits for the reply, unless a handler does
    account: str | None = None  # of the job that it starts, as is `conversation`
    conversation: str | None = None
    approval: bool = False  # an ask that no handler waits in: see `router/approvals.py`


@value
class AskAll(Send):
    """An ask to each of `aliases` or, with none, to each session that the group `to` reaches."""

    aliases: tuple[str, ...] = ()
    need: int | None = None
    only: tuple[str, ...] = ()  # of those, the ones to ask now: it has waited for their rate


@value
class Relay(Command):
    id: str
    body: str | None = None  # given only once the message has left the relayer's mailbox
    data: Any = None
    trace: str | None = None


@value
class CheckRate(Command):
    """The seconds until an ask would pass `rate`, or `None` if its fate depends on no rate."""

    to: str
    key: str | None = None
    job: str | None = None
    starts: bool = False  # it is a child job's start, which waits for room too


@value
class Withdraw(Command):
    """The asker has stopped waiting. If that is `final`, a handler that is rerun does not ask."""

    id: str
    final: bool = False
    process: str = ""


@value
class Read(Command):
    limit: int | None = None
    size: int | None = None
    one_job: bool = False  # only the mail of the job that is next


@value
class Ack(Command):
    ids: tuple[str, ...]


@value
class Start(Command):
    id: str
    without_notes: bool = False  # they wait for the next message
    run: int = 1  # this many messages, at most, may be handed over on this command's commit


@value
class Finish(Command):
    id: str
    reply: str | None = None
    withheld: int = 0  # the size of a reply that was too large to keep
    data: Any = None
    provisional: bool = False
    changes: tuple[StateChange, ...] = ()
    trace: str | None = None
    turn: str | None = None  # the reply is the final text of a model's turn, begun by this message
    told: bool = False  # that turn has already written to this message's sender
    said: tuple[Piece, ...] = ()  # to its job's stream, outside any step


@value
class Postpone(Command):
    """The handler is to have the message again: in `seconds`, or else when it is not halted."""

    id: str
    seconds: float | None = None


@value
class AwaitApproval(Command):
    """The handler is to have the message again once any of these `asks` has ended."""

    id: str
    asks: tuple[str, ...]


@value
class Remember(Command):
    """The result of one use of `once`, while handling message `id`."""

    id: str
    name: str
    result: Any = None
    size: int = 0
    mark: dict[str, str] | None = None  # tells it from others of its name; no rule looks into it
    said: tuple[Piece, ...] = ()  # to its job's stream


@value
class FallBack(Command):
    """The handler of `id` has had the work of a failed ask or child done in another way.

    So the send with this `key` is to go on failing. With no `reason`, that is taken back.
    """

    id: str
    key: str
    to: str
    reason: Reason | None = None
    detail: str = ""


@value
class Note(Command):
    """Something that an agent did, for the log alone."""

    kind: str
    text: str
    cause: str | None = None
    tool: ToolCall | None = None  # for the kind `tool`


@value
class ChangeState(Command):
    """Changes to a session's state that hold whatever becomes of the message in hand."""

    changes: tuple[StateChange, ...]


@value
class Check(Command):
    """May the session go on working on its `cause`? The result is a `Refusal` if not."""

    cause: str | None = None
    unpriced: str | None = None  # the model that it is about to call, if that has no known price


@value
class AwaitJob(Command):
    """The handler of `handling` waits for a job's answer."""

    job: str
    handling: str


@value
class Cancel(Command):
    job: str
    by: str | None = None  # the session whose handler cancels it


@value
class Pause(Command):
    """The operator pauses a session, or the whole board."""


@value
class Resume(Command):
    pass


@value
class WithdrawFrom(Command):
    sender: str


@value
class Fail(Command):
    id: str
    reason: Reason
    detail: str
    final: bool = True
    turn: bool = False  # a model's turn, begun by this message
    doubted: tuple[str, ...] = ()  # for `changed`: the results that may be another step's


@value
class Charge(Command):
    tokens: int = 0
    cost: float = 0.0
    model: str | None = None
    cause: str | None = None
    key: str | None = None
    call: ModelCall | None = None  # what `tokens` is made of, unless a handler gave only a total
    unpriced: bool = False  # its model has no known price, so `cost` is 0


@value
class BeginRequest(Command):
    """A model is about to be called. A `Charge` with this key ends it, or a `DropRequest`."""

    key: str
    model: str | None = None
    cause: str | None = None


@value
class DropRequest(Command):
    """There is nothing to charge for it."""

    key: str


@value
class Navigate(Command):
    path: str


@value
class Execute(Command):
    """A tool was run, or was refused for `reason`. `values` has its arguments and results."""

    tool: str
    path: str
    seconds: float = 0.0
    reason: str | None = None
    cause: str | None = None
    values: Any = None


@value
class Bind(Command):
    """The host has functions under these names, so after a restart they are worth waiting for."""

    names: tuple[str, ...]


@value
class Look(Command):
    """Ask for the scope of a path, by default the session's own."""

    path: str | None = None


@value
class Release(Command):
    id: str


@value
class Reject(Command):
    id: str


@value
class Retry(Command):
    """Of a dead letter. `keep` and `redo` name steps."""

    id: str
    keep: tuple[str, ...] = ()
    redo: tuple[str, ...] = ()
    has_log: bool = False  # so the results that have left memory are still to be had


@value
class RetryJob(Retry):
    """`budget` has the new totals, and `deadline` is in seconds from now."""

    budget: Budget | None = None
    deadline: float | None = None


@value
class DiscardJob(Command):
    """Something that a stopped job would need is gone, so it can no longer be retried."""

    job: str


@value
class OpenBranch(Command):
    """The outermost job around `job` is to deliver a branch. The result is the name in force."""

    job: str
    name: str


@value
class ReportConflict(Command):
    """The session's work on the message `id` could not be merged. It gets `detail` as a notice."""

    id: str
    detail: str


@value
class ReportTests(Command):
    """The answer to a `TestsDue`. With no `result`, no test ran, and `detail` says why.

    With a `reason`, the branch cannot be tested or is not whole, and its job fails at once.
    """

    job: str
    round: int
    commit: str = ""
    result: TestResult | None = None
    detail: str = ""
    seconds: float = 0.0
    reason: Reason | None = None


@value
class CloseBranch(Command):
    """The worktrees of a job that has ended are gone. This is what its branch changes."""

    job: str
    commit: str = ""  # empty if it changes nothing
    diffstat: str = ""
    diff: str = ""


@value
class RunSchedule(Command):
    """`due` is the latest of the schedule's times that has come."""

    name: str
    due: float


@value
class Tick(Command):
    """An alarm went off: held mail may have expired, or a pause ended."""


@value
class Restart(Command):
    """The log was reopened."""

    revision: int = FIRST
    run_id: str = ""  # random, and part of the `uid` of each message from here on
    staying: tuple[str, ...] = ()  # the processes whose sessions and asks go on


@value
class OffsetClock(Command):
    """The clock went back. From here on, the board's time is its reading plus `offset`."""

    offset: float


@value
class Shutdown(Command):
    staying: tuple[str, ...] = ()  # as for `Restart`


@value
class Archive(Command):
    """Move what is idle to the log's archive, but for about `keep` sends' worth."""

    keep: int


@value
class Recall(Command):
    """The archive's rows that the next command needs. Conversations come without their texts."""

    jobs: dict[str, Any]
    threads: dict[str, Any]
    conversations: dict[str, dict[str, Any]]  # by `conversation_id`, then alias
    charges: tuple[str, ...]


@value
class Forget(Command):
    subject: Subject


@value
class EndErasure(Command):
    """The log no longer has what the `Forget` in this record was about."""

    record: int


# On a board of several nodes


@value
class Enlist(Command):
    board: str
    node: str
    log: str  # tells this log from any other that has used the node's name


@value
class Learn(Command):
    """The board's directory says where an alias lives. With no `node`, it is gone."""

    node: str | None = None
    card: Card = Card()
    online: bool = False
    evicted: bool = False


@value
class Arrive(Command):
    node: str
    log: str
    letter: Letter
    waybill: RemoteHeader
    after: int = 0  # the send before it that still has no verdict
    floor: int = 0  # its node has the verdicts on all sends below this


@value
class Settle(Command):
    """Another node's verdicts. Recipients that are not among them had it delivered."""

    node: str
    seq: int
    verdicts: tuple[Delivery, ...] = ()
    late: bool = False  # no caller is waiting for them
