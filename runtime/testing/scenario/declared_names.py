"""The aliases and labels of one scenario file, so that a misspelled one is caught on reading."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from callboard.actors.messages import CALLBOARD, OPERATOR
from callboard.actors.names import alias_of
from callboard.core.config.load import Field, suggestion


class DeclaredNames:
    def __init__(self, handlers: Mapping[str, Callable[..., Any]]) -> None:
        self.handlers = handlers  # by alias: they replace what the file gives
        self.aliases = {OPERATOR: None}
        self.groups: dict[str, None] = {}
        self.labels: dict[str, None] = {}
        self.schedules: set[str] = set()  # each one's name labels its latest job
        self._mentions: list[tuple[Field, str]] = []

    def actor(self, node: Field) -> str:
        """A session that acts, and so must have joined by now."""
        alias = node.name(alias_of)
        if alias and alias not in self.aliases:
            node.problem(f"{alias!r} has not joined yet: {self._fix(alias)}")
        return alias

    def mention(self, node: Field, alias: str) -> str:
        """A session that is only spoken of, and so may join later."""
        self._mentions.append((node, alias))
        return alias

    def mentioned(self, node: Field) -> tuple[str, ...]:
        return tuple(self.mention(node, alias) for alias in node.names(alias_of))

    def by_alias(self, node: Field) -> dict[str, Field]:
        return {self.mention(each, alias): each for alias, each in node.entries(alias_of).items()}

    def label(self, node: Field, name: str) -> str:
        if name and name not in self.labels and name not in self.schedules:
            known = f", or {suggestion(name, self.labels)}" if self.labels else ""
            node.problem(f"{name!r} is no label: put `as: {name}` on an earlier step{known}")
        return name

    def check_mentions(self) -> None:
        for node, alias in self._mentions:
            if alias and alias != CALLBOARD and alias not in self.aliases:
                node.problem(f"{alias!r} never joins: {self._fix(alias)}")

    def check_handlers(self, scenario: Field) -> None:
        for alias in self.handlers:
            if alias not in self.aliases:
                scenario.problem(f"handlers has {alias!r}, which never joins: {self._fix(alias)}")

    def _fix(self, alias: str) -> str:
        return f"add it to `sessions`, or {suggestion(alias, self.aliases)}"


def read_regex(node: Field) -> re.Pattern[str]:
    """One that is left out matches everything."""
    try:
        return re.compile(node.text())
    except (re.error, OverflowError, RecursionError) as error:
        node.problem(f"not a regular expression ({error}): put \\ before a literal ( [ * + or ?")
        return re.compile("")
