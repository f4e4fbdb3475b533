"""A framework's history, as JSON, cut into turns that can each be dropped whole."""

from typing import Any

Items = list[Any]


class HistoryForm:
    """As it is, it fits a list of messages with a `role`, whose first may be system prompts."""

    def __init__(self, framework: str) -> None:
        self.framework = framework  # which is stored, since no other could read the history

    def role_of(self, item: Any) -> str | None:
        role: str | None = item.get("role")
        return role

    def starts_turn(self, item: Any) -> bool:
        """No tool call before such an item has its result after it."""
        return self.role_of(item) == "user"

    def split_system_prompt(self, history: Items) -> tuple[Items, Items]:
        """What must stay when the first turn goes, and the rest."""
        others = (
            n for n, each in enumerate(history) if self.role_of(each) not in ("system", "developer")
        )
        count = next(others, len(history))
        return history[:count], history[count:]

    def with_system_prompt(self, system_prompt: Items, rest: Items) -> Items:
        return [*system_prompt, *rest]

    def turns_in(self, items: Items, known: list[Items]) -> list[Items]:
        """`known` are the turns that the run began with, which the agent may have rewritten."""
        before = [item for turn in known for item in turn]
        if known and items[: len(before)] == before:
            return [*known, items[len(before) :]]
        turns: list[Items] = []
        for item in items:
            if not turns or self.starts_turn(item):
                turns.append([])
            turns[-1].append(item)
        return turns
