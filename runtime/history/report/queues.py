"""The mail that waits for the operator: held, dead, or addressed to them."""

import heapq
from collections.abc import Iterator, Sequence

from callboard.actors.messages import OPERATOR, Letter
from callboard.actors.plain_json import Json

from .inbox import Inbox, inbox_totals
from .retries import doubted_steps, may_retry
from .size_limits import SizeLimits, length_that_fits, message_json
from .sources import Source

_Item = tuple[Letter, Json]


def queues(sources: Sequence[Source], inbox: Inbox, limits: SizeLimits) -> Json:
    """Each has its exact `count`, and its first `items`: the oldest, or in the inbox's order."""
    found = {}
    for name, items_of in (("held", _held), ("dead", _dead)):
        items = [(source, *item) for source in sources for item in items_of(source)]
        oldest = heapq.nsmallest(limits.queue, items, key=lambda item: item[1].message.at)
        found[name] = {"count": len(items), "items": _listed(oldest, limits)}
    mail = inbox.items()
    first = [
        (item.source, item.letter, item.facts(limits.queue_body)) for item in mail[: limits.queue]
    ]
    listed = {"count": len(mail), "items": _listed(first, limits)}
    return found | {"inbox": listed | inbox_totals(mail)}


def _listed(items: Sequence[tuple[Source, Letter, Json]], limits: SizeLimits) -> list[Json]:
    fits = length_that_fits((letter.size for _, letter, _ in items), limits.queue_mail)
    return [
        message_json(letter, max(fits, limits.queue_body))
        | {"thread": f"{source.scope}:{letter.message.thread}", **facts}
        for source, letter, facts in items
    ]


def waiting_letters(source: Source) -> Iterator[Letter]:
    yield from (letter for items_of in (_held, _dead) for letter, _ in items_of(source))
    yield from source.view.letters(OPERATOR)


def _held(source: Source) -> Iterator[_Item]:
    for alias in source.view.aliases(local=True):
        for letter in source.view.held_for(alias).values():
            yield letter, {"alias": alias}


def _dead(source: Source) -> Iterator[_Item]:
    for dead in source.view.dead_lettered():
        job = dead.message.job
        facts = {"alias": dead.alias, "reason": dead.reason, "detail": dead.detail}
        optional = {
            "job_goes_on": job
            and (source.view.job_ending(job) is None or may_retry(source.view, job)),
            "doubted": doubted_steps(dead),
        }
        yield dead.letter, facts | {name: value for name, value in optional.items() if value}
