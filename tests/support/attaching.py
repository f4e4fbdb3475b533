"""A project folder, and scripted MCP clients that launch `callboard mcp` in it."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from serving import LEGACY, MODERN, PATIENCE, callboard, environment, eventually

from callboard.server.project.client import as_operator
from callboard.server.project.home import FOLDER, Home

COMMAND = [sys.executable, "-P", "-m", "callboard"]


class StdioAgent:
    """Speaks JSON-RPC by hand, so that a test decides when to read, cancel or hang up."""

    def __init__(self, process, era):
        self.process, self.era = process, era
        self._ids = itertools.count(1)
        self._answers = {}

    def open(self):
        if self.era == MODERN:
            self.hello = self.answer(self.begin("server/discover"))["result"]
            return self
        client = {"name": "scripted", "version": "1"}
        params = {"protocolVersion": self.era, "capabilities": {}, "clientInfo": client}
        self.hello = self.answer(self.begin("initialize", params))["result"]
        self.write(method="notifications/initialized")
        return self

    def write(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def begin(self, method, params=None):
        params = dict(params or {})
        if self.era == MODERN:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
        self.write(id=(id := next(self._ids)), method=method, params=params)
        return id

    def answer(self, id):
        while id not in self._answers:
            line = self.process.stdout.readline()
            assert line, f"it ended with no answer: {self.process.stderr.read()}"
            message = json.loads(line)
            self._answers[message.get("id")] = message
        return self._answers.pop(id)

    def tools(self):
        return self.answer(self.begin("tools/list"))["result"]["tools"]

    def begin_call(self, tool, /, **arguments):
        return self.begin("tools/call", {"name": tool, "arguments": arguments})

    def result(self, id):
        result = self.answer(id)["result"]
        structured = result["structuredContent"]
        assert json.loads(result["content"][0]["text"]) == structured
        assert result.get("isError", False) is not structured["ok"]
        return structured

    def call(self, tool, /, **arguments):
        return self.result(self.begin_call(tool, **arguments))

    def close(self):
        """Closes its standard input, and returns its standard error."""
        errors = self.process.communicate(timeout=PATIENCE)[1]
        assert self.process.returncode == 0, errors
        return errors


class Project:
    """On exit, it ends what it launched, and the server that those started."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.home = Home(self.folder / FOLDER).create()
        self._processes = []

    def spawn(self, *arguments, **variables):
        process = subprocess.Popen(
            [*COMMAND, *arguments],
            cwd=self.folder,
            env=environment(**variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self._processes.append(process)
        return process

    def launch(self, alias, *arguments, era=LEGACY, **variables):
        return StdioAgent(self.spawn("mcp", "--alias", alias, *arguments, **variables), era)

    def attach(self, *arguments, **options):
        return self.launch(*arguments, **options).open()

    def command(self, *arguments, **options):
        return callboard(self.folder, *arguments, **options)

    def peers(self):
        with as_operator(self.home) as operator:
            return {peer["alias"]: peer for peer in operator.get("/api/peers")["peers"]}

    def stop_server(self, how=signal.SIGTERM):
        if (server := self.home.running_server()) and server.pid != os.getpid():
            os.kill(server.pid, how)
            eventually(lambda: self.home.running_server() != server, "the server to end")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.home.await_launches()
        with self.home.lock("start"):  # a server that is on its way up gets there first
            for process in self._processes:
                with contextlib.suppress(BrokenPipeError), process:
                    process.kill()
        self.stop_server(signal.SIGKILL)
