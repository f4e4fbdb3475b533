"""Reading what a handler is to get next, whom it waits for, and the steps that it has finished."""

from collections.abc import Collection, Container, Iterable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

from attrs import frozen

from ..messages import Message
from ..router.recent_sends import key_name
from ..router.replies import final_text_reaches
from ..router.steps import Steps
from ..session import handover
from .base import BaseView
from .mail import Mail, mail_of


@frozen
class FinishedSteps:
    """The uses of `once` that have a result for one message, oldest first."""

    marks: dict[str, dict[str, str] | None]
    kept: tuple[str, ...]  # those that the operator said to use, although the code has changed
    by_order: bool  # they match by name and order alone


@frozen
class KeptResult:
    """With a `record`, only the log has the value."""

    value: Any
    record: int


class HandlersView(BaseView):
    def next_waking(self, alias: str) -> str | None:
        """The id of the message that the session is to be woken for."""
        entry = handover.next_waking(self._mailbox(alias))
        return entry.letter.message.id if entry else None

    def next_for_handler(
        self, alias: str, taken: Collection[str] = (), skipped_jobs: Container[str | None] = ()
    ) -> str | None:
        mailbox, waits = self._mailbox(alias), partial(self.asks_of, alias)
        entry = handover.next_for_handler(mailbox, taken, skipped_jobs, waits)
        return entry.letter.message.id if entry else None

    def next_behind_skipped(self, alias: str, skipped_jobs: Container[str | None]) -> str | None:
        """Mail in a budget's line whose leader is skipped: see `budget_lines.py`."""
        mailbox = self._mailbox(alias)
        for leader, first in self._router.suspended.behind_leaders(alias).items():
            if (entry := mailbox.get(leader)) and entry.letter.message.job in skipped_jobs:
                return first
        return None

    def mail_halted_until(self, account: str) -> float:
        """When its budget frees, or last did."""
        return self._router.jobs.accounts.mail_halted_until(account)

    def with_handlers(self) -> list[str]:
        """On a log that processes share, the sessions whose handlers are in force."""
        members = self._directory.members.items()
        return [alias for alias, m in members if m.online and not (m.processes or m.node)]

    def is_at_work(self, alias: str, *, allow_waiting: bool) -> bool:
        """Its handler is running or due. With `allow_waiting`, not if it is waiting for a reply."""
        running, member = self._mailbox(alias).running, self._directory.members.get(alias)
        if any(not (allow_waiting and self.asks_of(alias, id)) for id in running):
            return True
        has_room = member is not None and len(running) < member.concurrency
        return has_room and self.next_for_handler(alias) is not None

    def has_conflict_loser(self, alias: str) -> bool:
        return bool(self._mailbox(alias).losers)

    def may_join_turn(self, alias: str, id: str) -> Iterator[Mail]:
        """The mail that can go to a model in one turn with this message."""
        mailbox, is_running = self._mailbox(alias), self._router.jobs.is_running
        first = mailbox.get(id)

        def has_steps(id: str) -> bool:
            return key_name(alias, id) in self._router.steps

        if first:
            for entry in handover.may_join_turn(
                mailbox, first.letter.message, is_running, has_steps
            ):
                yield mail_of(mailbox, entry)

    def notes_for(self, alias: str, id: str) -> list[Message]:
        """The notes that would go with this message if it were handed over now."""
        mailbox, is_running = self._mailbox(alias), self._router.jobs.is_running
        entry = mailbox.get(id)
        ids = handover.notes_for(mailbox, entry, is_running) if entry else ()
        return [mailbox.queue[each].handed_out() for each in ids]

    def is_reserved(self, alias: str, id: str) -> bool:
        return id in self._mailbox(alias).reserved

    def retry_delay(self, alias: str, id: str, retries: int) -> float | None:
        entry = self._mailbox(alias).get(id)
        return handover.retry_delay(entry, retries) if entry else None

    def is_suspect(self, alias: str, id: str) -> bool:
        entry = self._mailbox(alias).get(id)
        return entry is not None and handover.is_suspect(entry)

    def may_start(
        self, suspect: bool, calls: Iterable[tuple[str, str]], suspect_waits: bool
    ) -> bool:
        """`calls` are the running handlers, by alias and the id of their message."""
        working = ((alias, id) for alias, id in calls if not self.asks_of(alias, id))
        at_work = filter(None, (self._mailbox(alias).get(id) for alias, id in working))
        return handover.may_start(suspect, at_work, suspect_waits)

    def final_text_reaches(self, alias: str, id: str) -> list[str]:
        """Who would get the final text of a model's turn on this message."""
        entry = self._mailbox(alias).get(id)
        return final_text_reaches(self._router, alias, entry.letter) if entry else []

    def asks_of(self, alias: str, handling: str) -> dict[str, str]:
        """Whom the handler of one message waits for, by the id of each wait."""
        asks = self._router.waits_of.get(alias, {}).get(handling, {})
        return {id: ask.recipient for id, ask in asks.items()}

    def asker_of(self, id: str) -> str | None:
        ask = self._router.asks.get(id)
        return ask.asker if ask else None

    def is_unanswered(self, id: str) -> bool:
        """A reply to this ask would still reach its handler, now or when that is run again."""
        sent = self._router.sent(id)
        return bool(sent and self._router.unanswered_key(sent.sender, sent.ask_key, id))

    def recipient_of(self, id: str) -> str | None:
        ask = self._router.asks.get(id)
        return ask.recipient if ask else None

    def job_awaited_by(self, id: str) -> str | None:
        """The job, if the wait with this id is for a job's result."""
        ask = self._router.asks.get(id)
        return ask.job if ask else None

    def open_requests(self) -> Iterator[tuple[str, str, str | None, str | None]]:
        """The alias, key, model and cause of each model's request that is yet to be charged."""
        for alias, session in self._state.sessions.items():
            for key, (model, cause) in session.requests.items():
                yield alias, key, model, cause

    def finished_steps(self, alias: str, id: str) -> FinishedSteps:
        steps = self._router.steps.get(key_name(alias, id)) or Steps()
        marks = {use: result.mark for use, result in steps.results.items()}
        kept = tuple(use for use, result in steps.results.items() if result.kept)
        return FinishedSteps(marks, kept, steps.by_order)

    def step_names(self, alias: str, id: str) -> list[str]:
        """Those of a message's finished steps, and the keys of its sends."""
        steps = self._router.steps.get(key_name(alias, id))
        return [*steps.results, *steps.used, *steps.failed] if steps else []

    def step_result(self, alias: str, id: str, use: str) -> KeptResult | None:
        steps = self._router.steps.get(key_name(alias, id))
        if steps is None or (result := steps.results.get(use)) is None:
            return None
        return KeptResult(deepcopy(result.value), result.record if result.in_log else 0)

    def records_in_use(self) -> Iterator[int]:
        """Those with the results and the stream of work that may go on. A prune keeps them."""
        for steps in self._router.steps.values():
            yield from (result.record for result in steps.results.values() if result.record)
        for job, records in self._router.jobs.said.items():
            if self._router.jobs.unfinished(job):
                yield from records

    def result_bytes(self, alias: str, id: str) -> int:
        steps = self._router.steps.get(key_name(alias, id))
        return steps.result_bytes if steps else 0

    def is_shelved(self, alias: str, id: str) -> bool:
        """The message has left the mailbox, and its steps are kept for a retry."""
        return key_name(alias, id) in self._router.shelf.jobs
