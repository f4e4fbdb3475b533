"""A board's whole state, or a row of its archive, as plain JSON, and back."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from .archive.rows import ArchivedJob, ArchivedThread
from .budgets import BudgetMeters, Meter
from .messages import Letter
from .oracle.bound_names import BoundNames
from .plain_json import Json, make_writer, new_converter
from .router.archive_index import ArchiveIndex
from .router.directory import Directory, Member
from .router.job_table import EndedJob, JobBranch, JobTable, RunningJob, StoppedJob
from .router.keys import KeptReplies, UsedKey
from .router.losses import Loss
from .router.pin_table import KeptPin, PinTable
from .router.recent_sends import OpenAsk, SendSummary
from .router.remote.state import IncomingLog, OutgoingQueue, RemoteState
from .router.send_lines import SendLines
from .router.state import RouterState, ScheduleProgress
from .router.steps import Fallen, Question, Shelf, StepResult, Steps
from .router.waiting import Accounts, SuspendedMail
from .router.work import Debts, OpenWork
from .session.mailbox import Mailbox, MailboxEntry
from .session.notices import Burst
from .session.recent_mail import RecentMail
from .session.state import HeldMail, SessionState
from .session.store import Store
from .state import BoardState
from .usage import UsageRow, UsageTable

_T = TypeVar("_T")
VERSION = 3
# The name that each attribute is stored under. These never change: after renaming an attribute,
# write `stored=attribute` here.
_STORED_NAMES: dict[type, str] = {
    BoardState: "n at router sessions departed",
    RouterState: """config directory memos=recent_sends keys limited_threads asks dead
        tally=usage spending paused links=remote pause_told kept_replies revision clock_offset
        charge_keys steps jobs work deferred operator_paused pins run_id send_lines job_keys
        job_sends shelf bound pause_details suspended schedules archive erasing has_forgotten""",
    ArchiveIndex: "kinds recalled conversations",
    ArchivedJob: "ended usage branch said spans_nodes",
    ArchivedThread: "usage sends keys is_limited",
    SuspendedMail: "mail leaders",
    Accounts: "spending",
    ScheduleProgress: "since job",
    BoundNames: "names since",
    PinTable: "groups size",
    KeptPin: "pin size sender_groups forced released_to job account conversation",
    Directory: "members picks",
    Member: """card online picked node failed_at concurrency closed budget_paused changed_at
        processes account""",
    SendSummary: """sender thread hops starter had digest group origin cause mode answer root
        ask_key answered_by reported relayed_to node ask=unanswered_ask job led_by gist gathered
        trace question withdrawn led_on account conversation approval forgotten""",
    SendLines: "places",
    UsedKey: "digest outcome reply failure notice ended late job account conversation",
    KeptReplies: "letters size",
    Steps: """used reply_bytes results result_bytes by_order run questions replaced failed
        earlier retried_in doubted fallen""",
    Fallen: "to reason detail run",
    StepResult: "value size record mark in_log kept",
    Question: "recipient key run",
    Shelf: "jobs sizes size",
    Loss: """kind id sender recipient cause reason detail letter is_open behind notices told
        in_outcome moved_on made_up_by debt""",
    Debts: "owed via",
    JobTable: "running ended retryable with_parent stopped_bytes branches said accounts spanning",
    JobBranch: "name opener round is_due is_tested tests failures is_closed",
    StoppedJob: "job record losses awaits_answer unwanted mail deferred children size",
    RunningJob: """terms answer answer_record waits reason detail unfinished spent reports_to
        reported keys sends charge_keys shelved unsent retried_at standing forgotten""",
    EndedJob: """starter state started ended reason detail parent home answer answer_record
        account conversation schedule forgotten""",
    OpenWork: "scopes losses debts",
    Store: "texts versions last_version size archived_in",
    OpenAsk: """asker recipient digest blocks key started reply_held handling job at processes
        approval""",
    UsageTable: "most total sessions groups threads models jobs running_jobs parents accounts",
    UsageRow: """sends turns bytes tokens nanos refusals input cache_read cache_write
        cache_write_1h output unpriced uncounted""",
    BudgetMeters: "turns tokens cost",
    Meter: "total base times totals",
    RemoteState: "identity id_suffix outlets=outgoing inlets=incoming",
    OutgoingQueue: "last pending",
    IncomingLog: "last receipts",
    SessionState: """alias online own_inbound default_budget path mailbox held
        windows=recent_mail spending last_read failed_at bursts store changed_at requests
        conversations since""",
    Mailbox: """steer queue notes in_handlers=running paused wholly_paused turns_while_paused
        turn_charged reserved losers suspended resumed approvals""",
    MailboxEntry: "letter seen redelivered failures interruptions pause_told due postponed halted",
    HeldMail: "letter since",
    RecentMail: "digests rates taken",
    Burst: "first at count",
}
# These tables reach `limits.remember` rows. Stored by column, they load several times faster.
_BY_COLUMN = (SendSummary, UsageRow, EndedJob)
_UNIQUE_COLUMNS = (
    "thread",
    "digest",
    "cause",
    "refusals",
    "gist",
    "started",
    "ended",
    "answer_record",
)
_current = threading.local()  # the letters of the snapshot in hand: each is stored once
_letters = new_converter(strict=True)


def stored_names(kind: type) -> dict[str, str]:
    """By attribute. Raises unless they are exactly the class's own."""
    pairs = (word.partition("=") for word in _STORED_NAMES[kind].split())
    names = {attribute or stored: stored for stored, _, attribute in pairs}
    if wrong := set(names) ^ {field.name for field in attrs.fields(kind) if field.init}:
        raise AssertionError(f"{kind.__name__} and _STORED_NAMES differ in {sorted(wrong)}")
    return names


