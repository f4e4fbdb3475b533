"""The CPU time of `callboard mcp`, for a client that asks for its tools and goes."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import Plan, Result, expect

from callboard.server.project.home import Home
from callboard.server.project.stopping import stop_server

COMMAND = [sys.executable, "-m", "callboard", "mcp", "--alias=api", "--config=star"]
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
ERAS: dict[str, dict[str, object]] = {
    "2025-11-25": {"initialize": HELLO, "tools/list": {}},
    "2026-07-28": {"server/discover": {"_meta": ENVELOPE}, "tools/list": {"_meta": ENVELOPE}},
}


def cpu_seconds(home: Home, requests: dict[str, object], is_first: bool) -> float:
    if is_first:
        stop_server(home)
    lines = "".join(
        json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + "\n"
        for id, (method, params) in enumerate(requests.items())
    )
    before = os.times()
    command = [*COMMAND, f"--home={home.path}"]
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    after = os.times()
    expect("tools", len(json.loads(done.stdout.splitlines()[-1])["result"]["tools"]), 4)
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def measure(plan: Plan) -> Iterator[Result]:
    with TemporaryDirectory() as folder, ExitStack() as cleanup:
        home = Home(Path(folder).resolve())
        cleanup.callback(stop_server, home)
        for case, is_first in ("it starts the server", True), ("a server is running", False):
            trials = {era: partial(cpu_seconds, home, ERAS[era], is_first) for era in ERAS}
            for figure in plan.interleaved(trials):
                title = f"The handshake and the tool list, when {case}"
                yield Result(
                    title=title,
                    settings="--config star, which is read at each launch",
                    unit="CPU-seconds",
                    figure=figure,
                )
