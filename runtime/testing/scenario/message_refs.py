"""How a step names a message: by a label, by an id, or by what it says."""

import re
from collections.abc import Iterable

from attrs import frozen

from callboard.actors.errors import NotFound
from callboard.actors.messages import Message
from callboard.core.config.load import Field

from .declared_names import DeclaredNames, read_regex
from .run_state import RunState


@frozen
class Filter:
    pattern: re.Pattern[str]
    senders: tuple[str, ...]

    def matches(self, message: Message) -> bool:
        from_them = not self.senders or message.sender in self.senders
        return from_them and self.pattern.search(message.body) is not None


def read_filter(match: Field, senders: Field, names: DeclaredNames) -> Filter:
    return Filter(read_regex(match), names.mentioned(senders))


@frozen
class Reference:
    filter: Filter
    label: str = ""
    id: str = ""

    def among(self, run: RunState, messages: Iterable[Message], kind: str) -> str:
        """The id that it names, or else that of the first of `messages` that fits."""
        if self.label and self.label not in run.labels:
            raise NotFound(f"the step labelled {self.label!r} gave no message")
        if self.label or self.id:
            return self.id or run.labels[self.label]
        for message in messages:
            if self.filter.matches(message):
                return message.id
        narrowed = self.filter.senders or self.filter.pattern.pattern
        raise NotFound(f"there is no {kind}{' that fits' if narrowed else ''}")

    def heard_by(self, run: RunState, alias: str) -> str:
        return self.among(run, reversed(run.heard[alias]), f"message for {alias}")


def read_reference(node: Field, names: DeclaredNames) -> Reference:
    if node.present and not node.is_mapping:
        return Reference(Filter(re.compile(""), ()), label=names.label(node, node.name()))
    fields = node.fields("match", "from", "id")
    if "id" in fields and len(fields) > 1:
        node.problem("an `id` names one message already: remove `match` and `from`")
    return Reference(read_filter(fields["match"], fields["from"], names), id=fields["id"].name())
