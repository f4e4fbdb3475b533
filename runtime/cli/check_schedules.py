"""The part of `callboard check` that shows when each schedule next starts a job."""

import time
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import attrs

from callboard.actors.config import Config, Schedule
from callboard.actors.names import listed, nearest

from .check_reach import Survey
from .output import print_line

if TYPE_CHECKING:
    from datetime import datetime

_TIMES_SHOWN = 3


def _next_times(schedule: Schedule) -> list["datetime"]:
    from callboard.core.config.schedules import times_after

    return list(islice(times_after(schedule, time.time()), _TIMES_SHOWN))


def summary_of_schedule(schedule: Schedule) -> dict[str, Any]:
    return attrs.asdict(schedule) | {"next": [each.isoformat() for each in _next_times(schedule)]}


def print_schedules(config: Config, warnings: list[str]) -> None:
    print_line()
    print_line("Schedules, and their next times", style="bold")
    for name, schedule in config.schedules.items():
        print_line(f"  {name}: to {schedule.to} at {schedule.cron} in {schedule.timezone}")
        for each in _next_times(schedule):
            print_line(f"    {each:%a %Y-%m-%d %H:%M:%S %Z}")
    for warning in warnings:
        print_line(f"  warning: {warning}", style="yellow")


def warnings_about_schedules(
    config: Config, groups: Mapping[str, Survey], agents: Collection[str]
) -> Iterator[str]:
    members = (alias for group in groups.values() for alias in group.members)
    known = {*agents, *members, *config.sessions, *(f"#{name}" for name in groups)}
    for name, schedule in config.schedules.items():
        if problem := _problem_with(schedule.to, config, known, has_agents=bool(agents)):
            yield f"schedules.{name}.to: {problem}"


def _problem_with(to: str, config: Config, known: set[str], *, has_agents: bool) -> str:
    if to.startswith("#") and config.group(to[1:]) is None:
        return f"there is no group {to}, so it would start no job: add it to `groups`"
    if to in known:
        return ""
    near = nearest(to, sorted(known))
    if not (near or has_agents):  # a program may join any alias
        return ""
    advice = f" Did you mean {listed(near)}?" if near else ""
    return f"the config has no {to}, so it starts no job unless a program joins that.{advice}"
