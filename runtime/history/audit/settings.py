"""A config, as its file would have it."""

from typing import Any

from attrs import asdict

from callboard.actors.card import Inbound
from callboard.actors.config import Config, Group, SessionConfig
from callboard.actors.plain_json import Json

from ..replay.result import plain


def settings_of(config: Config) -> Json:
    """What differs from the defaults, less `tools` and `workspace`, which no what-if uses."""
    settings = _given(
        limits=_changed(config.limits),
        budget=_changed(config.budget),
        job_budget=_changed(config.job_budget),
        prices={model: _given(**asdict(price)) for model, price in config.prices.items()},
        groups={name: _of_group(group) for name, group in config.groups.items()},
        sessions={alias: _of_session(session) for alias, session in config.sessions.items()},
        accounts={name: _given(budget=_changed(a.budget)) for name, a in config.accounts.items()},
        schedules={
            name: _given(**asdict(each) | {"budget": _changed(each.budget)})
            for name, each in config.schedules.items()
        },
    )
    if config.default_topology != "mesh":
        settings["default_topology"] = config.default_topology
    return dict(plain(settings))


def _of_group(group: Group) -> Json:
    values = {"topology": group.topology} | _changed(group)
    return values | ({"fanout": group.fanout} if values.pop("own_fanout", False) else {})


def _of_session(session: SessionConfig) -> Json:
    inbound = _of_inbound(session.inbound) if session.inbound else None
    return _given(inbound=inbound, budget=_changed(session.budget), limits=session.limits)


def _of_inbound(inbound: Inbound) -> Json:
    settings: Json = {"default": inbound.default.value}
    for sender, policy in inbound.rules.items():
        settings.setdefault(policy.value, []).append(sender)
    return settings


def _changed(settings: Any) -> Json:
    defaults = asdict(type(settings)()) if settings else {}
    return {key: value for key in defaults if (value := getattr(settings, key)) != defaults[key]}


def _given(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value not in (None, {})}
