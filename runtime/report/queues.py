"""The mail that waits for the operator: held, dead, or addressed to them."""

import heapq
from collections.abc import Iterator, Sequence

from callboard.actors.messages import OPERATOR, Letter
from callboard.actors.plain_json import Json

from .size_limits import SizeLimits, length_that_fits, message_json
from .sources import Source

_Item = tuple[Letter, Json]


def queues(sources: Sequence[Source], limits: SizeLimits) -> Json:
    """Each has its exact `count`, and its oldest `items`."""
    found = {}
    for name, items_of in (("held", _held), ("dead", _dead), ("inbox", _inbox)):
        items = [(source.scope, *item) for source in sources for item in items_of(source)]
        oldest = heapq.nsmallest(limits.queue, items, key=lambda item: item[1].message.at)
        fits = length_that_fits((letter.size for _, letter, _ in oldest), limits.queue_mail)
        found[name] = {
            "count": len(items),
            "items": [
                message_json(letter, max(fits, limits.queue_body))
                | {"thread": f"{scope}:{letter.message.thread}", **facts}
                for scope, letter, facts in oldest
            ],
        }
    return found


def waiting_letters(source: Source) -> Iterator[Letter]:
    return (letter for items_of in (_held, _dead, _inbox) for letter, _ in items_of(source))


def _held(source: Source) -> Iterator[_Item]:
    for alias in source.view.aliases(local=True):
        for letter in source.view.held_for(alias).values():
            yield letter, {"alias": alias}


def _dead(source: Source) -> Iterator[_Item]:
    for dead in source.view.dead_lettered():
        yield dead.letter, {"alias": dead.alias, "reason": dead.reason, "detail": dead.detail}


def _inbox(source: Source) -> Iterator[_Item]:
    for entry in source.view.mail(OPERATOR):
        yield entry.letter, {"alias": OPERATOR}
