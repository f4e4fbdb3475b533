"""From an address to its recipients, or to a refusal that says what to do instead."""

import reprlib

from ..config import Group
from ..messages import CALLBOARD, OPERATOR, Reason
from ..names import listed, nearest
from ..outcomes import Refusal
from ..topologies import TOPOLOGIES
from ..values import value
from .directory import Directory


@value
class Route:
    recipients: tuple[str, ...]
    name: str | None = None  # the group's
    group: Group | None = None
    pooled: bool = False  # the recipients are candidates, and one of them gets the message


def route(directory: Directory, sender: str, to: str, *, to_self: bool = False) -> Route | Refusal:
    if to.startswith("#"):
        return _to_group(directory, sender, to[1:])
    if to == sender and not to_self:
        return Refusal(Reason.SELF_SEND, f"{to} is your own alias. Send to another session.")
    if to in directory.members or to == OPERATOR:
        return Route((to,))
    return Refusal(Reason.UNKNOWN_RECIPIENT, _unknown_alias(directory, sender, to))


def _to_group(directory: Directory, sender: str, name: str) -> Route | Refusal:
    group = directory.group(name)
    if group is None:
        return Refusal(Reason.UNKNOWN_GROUP, _unknown_group(directory, name))
    topology, members = TOPOLOGIES[group.topology], directory.members_of(name)
    if not group.open and sender not in members and sender != OPERATOR:
        detail = f"#{name} takes mail from its members alone. Send to one of: {listed(members)}."
        return Refusal(Reason.NOT_A_MEMBER, detail)
    if "lead" in topology.keys and group.lead not in members:
        detail = (
            f"#{name} ({group.topology}) has {group.lead} as its lead, who is not among its "
            f"members ({listed(members)}). Have {group.lead} join with groups: [{name}], or set "
            f"groups.{name}.lead to a member's alias."
        )
        return Refusal(Reason.NO_LEAD, detail)
    recipients = directory.neighbours(name, group, sender)
    if not recipients:
        detail = (
            f"#{name} ({group.topology}) leads from {sender} to nobody; its members are: "
            f"{listed(members)}. Send to an alias, or wait for others to join."
        )
        return Refusal(Reason.NO_RECIPIENTS, detail)
    return Route(recipients, name, group, topology.picks_one)


def too_wide(directory: Directory, found: Route, *, ask: bool) -> Refusal | None:
    count = len(found.recipients)
    if found.group is None or found.name is None or found.pooled:
        return None
    name, shape = found.name, found.group.topology
    if ask and count > 1:
        detail = (
            f"An ask needs one recipient, and #{name} ({shape}) would wake {count}. "
            f"Ask one of {listed(found.recipients)}, or use send."
        )
        return Refusal(Reason.FANOUT, detail)
    bound = directory.config.fanout_of(found.group)
    if bound is None or count <= bound:
        return None

    tree = f"{{topology: tree, lead: {found.group.lead or '<alias>'}, reports_to: {{...}}}}"
    as_tree = f"as a tree with up to {bound - 1} reports each it would wake at most {bound}"
    if bound < 3:  # too tight for a tree that branches
        as_tree = "as a ring it would wake 1"
        tree = "{topology: ring}"
    if found.group.lead is not None:
        way_out = f"A{as_tree[1:]}: set groups.{name} to {tree}, or send to one alias."
    else:
        way_out = (
            f"As a star it would wake 1: set groups.{name} to {{topology: star, lead: <alias>}}, "
            "or send to one alias."
        )
        broadcast = len(directory.members_of(name)) - 1
        if broadcast > bound:
            way_out += f" A lead's broadcast to {broadcast} would not fit either; {as_tree}."
    problem = f"#{name} ({shape}) would wake {count} sessions; the limit is {bound}."
    return Refusal(Reason.FANOUT, f"{problem} {way_out}")


def _unknown_alias(directory: Directory, sender: str, to: str) -> str:
    if to == CALLBOARD:
        advice = "" if sender == OPERATOR else " For a person, send to operator."
        return f"callboard takes no mail: a notice needs no answer.{advice}"
    problem = f"No session has the alias {reprlib.repr(to)}."
    members = directory.members
    if to and (titled := [a for a, m in members.items() if m.card.title.strip().lower() == to]):
        return f"{problem} That is a title, which is never an address: send to {listed(titled)}."
    if directory.group(to):
        return f"{problem} For the group, send to #{to}."
    others = [alias for alias in [*sorted(members), OPERATOR] if alias != sender]
    if near := nearest(to, others):
        return f"{problem} Did you mean {' or '.join(near)}?"
    return f"{problem} Send to one of: {listed(others)}."


def _unknown_group(directory: Directory, name: str) -> str:
    problem = f"There is no group {reprlib.repr('#' + name)}."
    names = directory.group_names()
    if name in directory.members:
        return f"{problem} For the session, send to {name}, without the #."
    if near := nearest(name, names):
        return f"{problem} Did you mean {' or '.join('#' + group for group in near)}?"
    return f"{problem} Send to an alias, or one of these groups: {listed('#' + n for n in names)}."
