"""How a step names a message: by a label, by an id, or by what it says."""

import re
from collections.abc import Iterable

from attrs import frozen

from callboard.actors.errors import NotFound
from callboard.actors.messages import Message

from ..files.document import Node
from .cast import Cast, read_regex
from .stage import Stage


@frozen
class Filter:
    pattern: re.Pattern[str]
    senders: tuple[str, ...]

    def takes(self, message: Message) -> bool:
        from_them = not self.senders or message.sender in self.senders
        return from_them and self.pattern.search(message.body) is not None


def read_filter(match: Node, senders: Node, cast: Cast) -> Filter:
    return Filter(read_regex(match), cast.mentioned(senders))


@frozen
class Reference:
    filter: Filter
    label: str = ""
    id: str = ""

    def among(self, stage: Stage, messages: Iterable[Message], kind: str) -> str:
        """The id that it names, or else that of the first of `messages` that fits."""
        if self.label and self.label not in stage.labels:
            raise NotFound(f"the step labelled {self.label!r} gave no message")
        if self.label or self.id:
            return self.id or stage.labels[self.label]
        for message in messages:
            if self.filter.takes(message):
                return message.id
        narrowed = self.filter.senders or self.filter.pattern.pattern
        raise NotFound(f"there is no {kind}{' that fits' if narrowed else ''}")

    def heard_by(self, stage: Stage, alias: str) -> str:
        return self.among(stage, reversed(stage.heard[alias]), f"message for {alias}")


def read_reference(node: Node, cast: Cast) -> Reference:
    if node.present and not node.is_mapping:
        return Reference(Filter(re.compile(""), ()), label=cast.label(node, node.name()))
    fields = node.fields("match", "from", "id")
    if "id" in fields and len(fields) > 1:
        node.problem("an `id` names one message already: remove `match` and `from`")
    return Reference(read_filter(fields["match"], fields["from"], cast), id=fields["id"].name())
