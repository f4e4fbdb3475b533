"""Puts a runtime together, recovering its log if it has one."""

from typing import Any

from callboard.actors import commands as cmd
from callboard.actors.board import Board
from callboard.actors.errors import BadArgument
from callboard.actors.messages import CALLBOARD

from ..files.config import ConfigSource, load_config
from ..log.journal import Journal
from ..log.store import LogPath, Writer
from .engine import Engine
from .hub import Hub
from .runtime_operations import RuntimeOperations
from .steps import Driver
from .timers import Timers


def open_runtime(
    config: ConfigSource,
    driver: Driver,
    timers: Timers,
    shells: tuple[Any, Any],
    *,
    log: LogPath | None = None,
    durability: str = "disk",
) -> RuntimeOperations[Any]:
    if durability not in ("disk", "process"):
        raise BadArgument(f"durability must be 'disk' or 'process', not {durability!r}")
    settings = load_config(config)
    writer = None if log is None else Writer(log)
    engine = Engine(writer.board if writer else Board(), timers)
    try:
        if writer:
            fsync = durability == "disk"
            engine.journal = Journal(writer, engine, fsync=fsync, threaded=not timers.virtual)
        hub = Hub(engine, driver, shells)
        with engine.lock:
            if reopened := engine.board.state.n > 0:
                engine.execute(cmd.Restart(CALLBOARD))
            if not reopened or (config is not None and settings != engine.board.config):
                engine.execute(cmd.Configure(CALLBOARD, settings))
        if engine.journal:
            engine.journal.commit(engine.journal.needed)
    except BaseException as error:
        engine.stop(error)
        if writer and not engine.journal:
            writer.close()
        raise
    return RuntimeOperations(hub)
