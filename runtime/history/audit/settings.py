"""A config, as its file would have it."""

from typing import Any

from attrs import asdict

from callboard.actors.card import Inbound, Policy
from callboard.actors.config import Config, Group, Schedule, SessionConfig
from callboard.actors.plain_json import Json

from ..replay.result import plain


def settings_of(config: Config) -> Json:
    """What differs from the defaults, less `tools` and `workspace`, which no what-if uses."""
    settings = _given(
        limits=non_default(config.limits),
        budget=non_default(config.budget),
        job_budget=non_default(config.job_budget),
        prices={model: _given(**asdict(price)) for model, price in config.prices.items()},
        groups={name: _of_group(group) for name, group in config.groups.items()},
        sessions={alias: _of_session(session) for alias, session in config.sessions.items()},
        accounts={
            name: _given(budget=non_default(a.budget)) for name, a in config.accounts.items()
        },
        schedules={name: _of_schedule(each) for name, each in config.schedules.items()},
    )
    if config.default_topology != "mesh":
        settings["default_topology"] = config.default_topology
    return dict(plain(settings))


def _of_group(group: Group) -> Json:
    values = {"topology": group.topology} | non_default(group)
    return values | ({"fanout": group.fanout} if values.pop("own_fanout", False) else {})


def _of_session(session: SessionConfig) -> Json:
    inbound = of_inbound(session.inbound)
    return _given(inbound=inbound, budget=non_default(session.budget), limits=session.limits)


def _of_schedule(schedule: Schedule) -> Json:
    values = _given(**asdict(schedule) | {"budget": non_default(schedule.budget)})
    return values | ({} if schedule.data is None else {"data": schedule.data})  # even if empty


def of_inbound(inbound: Inbound | None) -> Json | None:
    if inbound is None:
        return None
    senders = {p.value: [name for name, own in inbound.rules.items() if own == p] for p in Policy}
    return {"default": inbound.default.value} | {p: names for p, names in senders.items() if names}


def non_default(settings: Any) -> Json:
    defaults = asdict(type(settings)()) if settings else {}
    return {key: value for key in defaults if (value := getattr(settings, key)) != defaults[key]}


def _given(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value not in (None, {})}
