"""Which lines of a log to show."""

import reprlib
from collections.abc import Iterable

from attrs import Factory, define, frozen

from callboard.actors.errors import BadArgument
from callboard.actors.messages import OPERATOR, Reason, Status
from callboard.actors.names import group_of, nearest
from callboard.actors.view import BoardView
from callboard.core.base import validation

from .describe import LogLine
from .transcripts.aliases import fold

_STATUS_OF_KIND = {
    "refusal": "refused",
    "dead_letter": "dead",
    "drop": "dropped",
    "schedule": "scheduled",
    "wait": "scheduled",
}
_STATUSES = (*map(str, Status), "dead", "dropped")


@frozen
class Filter:
    """An empty set lets everything pass."""

    aliases: frozenset[str]
    groups: frozenset[str]
    threads: frozenset[str]
    statuses: frozenset[str]
    routine: bool

    @classmethod
    def of(
        cls,
        aliases: Iterable[str],
        groups: Iterable[str],
        threads: Iterable[str],
        statuses: Iterable[str],
        *,
        routine: bool,
    ) -> "Filter":
        return cls(
            frozenset(map(_name, _split(aliases))),
            frozenset(map(_name, _split(groups))),
            frozenset(_split(threads)),
            frozenset(map(_status, _split(statuses))),
            routine,
        )

    def passes(self, line: LogLine) -> bool:
        return (
            (self.routine or not line.routine)
            and (not self.aliases or not self.aliases.isdisjoint(line.aliases))
            and (not self.groups or line.group in self.groups)
            and (not self.threads or line.thread in self.threads)
            and (not self.statuses or not self.statuses.isdisjoint(self._statuses(line)))
        )

    def _statuses(self, line: LogLine) -> set[str | None]:
        """When filtering by a recipient, the other recipients' verdicts do not count."""
        statuses = {_STATUS_OF_KIND.get(line.kind), line.facts.get("reason")}
        deliveries = line.facts.get("deliveries", ())
        own = [delivery for delivery in deliveries if delivery["alias"] in self.aliases]
        for delivery in deliveries if line.alias in self.aliases else own or deliveries:
            statuses |= {delivery["status"], delivery["reason"]}
        return statuses


@define
class JobFilter:
    """Passes the lines of some jobs and of their children. Show it every line, in order.

    A line such as an ack has only a message's id, so it keeps the ids of the jobs' messages.
    """

    jobs: set[str]
    _messages: set[tuple[int, str]] = Factory(set)

    @classmethod
    def of(cls, jobs: Iterable[str]) -> "JobFilter":
        return cls(set(_split(jobs)))

    def passes(self, line: LogLine, log: int) -> bool:
        """`log` tells apart the logs that are read together."""
        if not self.jobs:
            return True
        if line.job is None:
            return any((log, id) in self._messages for id in line.facts.get("ids", [line.id]))
        if line.facts.get("parent") in self.jobs:
            self.jobs.add(line.job)
        if line.job in self.jobs and line.id:
            self._messages.add((log, line.id))
        return line.job in self.jobs


@define
class OwnerFilter:
    """Passes the lines of some accounts or conversations. Show it every line, in order.

    Most lines have only the id of a job or a message, so it keeps the ids that passed.
    """

    accounts: frozenset[str | None]
    conversations: frozenset[str | None]
    _ids: set[tuple[int, str | None]] = Factory(set)  # each with the number of its log

    @classmethod
    def of(cls, accounts: Iterable[str], conversations: Iterable[str]) -> "OwnerFilter":
        """The names are the caller's own, so their case and commas count."""
        return cls(
            frozenset(validation.opaque_name("--account", each) for each in accounts),
            frozenset(validation.opaque_name("--conversation", each) for each in conversations),
        )

    def __bool__(self) -> bool:
        return bool(self.accounts or self.conversations)

    def note_pruned(self, base: BoardView, log: int) -> None:
        """For the jobs and the mail whose start the log no longer has."""
        mail = (each.message for alias in {OPERATOR, *base.aliases()} for each in base.mail(alias))
        self._ids.update((log, m.id) for m in mail if self._fits(m.account, m.conversation))
        self._ids.update((log, j.id) for j in base.jobs() if self._fits(j.account, j.conversation))

    def passes(self, line: LogLine, log: int) -> bool:
        if not self:
            return True
        if self._fits(line.account, line.conversation):
            self._ids.update((log, id) for id in (line.id, line.job) if id)
            return True
        ids = line.job, line.id, *line.facts.get("ids", ())
        return line.conversation is None and any((log, id) in self._ids for id in ids)

    def _fits(self, account: str | None, conversation: str | None) -> bool:
        return (not self.accounts or account in self.accounts) and (
            not self.conversations or conversation in self.conversations
        )


def _split(options: Iterable[str]) -> list[str]:
    return [word.strip().lower() for option in options for word in option.split(",")]


def _name(word: str) -> str:
    """An alias stays as it is, and a transcript's "Web Surfer" finds `web-surfer`."""
    try:
        return group_of(word)
    except BadArgument:
        return fold(word)


def _status(word: str) -> str:
    known = (*_STATUSES, *map(str, Reason))
    if word in known:
        return word
    near = nearest(word, known)
    raise BadArgument(
        f"--status: {reprlib.repr(word)} is not one of {', '.join(_STATUSES)}, nor a reason such "
        f"as rate or fanout.{f' Did you mean {near[0]}?' if near else ''}"
    )
