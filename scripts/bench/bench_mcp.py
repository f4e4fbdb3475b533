"""The MCP server on loopback: sends beside a bare echo tool, and the time from a send to a wake.

The server is `callboard serve` with its durable log, in a process of its own, as is the echo.
The client writes plain HTTP: the SDK's costs more than either server, and would hide the gap.
Point TMPDIR at a real disk: on a tmpfs an fsync costs nothing.
"""

import asyncio
import json
import multiprocessing
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import uvicorn
from harness import Figure, Plan, Result, WrongResult, expect
from mcp import types
from mcp.server import Server

from callboard.server.listener import listen
from callboard.server.project.home import Home
from callboard.server.project.tokens import TokenStore

WAITERS = [f"waiter-{n}" for n in range(200)]
SENDERS = [f"sender-{n}" for n in range(16)]
SENDS_A_SECOND = 100  # while wakes are timed
ERA = "2026-07-28"
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": ERA,
    "io.modelcontextprotocol/clientCapabilities": {},
}
SETTINGS = (
    "limits.rate_per_minute, limits.mailbox and --requests-per-minute 10^6; "
    "each polling agent has a budget of 10^6 turns an hour"
)


class Caller:
    """One connection, with one call at a time."""

    def __init__(self, token: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self._token, self._reader, self._writer = token, reader, writer

    async def call(self, tool: str, **arguments: Any) -> dict[str, Any]:
        params = {"name": tool, "arguments": arguments, "_meta": ENVELOPE}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        port = self._writer.get_extra_info("peername")[1]
        self._writer.write(
            f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
            f"Authorization: Bearer {self._token}\r\nContent-Type: application/json\r\n"
            f"Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: {ERA}\r\n"
            f"Mcp-Method: tools/call\r\nMcp-Name: {tool}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        expect("the status", head.split()[1], b"200")
        length = int(head.partition(b"content-length:")[2].split()[0])
        answer = json.loads(await self._reader.readexactly(length))
        result: dict[str, Any] = answer["result"]["structuredContent"]
        if not result["ok"]:
            raise WrongResult(f"{tool} failed: {result}")
        return result


@asynccontextmanager
async def callers(url: str, tokens: list[str]) -> AsyncIterator[list[Caller]]:
    async with AsyncExitStack() as stack:
        opened = []
        for token in tokens:
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
            stack.callback(writer.close)
            opened.append(Caller(token, reader, writer))
        yield opened


def serve_echo(listener: socket.socket) -> None:
    """The SDK's lowest-level server, set up as callboard's is, with no token and no log."""

    async def echo(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = {"ok": True, **(params.arguments or {})}
        text = types.TextContent(text=json.dumps(result))
        return types.CallToolResult(content=[text], structured_content=result)

    server = Server("echo", on_call_tool=echo, get_tool_input_schema=lambda name: None)
    app = server.streamable_http_app(json_response=True, stateless_http=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=75)).run([listener])


@contextmanager
def echo_server() -> Iterator[str]:
    with listen("127.0.0.1", 0) as listener:
        process = multiprocessing.get_context("spawn").Process(target=serve_echo, args=[listener])
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


@contextmanager
def board_server() -> Iterator[tuple[str, dict[str, str]]]:
    """Its URL, and each alias's token. Limits are raised, not lifted, so they are still checked."""
    with TemporaryDirectory() as folder:
        home, config = Home(Path(folder, "state")).create(), Path(folder, "team.json")
        budgets = {alias: {"budget": {"turns": 10**6, "per_seconds": 3600}} for alias in WAITERS}
        limits = {"rate_per_minute": 10**6, "mailbox": 10**6}
        config.write_text(json.dumps({"limits": limits, "sessions": budgets}))
        tokens = {alias: TokenStore(home).issue(alias) for alias in WAITERS + SENDERS}
        options = [f"--home={home.path}", "--port=0", "--requests-per-minute=1000000", str(config)]
        command = [sys.executable, "-m", "callboard", "serve", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                process.stdout.readline()  # it prints once it is listening
                if not (server := home.running_server()):
                    raise WrongResult("callboard serve did not start")
                yield server.url, tokens
            finally:
                process.kill()


def metric(url: str, name: str) -> float:
    with build_opener(ProxyHandler({})).open(f"{url}/metrics") as response:
        lines = response.read().decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"callboard_{name} "))


async def calls_a_second(url: str, tokens: list[str], tool: str, each: int) -> float:
    async def work(caller: Caller, count: int) -> None:
        for n in range(count):
            text = f"{time.time_ns()} ".ljust(200, "x")
            await caller.call(tool, to=WAITERS[n % len(WAITERS)], message=text)

    async with callers(url, tokens) as senders:
        await asyncio.gather(*(work(sender, 1) for sender in senders))
        start = time.perf_counter()
        await asyncio.gather(*(work(sender, each) for sender in senders))
        return each * len(senders) / (time.perf_counter() - start)


async def wake_milliseconds(url: str, tokens: dict[str, str], sends: int) -> list[float]:
    """Timed from when each send was due, so that a stall counts against all that it held up."""
    due: dict[str, float] = {}
    heard: list[tuple[str, float]] = []
    all_heard = asyncio.Event()

    async def poll(waiter: Caller) -> None:
        cursor = None
        while True:
            page = await waiter.call("peer_inbox", wait=50, ack=cursor)
            heard.extend((message["body"], time.perf_counter()) for message in page["messages"])
            cursor = page["cursor"]
            if len(heard) >= sends:
                all_heard.set()

    async def send(sender: Caller, numbers: range, start: float) -> None:
        for n in numbers:
            due[text := f"{start} {n} ".ljust(200, "x")] = start + n / SENDS_A_SECOND
            await asyncio.sleep(due[text] - time.perf_counter())
            await sender.call("peer_send", to=WAITERS[n % len(WAITERS)], message=text)

    async def until_polls(count: int) -> None:
        while await asyncio.to_thread(metric, url, "long_polls") != count:
            await asyncio.sleep(0.05)

    async with (
        callers(url, [tokens[alias] for alias in WAITERS]) as waiters,
        callers(url, [tokens[alias] for alias in SENDERS]) as senders,
        asyncio.timeout(60 + sends / SENDS_A_SECOND),
        asyncio.TaskGroup() as tasks,
    ):
        await asyncio.gather(*(sender.call("peer_inbox") for sender in senders))
        await until_polls(0)
        polls = [tasks.create_task(poll(waiter)) for waiter in waiters]
        await until_polls(len(WAITERS))
        start = time.perf_counter()
        for index, sender in enumerate(senders):
            tasks.create_task(send(sender, range(index, sends, len(senders)), start))
        await all_heard.wait()
        await until_polls(len(WAITERS))  # so that the last page is acknowledged
        for task in polls:
            task.cancel()
    expect("each message was heard once", sorted(text for text, _ in heard) == sorted(due), True)
    return [(at - due[text]) * 1000 for text, at in heard]


def measure(plan: Plan) -> Iterator[Result]:
    with board_server() as (url, tokens), echo_server() as echo_url:
        rounds = [
            asyncio.run(wake_milliseconds(url, tokens, plan.size(1000))) for _ in range(plan.rounds)
        ]
        for percent in 50, 99:
            cuts = (statistics.quantiles(each, n=100, method="inclusive") for each in rounds)
            yield Result(
                title=f"Send to wake: {len(WAITERS)} agents polling, {SENDS_A_SECOND} sends/s",
                settings=SETTINGS,
                unit="ms",
                figure=Figure(f"p{percent}", tuple(cut[percent - 1] for cut in cuts)),
            )

        senders, each = [tokens[alias] for alias in SENDERS], plan.size(200)

        def sends() -> float:
            before = metric(url, "mail_waiting")
            rate = asyncio.run(calls_a_second(url, senders, "peer_send", each))
            expect("new mail", metric(url, "mail_waiting") - before, (each + 1) * len(senders))
            return rate

        def echoes() -> float:
            return asyncio.run(calls_a_second(echo_url, senders, "echo", each))

        ours, echo = plan.interleaved({"peer_send, with fsync": sends, "bare echo tool": echoes})
        yield Result(
            title=f"Tool calls from {len(SENDERS)} connections, 200 bytes each, nobody polling",
            settings=SETTINGS,
            unit="calls/s",
            figure=ours,
            baseline=echo,
        )
