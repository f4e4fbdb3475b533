"""An inbound policy, as a config, a scenario or `join` gives it."""

from callboard.actors.card import Inbound, Policy
from callboard.actors.names import alias_of, group_of

from .load import Field

_POLICIES = tuple(policy.value for policy in Policy)


def read_inbound(node: Field) -> Inbound:
    if not node.is_mapping:
        return Inbound(Policy(node.choice(_POLICIES, Policy.ACCEPT)))
    fields = node.fields("default", *_POLICIES)
    rules: dict[str, Policy] = {}
    for policy in Policy:
        for sender in fields[policy.value].names(_sender_of):
            if rules.setdefault(sender, policy) is not policy:
                fields[policy.value].problem(f"{sender!r} is also under {rules[sender]}: keep one")
    return Inbound(Policy(fields["default"].choice(_POLICIES, Policy.ACCEPT)), rules)


def _sender_of(text: str) -> str:
    return f"#{group_of(text)}" if text.strip().startswith("#") else alias_of(text)
