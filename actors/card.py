"""What a session says about itself, and whose mail it takes."""

from collections.abc import Iterable
from enum import StrEnum

from attrs import field, frozen


@frozen
class Card:
    """A session's capability card. Group names carry no `#`."""

    title: str = ""
    role: str = ""
    skills: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class Policy(StrEnum):
    ACCEPT = "accept"
    HOLD = "hold"
    REFUSE = "refuse"


@frozen
class Inbound:
    default: Policy = Policy.ACCEPT
    rules: dict[str, Policy] = field(factory=dict)  # by alias or "#group"

    def policy_for(self, alias: str, groups: Iterable[str]) -> Policy:
        """An alias beats a group; among the sender's groups, the strictest wins."""
        if policy := self.rules.get(alias):
            return policy
        if not (self.rules and groups):
            return self.default
        matched = [self.rules.get(f"#{group}") for group in groups]
        return next((policy for policy in reversed(Policy) if policy in matched), self.default)
