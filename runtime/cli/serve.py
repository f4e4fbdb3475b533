"""`callboard serve`: a board that outside agents join over MCP."""

import os
import shlex
import sys
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer
from typer import Option

from callboard.actors.messages import OPERATOR
from callboard.actors.names import listed
from callboard.server.project.defaults import (
    LEASE_SECONDS,
    LOG_VARIABLE,
    MAX_REQUEST_BYTES,
    REQUESTS_PER_MINUTE,
)

from .live_options import HomeOption
from .output import print_error, print_line

if TYPE_CHECKING:
    from callboard.core.log.location import Location
    from callboard.server.project.home import Home, ServerInfo

_CONSOLE_SECONDS = 30 * 24 * 3600


class Durability(StrEnum):
    DISK = "disk"
    PROCESS = "process"


# Each of these also comes as a warning or as the command's own error.
_SAID_IN_WORDS = (
    "event='cluster_configs_differ'",
    "event='runtime_stopped' error='ClusterError'",
    "event='runtime_stopped' error='LogError'",
)


def serve(
    config: Annotated[
        str | None,
        typer.Argument(
            metavar="[CONFIG]",
            help="A config file, reloaded when it changes, or a ready-made name such as star. "
            "Default: the config that the log last had.",
        ),
    ] = None,
    log: Annotated[
        str | None,
        Option(
            metavar="FILE|URL",
            envvar=LOG_VARIABLE,
            help="The log, which may be in PostgreSQL. Default: board.db in the state folder.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, help="Default: the last one used, else 7431. 0: any free one."),
    ] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    home: HomeOption = None,
    tools: Annotated[
        str | None,
        Option(metavar="MODULE:NAME", help="A Views, or a function that binds a catalog's tools."),
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(metavar="FILE", help="The key of --tls-cert, if it is in another file.")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also accept requests for this host name. Repeatable."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="ORIGIN", help="Also accept requests from this origin. Repeatable."),
    ] = None,
    lease: Annotated[
        float,
        Option(
            metavar="SECONDS", min=0.001, help="An agent that is silent for this long goes offline."
        ),
    ] = LEASE_SECONDS,
    max_request_bytes: Annotated[
        int, Option(min=1, help="Refuse a request whose body is larger than this.")
    ] = (MAX_REQUEST_BYTES),
    requests_per_minute: Annotated[
        int, Option(min=0, help="The most requests a minute from one alias. 0: no limit.")
    ] = REQUESTS_PER_MINUTE,
    durability: Annotated[
        Durability, Option(help="process skips the fsync, so a power cut may lose mail.")
    ] = Durability.DISK,
    trace: Annotated[
        bool,
        Option("--trace", help="Send OpenTelemetry spans to OTEL_EXPORTER_OTLP_ENDPOINT."),
    ] = False,
    cluster: Annotated[
        str | None,
        Option(
            metavar="URL",
            envvar="CALLBOARD_CLUSTER",
            help="Be one node of a board on these NATS servers, separated by commas.",
        ),
    ] = None,
    node: Annotated[
        str | None, Option(metavar="NAME", help="This node's name in the cluster.")
    ] = None,
    board: Annotated[
        str | None,
        Option(metavar="NAME", help="The cluster's board to join. Default: the one named default."),
    ] = None,
    nats_creds: Annotated[
        Path | None, Option(metavar="FILE", help="A credentials file for NATS.")
    ] = None,
    nats_ca: Annotated[
        Path | None, Option(metavar="FILE", help="The CA certificate that NATS is checked against.")
    ] = None,
    nats_cert: Annotated[
        Path | None, Option(metavar="FILE", help="A client certificate for NATS.")
    ] = None,
    nats_key: Annotated[Path | None, Option(metavar="FILE", help="The key of --nats-cert.")] = None,
) -> None:
    """Serve a board to agents over MCP, until SIGTERM or Ctrl-C."""
    import asyncio

    from callboard.core.config.board import load_agents
    from callboard.server.project.home import Home
    from callboard.server.project.log_source import log_named
    from callboard.server.project.require_extra import require_extra

    require_extra()
    from callboard.server import serve
    from callboard.server.cluster_options import ClusterOptions

    report_warnings()
    if agents := load_agents(config):
        print_error(
            f"warning: serve does not run the config's agents ({listed(agents)}). "
            f"To serve the board and run them, use: callboard up {shlex.quote(str(config))}"
        )
    folder = Home.find(home)
    options = serve.Options(
        config=config,
        log=log_named(log) if log else folder.log,
        durability=durability.value,
        host=host,
        port=port,
        tools=tools,
        tls_cert=tls_cert and absolute(tls_cert),
        tls_key=tls_key and absolute(tls_key),
        allow_host=allow_host or [],
        allow_origin=allow_origin or [],
        lease=lease,
        max_request_bytes=max_request_bytes,
        requests_per_minute=requests_per_minute,
        trace=trace,
        clustering=ClusterOptions(
            cluster=cluster,
            node=node,
            board=board,
            nats_creds=nats_creds and absolute(nats_creds),
            nats_ca=nats_ca and absolute(nats_ca),
            nats_cert=nats_cert and absolute(nats_cert),
            nats_key=nats_key and absolute(nats_key),
        ),
    )
    asyncio.run(serve.serve(options, folder, print_error, partial(_greet, folder, options.log)))


def report_warnings(*unwanted: str) -> None:
    """Print Python's warnings and the logger's, except those that start with an `unwanted`."""
    import logging
    import warnings

    class ToCurrentStderr(logging.Handler):  # a live display replaces `sys.stderr`
        def emit(self, record: logging.LogRecord) -> None:
            with suppress(OSError):
                print_error(self.format(record))

    logging.basicConfig(
        format="%(levelname)s %(message)s", level=logging.WARNING, handlers=[ToCurrentStderr()]
    )
    logging.getLogger("callboard").addFilter(
        lambda record: not record.getMessage().startswith((*_SAID_IN_WORDS, *unwanted))
    )
    warnings.showwarning = lambda message, *_, **__: print_error(f"warning: {message}")


def absolute(path: Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()


def _greet(home: "Home", log: "Location", server: "ServerInfo") -> None:
    print_line(f"Serving {server.url}/mcp")
    print_line(f"Console: {console_link(home, log, server, sys.stdout)}")
    print_line(f"Log: {server.log}")
    print_line("Add an agent with: callboard token ALIAS")


def console_link(home: "Home", log: "Location", server: "ServerInfo", shown_on: TextIO) -> str:
    """Only a terminal is shown a secret: any other output may well be kept as a log."""
    from callboard.server.project.log_source import tokens_of
    from callboard.server.project.tokens import Kind

    if not shown_on.isatty():
        return f"{server.url}/console (sign in with a token from: callboard token --operator)"
    with tokens_of(home, log) as tokens:
        secret = tokens.issue(OPERATOR, Kind.OPERATOR, seconds=_CONSOLE_SECONDS)
    return f"{server.url}/console#token={secret}"
