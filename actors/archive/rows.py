"""The archive's rows, and what the state keeps about them."""

from collections.abc import Iterable
from enum import StrEnum
from hashlib import blake2b
from typing import Protocol

from attrs import Factory, define

from ..messages import hashed
from ..router.job_table import EndedJob, JobBranch
from ..router.keys import UsedKey
from ..router.recent_sends import SendSummary, key_name
from ..session.store import Store
from ..usage import UsageRow

Memory = dict[str, Store]  # of one conversation, by alias


class Kind(StrEnum):
    JOB = "job"
    THREAD = "thread"
    CONVERSATION = "conversation"
    CHARGE = "charge"  # a charge's key, by `key_name`
    # These two only say which thread has it.
    MAIL = "mail"
    KEY = "key"


@define
class ArchivedJob:
    ended: EndedJob
    usage: UsageRow | None = None
    branch: JobBranch | None = None
    said: list[int] | None = None
    spans_nodes: bool = False


@define
class ArchivedThread:
    usage: UsageRow | None = None
    sends: dict[str, SendSummary] = Factory(dict)
    keys: dict[str, UsedKey] = Factory(dict)  # by `key_name`
    is_limited: bool = False


@define
class Rows:
    """What an `Archive` has taken out of the state, or a `Recall` is to put back."""

    jobs: dict[str, ArchivedJob] = Factory(dict)
    threads: dict[str, ArchivedThread] = Factory(dict)
    conversations: dict[str, Memory] = Factory(dict)  # by `conversation_id`
    charges: list[str] = Factory(list)

    def __bool__(self) -> bool:
        return bool(self.jobs or self.threads or self.conversations or self.charges)


def name_of_key(name: str) -> str:
    """In the archive, for a `key_name`. It is the same once the key has been forgotten."""
    alias, _, key = name.partition(" ")
    return digest_of(key_name(alias, hashed(key)))


def digest_of(name: str) -> str:
    return blake2b(name.encode(errors="replace"), digest_size=16).hexdigest()


class ArchiveReader(Protocol):
    """How a board's view reads the archive. No decision does."""

    def job(self, id: str) -> ArchivedJob | None: ...

    def thread_with(self, kind: Kind, name: str) -> ArchivedThread | None:
        """By a message's id, or by a `key_name`."""

    def jobs(
        self, most: int | None, account: str | None = None, conversation: str | None = None
    ) -> Iterable[tuple[str, ArchivedJob]]:
        """The latest `most`, oldest first. It may give some that do not match."""

    def conversation(self, name: str) -> Memory:
        """By its `conversation_id`."""

    def parents(self) -> Iterable[tuple[str, str]]:
        """Each child job's id, with its parent's."""

    def threads_with_keys(self) -> Iterable[ArchivedThread]: ...
