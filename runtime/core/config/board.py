"""The operator's config, from a file, a ready-made name or a mapping."""

import os
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import Any, TypeAlias

import attrs

from callboard.actors.card import Inbound
from callboard.actors.config import (
    SESSION_LIMITS,
    Account,
    Budget,
    Config,
    Limits,
    Price,
    SessionConfig,
)
from callboard.actors.errors import ConfigError
from callboard.actors.names import session_alias_of
from callboard.actors.oracle.catalog import Catalog
from callboard.core.base import validation

from .agent_spec import AgentSpec, read_agents
from .catalog import load_catalog, read_catalog
from .groups import read_default_topology, read_groups
from .inbound import read_inbound
from .load import Field, Source, load, load_value, suggestion
from .schedules import read_schedules
from .workspace import read_shell_command, read_workspace

__all__ = [
    "ConfigSource",
    "load_agents",
    "load_config",
    "load_config_and_agents",
    "load_inbound",
    "load_notify",
    "read_config",
    "read_inbound",
    "ready_made",
]

ConfigSource: TypeAlias = Source | Config | None

_LIMITS = tuple(attrs.fields_dict(Limits))
_BUDGET_KEYS = tuple(attrs.fields_dict(Budget))
_JOB_BUDGET_KEYS = ("turns", "tokens", "cost")
_MAY_BE_ZERO = ("hops", "duplicate_seconds", "notes", "held", "turns", "tokens", "cost")


def ready_made() -> list[str]:
    """The names of the configs that are installed with the package."""
    files = resources.files("callboard.topologies").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def load_config(source: ConfigSource = None) -> Config:
    """Raises `ConfigError` with every problem. A ready-made name beats a file of that name."""
    return load_config_and_agents(source)[0]


def load_agents(source: ConfigSource) -> dict[str, AgentSpec]:
    """The agents that `callboard up` runs, in the file's order. Raises as `load_config` does."""
    return load_config_and_agents(source)[1]


def load_config_and_agents(source: ConfigSource) -> tuple[Config, dict[str, AgentSpec]]:
    """The agents are kept apart, because a `Config` is logged and their `env` holds secrets."""
    if source is None:
        return Config(), {}
    if isinstance(source, Config):
        return source, {}
    if isinstance(source, str) and re.fullmatch(r"[\w-]*", source):
        if source.lower() in ready_made():
            return _load_ready_made(source.lower()), {}
        if not os.path.exists(source):
            raise ConfigError(
                f"{source!r} is neither a file nor a ready-made config: "
                + suggestion(source, ready_made())
            )
    return load(source, _read_settings, kind="config")


def load_notify(source: Source) -> str | None:
    """It is no part of a `Config`, which is logged, because it may hold a secret address."""

    def read(node: Field) -> str | None:
        found = node.entries().get("notify")
        return None if found is None else read_shell_command(found)

    return load(source, read, kind="config")


def read_config(node: Field) -> Config:
    """A scenario's `config`: inline, a ready-made name, or a path relative to the scenario."""
    if node.is_mapping or node.is_null:
        return _read_settings(node)[0]
    name = node.name().lower()
    if name in ready_made():
        return _load_ready_made(name)
    return node.include(load_config) or Config()


def load_inbound(value: str | Mapping[str, Any] | Inbound) -> Inbound:
    if isinstance(value, Inbound):
        return value
    return load_value(value, read_inbound, kind="inbound")


def _load_ready_made(name: str) -> Config:
    with resources.as_file(resources.files("callboard.topologies") / f"{name}.yaml") as path:
        return load(path, _read_settings, kind="config")[0]


def _read_settings(node: Field) -> tuple[Config, dict[str, AgentSpec]]:
    fields = node.fields(
        "limits",
        "default_topology",
        "budget",
        "job_budget",
        "prices",
        "groups",
        "sessions",
        "tools",
        "agents",
        "workspace",
        "notify",
        "accounts",
        "schedules",
    )
    read_shell_command(fields["notify"])  # only for its problems: see `load_notify`
    default_topology = read_default_topology(fields["default_topology"])
    sessions = fields["sessions"].entries(session_alias_of)
    config = Config(
        limits=Limits(**_read_amounts(fields["limits"], _LIMITS)),
        default_topology=default_topology,
        budget=_read_budget(fields["budget"]),
        groups=read_groups(fields["groups"], default_topology or "mesh"),
        sessions={alias: _read_session(session) for alias, session in sessions.items()},
        catalog=_read_tools(fields["tools"]),
        job_budget=_read_budget(fields["job_budget"], _JOB_BUDGET_KEYS),
        prices={m: _read_price(each) for m, each in fields["prices"].entries(str.lower).items()},
        workspace=read_workspace(fields["workspace"]),
        accounts={n: _read_account(e) for n, e in fields["accounts"].entries(_account).items()},
        schedules=read_schedules(fields["schedules"], lambda e: _read_budget(e, _JOB_BUDGET_KEYS)),
    )
    return config, read_agents(fields["agents"], config, fields["groups"])


def _read_amounts(node: Field, keys: Iterable[str]) -> dict[str, Any]:
    return {key: _read_amount(key, value) for key, value in node.fields(*keys).items()}


def _read_amount(key: str, node: Field) -> float | None:
    if node.is_null:
        return None
    if key == "cost" or key.endswith("_seconds"):
        return node.number(positive=key not in _MAY_BE_ZERO)
    return node.integer(least=0 if key in _MAY_BE_ZERO else 1)


def _read_budget(node: Field, keys: Iterable[str] = _BUDGET_KEYS) -> Budget | None:
    amounts = _read_amounts(node, keys)
    if list(amounts) == ["per_seconds"]:
        node.problem("`per_seconds` alone limits nothing: add turns, tokens or cost")
    budget = Budget(**amounts)
    return None if (budget.turns, budget.tokens, budget.cost) == (None, None, None) else budget


def _account(name: str) -> str:
    return name if name == "*" else validation.opaque_name("an account", name) or name


def _read_account(node: Field) -> Account:
    return Account(budget=_read_budget(node.fields("budget")["budget"]))


def _read_price(node: Field) -> Price:
    rates = node.fields("cache_read", "cache_write", "cache_write_1h", required=("input", "output"))
    given = {kind: rate.number() for kind, rate in rates.items()}
    return Price(**{"input": 0.0, "output": 0.0} | given)


def _read_session(node: Field) -> SessionConfig:
    fields = node.fields("inbound", "budget", "limits")
    limits = fields["limits"].fields(*_LIMITS)
    for key in [key for key in limits if key not in SESSION_LIMITS]:
        limits.pop(key).problem(
            "not a limit of one session: move it to the top-level `limits`, "
            f"or use one of {', '.join(SESSION_LIMITS)}"
        )
    return SessionConfig(
        inbound=None if fields["inbound"].is_null else read_inbound(fields["inbound"]),
        budget=_read_budget(fields["budget"]),
        limits={key: _read_amount(key, value) for key, value in limits.items()},
    )


def _read_tools(node: Field) -> Catalog | None:
    if node.is_null:
        return None
    if node.is_list:
        node.expected("a catalog's path, or a whole catalog (`tools: {views: ..., tools: [...]}`)")
        return None
    return read_catalog(node) if node.is_mapping else node.include(load_catalog)
