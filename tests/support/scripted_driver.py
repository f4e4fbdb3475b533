"""An agent program that is a coroutine, for the rules that all programs share."""

import asyncio
import json
import queue
import urllib.request

from hosting import PATIENCE

from callboard.actors.model_call import ModelCall
from callboard.agents.driver import TOKEN_VARIABLE, ToolUse
from callboard.agents.handlers import _Handler


class ScriptedAgent(_Handler):
    """`script(program, prompt)` is one turn. `runs` has each run of the program."""

    def __init__(self, script, **options):
        self.script, self.runs, self.prompts = script, [], queue.Queue()
        super().__init__(**options)

    def next_prompt(self):
        return self.prompts.get(timeout=PATIENCE)

    def _driver(self):
        return type("Scripted", (_Program,), {"agent": self})


class _Program:
    default_command = ("scripted",)

    def __init__(self, settings, listener):
        self.settings, self.listener = settings, listener
        self.token = settings.env[TOKEN_VARIABLE]
        self.steered, self.takes_steer, self.turn, self.closed = asyncio.Queue(), True, None, False
        self.agent.runs.append(self)

    async def start(self, mcp_url, conversation):
        self.url, self.resumed = mcp_url, conversation
        id = conversation or f"c{len(self.agent.runs)}"
        await self.listener.conversation_opened(id, resumed=bool(conversation))

    async def run_turn(self, prompt):
        self.agent.prompts.put(prompt := json.loads(prompt))
        self.turn = asyncio.create_task(self.agent.script(self, prompt))
        await asyncio.wait([self.turn])
        return None if self.turn.cancelled() else self.turn.result()

    async def steer(self, text):
        if self.takes_steer:
            self.steered.put_nowait(json.loads(text))
        return self.takes_steer

    async def interrupt(self):
        if self.turn:
            self.turn.cancel()

    async def close(self):
        self.closed = True

    async def request(self, tokens, tool=None):
        """One model request."""
        if tool:
            await self.listener.tool_called(ToolUse(name=tool, summary="x"))
        await self.listener.used(ModelCall(model="gpt-5", input=tokens))
        await asyncio.sleep(0.005)

    async def call(self, name, **arguments):
        return await asyncio.to_thread(call_tool, self.url, self.token, name, arguments)


def call_tool(url, token, name, arguments):
    call = {"name": name, "arguments": arguments}
    request = urllib.request.Request(
        url,
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}).encode(),
        {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        },
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)["result"]["structuredContent"]
