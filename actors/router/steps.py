"""What a handler has done for one message, so that it repeats nothing when it is run again.

Steps last while their message is in its mailbox. If it leaves unhandled, as a dead letter or with
its stopped job, they go on the shelf until it is retried or can no longer be. The shelf keeps only
its latest results in memory. Older ones are read from the log when they are needed.
"""

from collections import OrderedDict
from typing import Any

from attrs import Factory, define

from ..messages import Reason
from .keys import UsedKey

MOST_SHELVED_BYTES = 16_000_000


@define
class StepResult:
    """The result of one use of `once`."""

    value: Any = None
    size: int = 0
    record: int = 0  # the one that holds it, if that is known
    mark: dict[str, str] | None = None
    in_log: bool = False  # and not here
    kept: bool = False  # the operator said to use it, although the code has changed


@define
class Question:
    recipient: str
    key: str | None
    run: int  # the latest of its handler's runs that asked it


@define
class Fallen:
    """A failed ask or child that its handler fell back from, so that it stays failed."""

    to: str
    reason: Reason
    detail: str
    run: int  # in that run of its handler, it may be tried again on purpose


@define
class Steps:
    used: dict[str, UsedKey] = Factory(dict)  # by step key
    reply_bytes: int = 0
    results: dict[str, StepResult] = Factory(dict)  # by use, such as `model#2`
    result_bytes: int = 0
    by_order: bool = False  # they were begun by a release that matched by name and order alone
    run: int = 0
    questions: dict[str, Question] = Factory(dict)  # by id: those that have had no reply
    replaced: list[str] = Factory(list)  # the keys of those that a reworded one replaced
    failed: dict[str, UsedKey] = Factory(dict)  # by key: asks to take up again after a retry
    earlier: dict[str, UsedKey] = Factory(dict)  # finished in a try that failed: for a retry only
    retried_in: int = 0  # the record of its message's latest retry
    doubted: tuple[str, ...] = ()  # the results that it last failed over, as `changed`
    fallen: dict[str, Fallen] = Factory(dict)  # by key

    def stale_questions(self) -> list[tuple[str, Question]]:
        return [(id, each) for id, each in self.questions.items() if each.run < self.run]

    def uses_of(self, name: str) -> tuple[str, ...]:
        """The results that a retry means by a step's name: those in doubt, if any are."""
        named = [use for use in self.results if _is_use_of(use, name)]
        return tuple([use for use in named if use in self.doubted] or named)

    def fallen_at(self, address: str) -> tuple[str, ...]:
        return tuple(key for key, each in self.fallen.items() if each.to == address)

    def forget(self, uses: tuple[str, ...]) -> None:
        """With the steps and sends inside them."""
        inside = tuple(f"{use}/" for use in uses)
        for use in [use for use in self.results if use in uses or use.startswith(inside)]:
            self.result_bytes -= self.results.pop(use).size
        self.fallen = {key: each for key, each in self.fallen.items() if key not in uses}
        for sends in (self.used, self.earlier):
            for key in [key for key in sends if _step_in(key).startswith(inside)]:
                del sends[key]

    def weight(self) -> int:
        """In bytes, without the values of its results."""
        sends = len(self.used) + len(self.earlier) + len(self.fallen)
        return self.reply_bytes + 2048 * sends + 512 * len(self.results)


def _is_use_of(use: str, name: str) -> bool:
    return use == name or f"/{use.rpartition('#')[0]}".endswith(f"/{name}")


def _step_in(key: str) -> str:
    return key.split("\t", 2)[2]


@define
class Shelf:
    """The messages whose steps are kept for a retry, each by `key_name(alias, id)`."""

    jobs: dict[str, str | None] = Factory(dict)  # the job that each belongs to
    sizes: OrderedDict[str, int] = Factory(OrderedDict)  # of their results in memory, oldest first
    size: int = 0

    def remove(self, name: str) -> None:
        self.jobs.pop(name, None)
        self.size -= self.sizes.pop(name, 0)

    def weigh(self, name: str, every: dict[str, Steps]) -> None:
        """Count this message's results, and leave the oldest of all to the log if need be."""
        results = every[name].results.values() if name in every else ()
        if size := sum(each.size for each in results if each.record and not each.in_log):
            self.size += size - self.sizes.pop(name, 0)
            self.sizes[name] = size
        while self.size > MOST_SHELVED_BYTES and len(self.sizes) > 1:
            oldest, size = self.sizes.popitem(last=False)
            self.size -= size
            for result in every[oldest].results.values():
                if result.record:
                    result.value, result.in_log = None, True
