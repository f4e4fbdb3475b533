"""The config's `schedules`, and the times that each gives."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from callboard.actors.config import Budget, Schedule
from callboard.actors.names import name_of, nearest
from callboard.core.base import validation

from .load import Field

_CRON = 'five fields, minute first, such as "0 3 * * *"'


def read_schedules(
    node: Field, read_budget: Callable[[Field], Budget | None]
) -> dict[str, Schedule]:
    entries = node.entries(lambda name: name_of(name, "a schedule's name"))
    return {name: _read_schedule(each, read_budget) for name, each in entries.items()}


def _read_opaque_name(node: Field, what: str) -> str | None:
    return node.name(lambda text: validation.opaque_name(what, text) or "") or None


def _read_schedule(node: Field, read_budget: Callable[[Field], Budget | None]) -> Schedule:
    optional = "timezone", "data", "budget", "deadline", "account", "conversation"
    fields = node.fields(*optional, required=("cron", "to", "body"))
    return Schedule(
        cron=_read_cron(fields["cron"]),
        timezone=_read_zone(fields["timezone"]),
        to=fields["to"].name(validation.address),
        body=fields["body"].text(),
        data=None if fields["data"].is_null else fields["data"].json(),
        budget=read_budget(fields["budget"]),
        deadline=None if fields["deadline"].is_null else fields["deadline"].number(positive=True),
        account=_read_opaque_name(fields["account"], "account"),
        conversation=_read_opaque_name(fields["conversation"], "conversation"),
    )


def _read_cron(node: Field) -> str:
    from cronsim import CronSim, CronSimError

    cron = " ".join(node.text().split())
    try:
        if node.present and next(CronSim(cron, datetime.now(UTC)), None) is None:
            node.problem("that time never comes: check the day and the month")
    except CronSimError as error:
        node.problem(f"{str(error).lower()}: give {_CRON}")
    return cron


@cache
def _zones() -> dict[str, str]:
    """By their case-folded names. Listing them opens every file of the zone database."""
    return {zone.casefold(): zone for zone in available_timezones()}


def _read_zone(node: Field) -> str:
    if node.is_null:
        return "UTC"
    name, known = node.name(), _zones()
    if name.casefold() not in known:
        near = nearest(name, sorted(known.values()))
        advice = f"did you mean {near[0]}?" if near else "give one such as Europe/Oslo"
        node.problem(f"unknown time zone {name!r}: {advice}")
    return known.get(name.casefold(), "UTC")


def times_after(schedule: Schedule, at: float) -> Iterator[datetime]:
    """In its own zone. As with cron, a fixed time comes once on the days that the clocks change."""
    from cronsim import CronSim

    # It may give a time that has passed, if `at` is in an hour that the clocks repeat.
    start = datetime.fromtimestamp(at, ZoneInfo(schedule.timezone))
    return (time for time in CronSim(schedule.cron, start) if time.timestamp() > at)


def latest_time(schedule: Schedule, after: float, now: float) -> float | None:
    """It looks back further and further, so that long downtime costs no more than short."""
    seconds = 64.0
    while True:
        start = max(after, now - seconds)
        times = (time.timestamp() for time in times_after(schedule, start))
        latest = max(takewhile(lambda time: time <= now, times), default=None)
        if latest is not None or start == after:
            return latest
        seconds *= 4
