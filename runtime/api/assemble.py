"""Puts a runtime together, recovering its log if it has one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from callboard.actors.board import Board
from callboard.actors.errors import BadArgument, ClusterError, LogError
from callboard.actors.names import name_of
from callboard.cluster.settings import Cluster
from callboard.core.config.board import ConfigSource, load_config
from callboard.core.config.files import config_files
from callboard.core.engine.committer import GroupCommitter
from callboard.core.engine.effects import Driver
from callboard.core.engine.engine import Engine
from callboard.core.engine.timers import Timers
from callboard.core.log.location import Database, LogPath, location_of
from callboard.core.log.store import Reader, open_file
from callboard.core.operations.board import RuntimeOperations
from callboard.core.operations.live_board import LiveBoard
from callboard.core.operations.node import NodeOperations
from callboard.core.operations.roles import Roles
from callboard.core.operations.spans import Tracer

if TYPE_CHECKING:
    from callboard.cluster.node import NodeSettings


def open_runtime(
    config: ConfigSource,
    driver: Driver,
    timers: Timers,
    session_classes: tuple[Any, Any],
    *,
    log: LogPath | None = None,
    durability: str = "disk",
    cluster: str | Sequence[str] | Cluster | None = None,
    node: str | None = None,
    tracer_provider: object = None,
    runs_schedules: bool = True,
) -> RuntimeOperations[Any]:
    if durability not in ("disk", "process"):
        raise BadArgument(f"durability must be 'disk' or 'process', not {durability!r}")
    node_settings = _node_settings(cluster, node)
    tracer = None if tracer_provider is None else _tracer(tracer_provider, node)
    settings = None if config is None else load_config(config)
    location = None if log is None else location_of(log)

    def live_on(engine: Engine) -> LiveBoard:
        timers.start()
        if node_settings:
            node_settings.check_log(engine.view)
        elif identity := engine.view.identity:
            raise LogError(
                f"{location} is the log of node {identity.node} on the board {identity.board}: "
                "open it with that cluster and node"
            )
        live = LiveBoard(engine, driver, session_classes, tracer)
        if location:
            live.use_log(location.absolute() if isinstance(location, Path) else location)
        live.own_config, live.scheduler.is_on = settings, runs_schedules
        live.config_files.update(config_files(config))
        return live

    if isinstance(location, Database):
        return RuntimeOperations(_open_shared(location, timers, live_on, node_settings))
    board, tables = open_file(location) if location else (Board(), None)
    engine = Engine(board, timers)
    try:
        live = live_on(engine)
        if location and tables:
            latest, fsync = Reader(location, tables).snapshot_number(), durability == "disk"
            engine.journal = GroupCommitter(
                tables, engine, snapshot_at=latest, fsync=fsync, threaded=not timers.virtual
            )
        live.begin_run()
        engine.commit()
        _join_cluster(live, node_settings)
    except BaseException as error:
        engine.stop(error)
        if closable := engine.journal or tables:
            closable.close()
        raise
    return RuntimeOperations(live)


def _open_shared(
    database: Database,
    timers: Timers,
    live_on: Callable[[Engine], LiveBoard],
    node: "NodeSettings | None",
) -> LiveBoard:
    if timers.virtual:
        raise BadArgument("a board in virtual time keeps its log in a file")
    from callboard.core.standby.shared_log import SharedLog  # psycopg is an extra

    shared, engine = SharedLog(database), None
    try:
        live = live_on(engine := Engine(shared.load(), timers))
        shared.start(engine, Roles(live))
    except BaseException as error:
        if engine:
            engine.stop(error)
        shared.discard()
        raise
    try:
        _join_cluster(live, node)
    except BaseException as error:
        engine.stop(error)
        shared.begin_close(0)
        shared.wait_closed()
        raise
    return live


def _join_cluster(live: LiveBoard, settings: "NodeSettings | None") -> None:
    if settings:
        live.network = node = settings.join(NodeOperations(live.engine))
        node.connect()


def _tracer(provider: object, node: str | None) -> Tracer:
    try:
        from callboard.api.tracing.tracer import OtelTracer
    except ModuleNotFoundError as error:
        raise BadArgument(
            "tracer_provider needs OpenTelemetry: install callboard's `otel` extra"
        ) from error
    return OtelTracer(provider, node)


def _node_settings(
    cluster: str | Sequence[str] | Cluster | None, node: str | None
) -> "NodeSettings | None":
    """Checked before the log is opened, so that a mistake here changes nothing."""
    if cluster is None and node is None:
        return None
    if cluster is None or node is None:
        raise BadArgument('cluster and node go together: cluster="nats://host:4222", node="a"')
    settings = cluster if isinstance(cluster, Cluster) else Cluster(cluster)
    name = name_of(node, "a node's name")
    try:
        from callboard.cluster.node import NodeSettings
    except ModuleNotFoundError as error:
        raise ClusterError(
            "a cluster needs nats-py: install callboard's `cluster` extra"
        ) from error
    return NodeSettings(settings, name)
