"""Erasing the texts and values of an account, a conversation or a job, wherever they are kept.

What is erased keeps its shape: ids, sizes and counts stay, a text becomes `FORGOTTEN_TEXT`, and a
key or a step's name becomes a hash. So erased records still apply, one after another, to a state
that was erased alike. Rules would decide them otherwise, so a replay does not try.
"""

from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any, TypeVar

import attrs
from attrs import evolve

from . import commands as cmd
from . import events as ev
from .archive.rows import ArchivedJob, ArchivedThread
from .jobs import JobTerms, StateChange, Subject, job_of_key
from .messages import CALLBOARD, FORGOTTEN_TEXT, Letter, Message, hashed, record_of
from .outcomes import Delivery
from .records import Record
from .router.job_table import EndedJob, RunningJob
from .router.keys import UsedKey
from .router.losses import Loss
from .router.recent_sends import SendSummary, key_name
from .router.state import RouterState
from .session.store import Store
from .snapshot import decode_as, encode
from .state import BoardState
from .tool_call import ToolCall

_T = TypeVar("_T")
# By a field's name, in whatever class.
TEXTS = frozenset({"body", "reply", "detail", "text", "failure", "diff", "diffstat", "path"})
VALUES = frozenset({"data", "result", "value", "values", "mark"})
NAMES = frozenset(
    {"key", "ask_key", "name", "step", "keep", "redo", "kept", "redone", "doubted", "replaced"}
)
_BY_NAME = frozenset({"used", "results", "failed", "earlier", "fallen"})  # tables of steps
# These have no text of their subject's. A charge's key stays, and so does a branch's name.
WITHOUT_TEXT = (
    *(cmd.Charge, cmd.BeginRequest, cmd.OpenBranch, ev.Charged, ev.RequestBegan, ev.BranchOpened),
    *(ev.ScheduleRan, Delivery, StateChange),
)
_NO_VALUE = "null"  # a job's key of `session.state` stays, so that its versions still fit
_REFERS_BY = ("id", "job", "cause", "thread")


def blanked(value: _T) -> _T:
    """A copy with no text or value, whoever's they are."""
    copy: _T = _blanked(value)
    return copy


def _blanked(value: Any) -> Any:
    if isinstance(value, ToolCall):
        return ToolCall(value.name, failed=value.failed, result_size=value.result_size)
    if isinstance(value, list | tuple):
        return type(value)(map(_blanked, value))
    if isinstance(value, dict):
        return {name: _blanked(each) for name, each in value.items()}
    if not attrs.has(type(value)) or isinstance(value, WITHOUT_TEXT):
        return value
    names = (field.name for field in attrs.fields(type(value)) if field.init)
    return evolve(value, **{n: _blanked_field(value, n, getattr(value, n)) for n in names})


def _blanked_field(owner: Any, name: str, value: Any) -> Any:
    if name in TEXTS and isinstance(value, str):
        return value and FORGOTTEN_TEXT
    if name in VALUES:
        is_notice = isinstance(owner, Message) and owner.sender == CALLBOARD  # rules read its data
        return value if is_notice or isinstance(owner, cmd.ReportTests | ev.TestsEnded) else None
    if name in NAMES and isinstance(value, str):
        return value and hashed(value)
    if name in NAMES and isinstance(value, list | tuple):
        return type(value)(map(hashed, value))
    if name in _BY_NAME and isinstance(value, dict):
        return {hashed(key): blanked(each) for key, each in value.items()}
    if name == "said" and isinstance(value, tuple):
        return ()
    return True if name == "forgotten" else blanked(value)


