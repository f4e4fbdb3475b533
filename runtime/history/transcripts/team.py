"""A transcript's groups and their members, and so whom each message reached."""

from itertools import count
from typing import NamedTuple

from callboard.actors.config import Config
from callboard.actors.messages import OPERATOR

from .survey import Addressing, Survey

TEAM = "team"  # the group that the ready-made configs shape
_EVERYONE = ("all", "everyone", "everybody", "broadcast")
_NOBODY = ("n-a", "none", "null", "nan", "undefined")


class Route(NamedTuple):
    """One send. With no `recipients` the board refuses it."""

    to: str
    recipients: tuple[str, ...]
    woken: tuple[str, ...]  # of those, the ones who are models


class Team:
    def __init__(self, survey: Survey, config: Config) -> None:
        self._survey = survey
        addresses = survey.aliases.written
        self.speakers = tuple(a for a in addresses if a[0] != "#" and a != OPERATOR)
        self.groups = {name: tuple(g.members) for name, g in config.groups.items() if g.members}
        self._listed = dict(self.groups)
        # Where a message that names nobody goes.
        self.name = next(iter(config.groups)) if len(config.groups) == 1 else TEAM
        wanted = [address[1:] for address in addresses if address[0] == "#"]
        if not survey.is_plain or self.name in config.groups:
            wanted.append(self.name)
        self.inferred = [name for name in dict.fromkeys(wanted) if name not in self.groups]
        self.groups |= dict.fromkeys(self.inferred, self.speakers)
        is_named = self.name in config.groups or f"#{self.name}" in addresses
        self._teams = {} if is_named else self._split()
        if survey.is_plain:
            self._check_names()
        self.routes = {each: self._routes(each) for each in survey.addressings}

    def _split(self) -> dict[int, str]:
        """By conversation, a group of just its speakers. Those with the same speakers share one."""
        wanted = {number for _, to, number in self._survey.addressings if not to}
        places = {alias: place for place, alias in enumerate(self.speakers)}
        free = (name for n in count(2) if (name := f"{self.name}-{n}") not in self.groups)
        names: dict[tuple[str, ...], str] = {}
        teams = {}
        for talk in self._survey.talks.values():
            if talk.number in wanted:
                members = tuple(sorted(places.keys() & talk.speakers, key=places.__getitem__))
                if members not in names:
                    names[members] = next(free) if names else self.name
                    self.groups[names[members]] = members
                teams[talk.number] = names[members]
        return teams

    def sessions(self) -> dict[str, tuple[str, ...]]:
        """Every alias that must join, with its groups. A member may never have sent anything."""
        groups: dict[str, tuple[str, ...]] = dict.fromkeys(self.speakers, ())
        for name, members in self.groups.items():
            for alias in members:
                groups[alias] = (*groups.get(alias, ()), name)
        groups.pop(OPERATOR, None)
        return groups

    def _routes(self, addressing: Addressing) -> tuple[Route, ...]:
        """The sends that a message stands for.

        Many systems spell a broadcast out. A list of just the other members of a group is one
        send to that group, so that another topology has something to change.
        """
        sender, to, conversation = addressing
        if not to:
            team = self._teams.get(conversation, self.name)
            to = (f"#{team}" if self._others(team, sender) else OPERATOR,)
        elif len(to) > 1:
            whole = (name for name in self.groups if set(to) == set(self._others(name, sender)))
            to = next(((f"#{name}",) for name in whole), to)
        routes, reached = [], {sender}
        for address in sorted(to, key=lambda address: address[0] != "#"):
            if address[0] == "#":
                self._check_membership(addressing, address)
                routes.append(self._route(address, self._others(address[1:], sender)))
                reached.update(routes[-1].recipients)
            elif address not in reached:
                routes.append(self._route(address, (address,)))
        return tuple(routes) or (self._route(sender, ()),)

    def _route(self, to: str, recipients: tuple[str, ...]) -> Route:
        woken = tuple(alias for alias in recipients if alias not in self._survey.not_models)
        return Route(to, recipients, woken)

    def _others(self, group: str, sender: str) -> tuple[str, ...]:
        return tuple(alias for alias in self.groups[group] if alias != sender)

    def _check_membership(self, addressing: Addressing, to: str) -> None:
        if (sender := addressing[0]) not in (*self.groups[to[1:]], OPERATOR):
            problem = f"{sender} is not among the config's `members` of {to}"
            line = self._survey.first_lines[addressing]
            self._survey.file.warn("outsider", f"{problem}, so hears none of its mail", line)

    def _check_names(self) -> None:
        first_lines = self._survey.first_lines
        senders = {sender for sender, *_ in first_lines}
        members = set[str]().union(*self._listed.values())
        for (sender, to, _), line in first_lines.items():
            for alias in (sender, *to):
                is_silent = alias not in senders
                if alias in members:
                    continue
                if alias in _NOBODY:
                    problem = f"the name {alias} looks like a missing value: give a real name"
                elif is_silent and alias in self._listed:
                    problem = f"`to` names {alias}, who never sends. For the group, write #{alias}."
                elif is_silent and alias in _EVERYONE:
                    problem = (
                        f"`to` names {alias}, who never sends. For a broadcast, list the names, "
                        f"or write #{alias}."
                    )
                else:
                    continue
                raise self._survey.file.error(problem, line)
