"""A config's `groups`. Which topology takes which key comes from the `TOPOLOGIES` table."""

from collections.abc import Callable
from typing import Any

from callboard.actors.config import Group
from callboard.actors.names import alias_of, group_of, listed, session_alias_of
from callboard.actors.topologies import TOPOLOGIES, reach

from .load import Field, Fields


def _read_reports_to(node: Field) -> dict[str, str]:
    parents = node.entries(session_alias_of)
    return {child: parent.name(session_alias_of) for child, parent in parents.items()}


def _read_edges(node: Field) -> dict[str, tuple[str, ...]]:
    # An outsider may have edges, and the operator is one.
    return {alias: ends.names(session_alias_of) for alias, ends in node.entries(alias_of).items()}


_TOPOLOGY_KEYS: dict[str, Callable[[Field], Any]] = {
    "lead": lambda node: node.name(session_alias_of),
    "reports_to": _read_reports_to,
    "order": lambda node: node.names(session_alias_of),
    "edges": _read_edges,
}


def read_default_topology(node: Field) -> str | None:
    if node.is_null:
        return None if node.present else "mesh"
    topology = node.choice(TOPOLOGIES, "mesh")
    if not _works_unconfigured(topology):
        node.problem(
            f"a {topology} needs {TOPOLOGIES[topology].keys[0]!r}, so set it under `groups`: "
            f"here use one of {listed(filter(_works_unconfigured, TOPOLOGIES))}, or null"
        )
        return "mesh"
    return topology


def read_groups(node: Field, default_topology: str) -> dict[str, Group]:
    node.refuse_hidden_keys()
    groups = node.entries(group_of)
    return {name: _read_group(group, default_topology) for name, group in groups.items()}


def _works_unconfigured(topology: str) -> bool:
    return bool(reach(Group(topology=topology), ("a", "b"), "a"))


def _read_group(node: Field, default_topology: str) -> Group:
    fields = node.fields("topology", *_TOPOLOGY_KEYS, "fanout", "members", "open")
    topology = fields["topology"].choice(TOPOLOGIES, default_topology)
    fanout, members = fields["fanout"], fields["members"]
    group = Group(
        topology=topology,
        fanout=None if fanout.is_null else fanout.integer(1, least=1),
        own_fanout=fanout.present,
        members=None if members.is_null else members.names(session_alias_of),
        open=fields["open"].flag(True),
        **{key: read(fields[key]) for key, read in _TOPOLOGY_KEYS.items() if key in fields},
    )
    if not fields["topology"].failed:
        _check_keys(topology, fields, node)
    if group.lead and group.members is not None and group.lead not in group.members:
        fields["lead"].problem(f"{group.lead!r} is not in `members`, so could never join: add it")
    _check_reporting_lines(group, fields["reports_to"])
    return group


def _check_keys(topology: str, fields: Fields, node: Field) -> None:
    own = TOPOLOGIES[topology].keys
    for key in _TOPOLOGY_KEYS:
        if key in fields and key not in own:
            takers = " or ".join(name for name, shape in TOPOLOGIES.items() if key in shape.keys)
            fields[key].problem(
                f"a {topology} has no {key!r}: remove it, or set topology: {takers}"
            )
    if "lead" in own and "lead" not in fields:
        node.problem(f"a {topology} needs a lead: add `lead: <alias>`")


def _check_reporting_lines(group: Group, node: Field) -> None:
    if group.lead in group.reports_to:
        node.problem(f"the lead, {group.lead!r}, reports to nobody: remove its entry")
    cleared = {group.lead}
    for alias in group.reports_to:
        chain: dict[str, int] = {}
        while alias in group.reports_to and alias not in cleared and alias not in chain:
            chain[alias] = len(chain)
            alias = group.reports_to[alias]
        if alias in chain:
            cycle = " -> ".join([*list(chain)[chain[alias] :], alias])
            node.problem(f"{cycle} is a cycle: make one of them report to the lead")
        cleared.update(chain)