class Eraser:
    """It learns whose each message and job is, so give it a log's state and records in order."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._jobs = set(subject.jobs)
        self.ids = set(subject.jobs)  # of the subject's messages and jobs

    # Whose it is

    def has_names(self, account: str | None, conversation: str | None) -> bool:
        subject = self._subject
        is_named = account == subject.account and subject.conversation in (None, conversation)
        return is_named and not subject.jobs

    def owns_memory(self, conversation_id: str) -> bool:
        account, _, conversation = conversation_id.partition("\n")
        is_named = conversation_id and self.has_names(account or None, conversation or None)
        return bool(is_named) or conversation_id in self._subject.memories

    def owns(self, id: str, mail: Message | SendSummary) -> bool:
        if self.has_names(mail.account, mail.conversation) or (
            (mail.job or mail.thread) in self._jobs
        ):
            self.ids.add(id)
        return id in self.ids

    def owns_letter(self, letter: Letter) -> bool:
        return self.owns(letter.message.id, letter.message)

    def owns_job(self, id: str, job: JobTerms | EndedJob) -> bool:
        if job.parent in self._jobs:
            self._jobs.add(id)
        if id in self._jobs or self.has_names(job.account, job.conversation):
            self.ids.add(id)
        return id in self.ids

    # Records

    def record(self, record: Record) -> Record:
        """The same object if it has nothing to erase."""
        command = record.command
        if isinstance(command, cmd.Recall):
            return self._recall(record, command)
        for event in record.events:
            if isinstance(event, ev.JobStarted | ev.JobRetried):
                self.owns_job(event.terms.id, event.terms)
        letters = {id(e.letter): e.letter for e in record.events if isinstance(e, ev.MailEvent)}
        if is_owned := self._owns_command(record, letters.values()):
            self.ids.update(each.message.id for each in _made_by(record, letters.values()))
        new = {key: blanked(each) for key, each in letters.items() if self.owns_letter(each)}

        def erased(event: ev.Event) -> ev.Event:
            if not isinstance(event, ev.MailEvent):
                is_its_report = is_owned and isinstance(event, ev.Noted | ev.Executed)
                is_blanked = is_its_report or self._refers(event)
                return self._without_memory(blanked(event) if is_blanked else event)
            letter = new.get(id(event.letter))
            return evolve(blanked(event), letter=letter) if letter else event

        command = self._without_memory(blanked(command) if is_owned else command)
        events = tuple(map(erased, record.events))
        if (command, events) == (record.command, record.events):
            return record
        return Record(record.n, record.at, command, events, erased=True)

    def _owns_command(self, record: Record, letters: Iterable[Letter]) -> bool:
        command = record.command
        if not isinstance(command, cmd.Send | cmd.Relay):
            return self._refers(command)
        # Its `cause` may be only what its sender read last, so that does not count.
        if isinstance(command, cmd.Send) and (
            self.has_names(command.account, command.conversation) or command.handling in self.ids
        ):
            return True
        if made := list(_made_by(record, letters)):
            return any(map(self.owns_letter, made))
        return any(map(self.owns_letter, letters)) or any(map(self._refers, record.events))

    def _refers(self, item: cmd.Command | ev.Event) -> bool:
        if isinstance(item, ev.Keyed):
            return item.outcome.id in self.ids
        if isinstance(item, ev.Noted | ev.Executed) and item.job:  # its thread may be another's
            return item.job in self.ids
        return any(getattr(item, name, None) in self.ids for name in _REFERS_BY)

    def _without_memory(self, item: _T) -> _T:
        changes: tuple[StateChange, ...] = getattr(item, "changes", ())
        kept = tuple(map(self._change, changes))
        return item if kept == changes else evolve(item, changes=kept)  # type: ignore[misc]

    def _change(self, change: StateChange) -> StateChange:
        if self.owns_memory(change.conversation):
            return StateChange("", conversation=change.conversation)
        if change.text is not None and job_of_key(change.key) in self.ids:
            return StateChange(change.key, _NO_VALUE, read=change.read)
        return change

    def _recall(self, record: Record, recall: cmd.Recall) -> Record:
        jobs = {
            id: encode(self.job(id, decode_as(job, ArchivedJob))) for id, job in recall.jobs.items()
        }
        threads = {
            id: encode(self.thread(decode_as(thread, ArchivedThread)))
            for id, thread in recall.threads.items()
        }
        conversations = {
            name: {
                alias: encode(Store(archived_in=decode_as(store, Store).archived_in))
                for alias, store in stores.items()
            }
            if self.owns_memory(name)
            else stores
            for name, stores in recall.conversations.items()
        }
        rows = jobs, threads, conversations, recall.charges
        event = ev.Recalled(record.at, CALLBOARD, *rows)
        return Record(record.n, record.at, cmd.Recall(CALLBOARD, *rows), (event,), record.erased)

    # The archive's rows

    def job(self, id: str, job: ArchivedJob) -> ArchivedJob:
        return evolve(job, ended=_ended(job.ended)) if self.owns_job(id, job.ended) else job

    def thread(self, thread: ArchivedThread) -> ArchivedThread:
        thread = evolve(thread, sends=dict(thread.sends), keys=dict(thread.keys))
        self._sends(thread.sends)
        self._keys(thread.keys)
        return thread

    # The state

    def state(self, state: BoardState) -> None:
        """In place. A conversation's memory is left empty."""
        router = state.router
        self._jobs_in(router)
        self._sends(router.recent_sends)
        self._sends(router.job_sends)
        for session in state.sessions.values():
            for mail in session.all_mail():
                mail.letter = self._letter(mail.letter)
            session.last_read = session.last_read and self._letter(session.last_read)
            session.conversations |= {
                name: Store() for name in session.conversations if self.owns_memory(name)
            }
            self._keys_of_jobs(session.store, router)
        for events in (router.dead, router.deferred):
            self._replace(events, [n for n, e in events.items() if self.owns_letter(e.letter)])
        letters = router.kept_replies.letters
        self._replace(letters, [id for id, each in letters.items() if self.owns_letter(each)])
        self._keys(router.keys)
        self._keys(router.job_keys)
        for id, ask in router.asks.items():
            if ask.key and id in self.ids:
                ask.key = hashed(ask.key)
        for scope, losses in router.work.losses.items():
            self._losses(losses, scope)
        self._steps(router)
        for pins in router.pins.groups.values():
            for kept in pins.values():
                if kept.job in self._jobs or self.has_names(kept.account, kept.conversation):
                    self.ids.add(kept.pin.id)
                if kept.pin.id in self.ids:
                    kept.pin = evolve(kept.pin, body=FORGOTTEN_TEXT)

    def forget(self, state: BoardState) -> None:
        """Erase the state, and drop what is of no use without its text."""
        self.state(state)
        router = state.router
        for session in state.sessions.values():
            if session.last_read and self.owns_letter(session.last_read):
                session.last_read = None
            for name in list(filter(self.owns_memory, session.conversations)):
                del session.conversations[name]
        for id in self.ids & router.kept_replies.letters.keys():
            router.kept_replies.drop(id)
        for group, pins in list(router.pins.groups.items()):
            for name in [name for name, kept in pins.items() if kept.pin.id in self.ids]:
                router.pins.remove(group, name)

    def _jobs_in(self, router: RouterState) -> None:
        table = router.jobs
        every: dict[str, JobTerms | EndedJob] = dict(table.ended)
        every |= {id: job.terms for id, job in table.running.items()}
        for id in sorted(every, key=record_of):  # a parent comes before its children
            self.owns_job(id, every[id])
        table.ended.update({id: _ended(table.ended[id]) for id in self.ids & table.ended.keys()})
        table.running |= {id: _running(table.running[id]) for id in self.ids & table.running.keys()}
        for stopped_jobs in (table.retryable, table.with_parent):
            for id, stopped in stopped_jobs.items():
                if id in self.ids:
                    stopped_jobs[id] = evolve(blanked(stopped), job=_running(stopped.job))
                self._losses(stopped.losses, id)

    def _keys_of_jobs(self, store: Store, router: RouterState) -> None:
        """A job that has left the state may be the subject's, and has no more use for them."""
        jobs = router.jobs
        for key in store.texts:
            job = job_of_key(key)
            if job and (job in self.ids or not (job in jobs.ended or jobs.unfinished(job))):
                store.overwrite(key, _NO_VALUE)

    def _losses(self, losses: dict[str, Loss], scope: str) -> None:
        for name, loss in losses.items():
            if (loss.letter and self.owns_letter(loss.letter)) or {scope, loss.id} & self.ids:
                losses[name] = blanked(loss)

    def _steps(self, router: RouterState) -> None:
        for name, steps in router.steps.items():
            if name.partition(" ")[2] in self.ids:
                router.steps[name] = blanked(steps)
                continue
            for sends in (steps.used, steps.earlier):  # such as the start of a child
                for key in [key for key, used in sends.items() if used.outcome.id in self.ids]:
                    sends[hashed(key)] = blanked(sends.pop(key))

    def _sends(self, sends: MutableMapping[str, SendSummary]) -> None:
        self._replace(sends, [id for id, sent in sends.items() if self.owns(id, sent)])

    def _keys(self, keys: MutableMapping[str, UsedKey]) -> None:
        every = list(keys.items())
        keys.clear()
        for name, used in every:
            if used.job in self._jobs or self.has_names(used.account, used.conversation):
                self.ids.add(used.outcome.id)
            if used.outcome.id in self.ids or (used.reply and self.owns_letter(used.reply)):
                name, used = _hashed_name(name), blanked(used)
            keys[name] = used

    def _letter(self, letter: Letter) -> Letter:
        return blanked(letter) if self.owns_letter(letter) else letter

    @staticmethod
    def _replace(table: MutableMapping[str, Any], names: list[str]) -> None:
        for name in names:
            table[name] = blanked(table[name])


def _made_by(record: Record, letters: Iterable[Letter]) -> Iterator[Letter]:
    """Those that have the command's own content."""
    for letter in letters:
        message = letter.message
        if record_of(message.id) == record.n and message.sender == record.command.alias:
            yield letter


def _ended(job: EndedJob) -> EndedJob:
    return evolve(blanked(job), answer=None, answer_record=0)


def _running(job: RunningJob) -> RunningJob:
    return evolve(blanked(job), keys=list(map(_hashed_name, job.keys)))


def _hashed_name(name: str) -> str:
    alias, _, key = name.partition(" ")
    return key_name(alias, hashed(key))