def encode(state: object) -> Json:
    """Shares nothing changeable with `state`, so it may be written out after the lock is left."""
    places: dict[int, tuple[int, Letter]] = {}
    _current.places = places
    try:
        encoded = _converter().unstructure(state)
    finally:
        del _current.places
    letters = [_letters.unstructure(letter) for _, letter in places.values()]
    return {"version": VERSION, "letters": letters, "state": encoded}


def decode(encoded: Json) -> BoardState:
    if encoded["version"] == 1:
        encoded = _from_version_1(encoded)
    if encoded["version"] == 2:
        encoded = _from_version_2(encoded)
    return decode_as(encoded, BoardState)


def decode_as(encoded: Json, kind: type[_T]) -> _T:
    if encoded["version"] != VERSION:
        raise ValueError(f"a snapshot has version {encoded['version']}")
    try:
        _current.letters = _letters.structure(encoded["letters"], list[Letter])
        return _converter().structure(encoded["state"], kind)
    except cattrs.ForbiddenExtraKeysError as error:
        raise ValueError(f"it has the unknown keys {sorted(error.extra_fields)}") from error
    finally:
        _current.letters = None


def _from_version_1(encoded: Json) -> Json:
    """A mailbox then had at most one message in a handler."""
    sessions = {}
    for alias, session in encoded["state"].get("sessions", {}).items():
        mailbox = dict(session.get("mailbox", {}))
        running, notes = mailbox.pop("running", None), mailbox.pop("running_notes", [])
        mailbox["in_handlers"] = {running: notes} if running else {}
        sessions[alias] = session | {"mailbox": mailbox}
    state = encoded["state"] | ({"sessions": sessions} if sessions else {})
    return encoded | {"version": 2, "state": state}


def _from_version_2(encoded: Json) -> Json:
    """The results of `once` were then in the mailbox. This takes `encoded` apart."""
    state = encoded["state"]
    for alias, session in state.get("sessions", {}).items():
        mailbox = session.get("mailbox", {})
        for id, entry in (mailbox.get("steer", {}) | mailbox.get("queue", {})).items():
            results, size = entry.pop("results", None), entry.pop("result_bytes", 0)
            if results:
                every = state.setdefault("router", {}).setdefault("steps", {})
                steps = every.setdefault(f"{alias} {id}", {})
                steps["results"] = {use: {"value": value} for use, value in results.items()}
                steps["result_bytes"] = size
    return encoded | {"version": 3}


