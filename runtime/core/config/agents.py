"""The agents that a config asks `callboard up` to run."""

from .agent_spec import AgentSpec
from .board import ConfigSource, load_config_and_agents

__all__ = ["AgentSpec", "load_agents"]


def load_agents(source: ConfigSource) -> dict[str, AgentSpec]:
    """By alias, in the file's order. Raises `ConfigError` with every problem of the config."""
    return load_config_and_agents(source)[1]
