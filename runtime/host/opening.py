"""Puts a runtime together."""

from typing import Any

from callboard.actors import commands as cmd
from callboard.actors.board import Board
from callboard.actors.messages import CALLBOARD

from ..files.config import ConfigSource, load_config
from .engine import Engine
from .hub import Hub
from .runtime_operations import RuntimeOperations
from .steps import Driver
from .timers import Timers


def open_runtime(
    config: ConfigSource, driver: Driver, timers: Timers, shells: tuple[Any, Any]
) -> RuntimeOperations[Any]:
    settings = load_config(config)
    engine = Engine(Board(), timers)
    hub = Hub(engine, driver, shells)
    with engine.lock:
        engine.execute(cmd.Configure(CALLBOARD, settings))
    return RuntimeOperations(hub)