def weight(state: BoardState) -> int:
    """Roughly how large a snapshot would be, in rows of 256 bytes."""
    router = state.router
    letters = [event.letter for event in router.dead.values()]
    rows = len(router.recent_sends) + len(router.usage.threads) + 8 * len(router.keys)
    rows += len(router.job_sends) + len(router.jobs.branches)
    rows += (
        router.kept_replies.size // 256 + 2 * len(router.jobs.ended) + 16 * len(router.jobs.running)
    )
    on_shelf = router.shelf.jobs
    for name, steps in router.steps.items():
        rows += (steps.weight() + (0 if name in on_shelf else steps.result_bytes)) // 256
    rows += (router.shelf.size + router.jobs.stopped_bytes) // 256
    rows += (
        router.pins.size // 256 + len(router.jobs.accounts.spending) + len(router.jobs.said) // 4
    )
    letters += [event.letter for event in router.deferred.values()]
    for queue in router.remote.outgoing.values():
        letters += [event.letter for event in queue.pending.values()]
    for session in state.sessions.values():
        rows += 8 + len(session.recent_mail.digests) // 4
        rows += session.store.size // 256
        rows += sum(1 + store.size // 256 for store in session.conversations.values())
        letters += [entry.letter for entry in session.mailbox.everything()]
        letters += [held.letter for held in session.held.values()]
    return rows + sum(4 + letter.size // 256 for letter in letters)


@cache
def _converter() -> cattrs.Converter:
    converter = new_converter(strict=True)

    def renamed(kind: type) -> dict[str, Any]:
        return {name: override(rename=stored) for name, stored in stored_names(kind).items()}

    def place_of(letter: Letter) -> int:
        place: int = _current.places.setdefault(id(letter), (len(_current.places), letter))[0]
        return place

    def is_table(kind: Any) -> bool:
        return get_origin(kind) is OrderedDict

    def table_writer(kind: Any) -> Callable[[Any], Json]:
        row = get_args(kind)[1]
        if row in _BY_COLUMN:
            return lambda table: _to_columns(row, table)
        write = converter.get_unstructure_hook(row)
        return lambda table: {name: write(value) for name, value in table.items()}

    def table_reader(kind: Any) -> Callable[[Json, Any], Any]:
        row = get_args(kind)[1]
        if row in _BY_COLUMN:
            return lambda columns, _: _from_columns(row, columns)
        read = converter.get_structure_hook(row)
        return lambda table, _: OrderedDict((name, read(v, row)) for name, v in table.items())

    converter.register_unstructure_hook_factory(
        _STORED_NAMES.__contains__,
        lambda kind: make_dict_unstructure_fn(
            kind, converter, _cattrs_omit_if_default=True, **renamed(kind)
        ),
    )
    converter.register_unstructure_hook_factory(
        _BY_COLUMN.__contains__, lambda kind: make_writer(kind, stored_names(kind), converter)
    )
    converter.register_structure_hook_factory(
        _STORED_NAMES.__contains__,
        lambda kind: make_dict_structure_fn(kind, converter, **renamed(kind)),
    )
    converter.register_unstructure_hook(Letter, place_of)
    converter.register_structure_hook(Letter, lambda place, _: _current.letters[place])
    converter.register_unstructure_hook_factory(is_table, table_writer)
    converter.register_structure_hook_factory(is_table, table_reader)
    return converter


def _to_columns(row: type, table: OrderedDict[str, Any]) -> Json:
    """A column that repeats itself lists its distinct values, and each row's place among them."""
    rows = list(table.values())
    columns: Json = {}
    for attribute, name in stored_names(row).items():
        values = list(map(attrgetter(attribute), rows))
        if name in _UNIQUE_COLUMNS:
            columns[name] = {"values": [dict(v) if type(v) is dict else v for v in values]}
            continue
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        columns[name] = {"distinct": list(places)}
        if len(places) > 1:
            columns[name]["places"] = list(map(places.__getitem__, values))
    return {"names": list(table), "columns": columns}


def _from_columns(row: type, encoded: Json) -> OrderedDict[str, Any]:
    names, stored = encoded["names"], stored_names(row)
    if unknown := set(encoded["columns"]) - set(stored.values()):
        raise ValueError(f"a table has the unknown columns {sorted(unknown)}")
    columns = []
    for field in attrs.fields(row):
        column = encoded["columns"].get(stored[field.name], {"distinct": [field.default]})
        distinct = [tuple(v) if type(v) is list else v for v in column.get("distinct", ())]
        if "values" in column:
            columns.append(column["values"])
        elif "places" in column:
            columns.append(map(distinct.__getitem__, column["places"]))
        else:
            columns.append(distinct * len(names))
    return OrderedDict(zip(names, map(row, *columns), strict=True))
