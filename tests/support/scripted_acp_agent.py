"""An ACP agent whose prompts are its script: each line that is a JSON list is one step.

Its arguments are traits: no-http, signed-out, load, resume, deaf (it ignores a cancel) and auto
(it names no model).
It appends what it is sent to acp.jsonl, in its folder.
"""

import asyncio
import json
import os
import sys

import acp
from acp import RequestError, schema

TRAITS = sys.argv[1:]


def record(kind, value):
    with open("acp.jsonl", "a") as file:
        print(json.dumps([kind, value]), file=file)


def steps_in(text):
    for line in text.splitlines():
        if line.startswith("["):
            yield json.loads(line)
        elif line.startswith('{"id":'):  # a message, as a run agent is given it
            yield from steps_in(json.loads(line.removesuffix(",")).get("body", ""))


def options(model):
    choices = [{"value": name, "name": name} for name in ("small", "large")]
    option = {"id": "m", "name": "Model", "category": "model", "type": "select"}
    return {"configOptions": [option | {"currentValue": model, "options": choices}]}


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        capabilities = {
            "loadSession": "load" in TRAITS,
            "mcpCapabilities": {"http": "no-http" not in TRAITS},
            "sessionCapabilities": {"resume": {}} if "resume" in TRAITS else {},
        }
        methods = [{"id": "key", "name": "An API key"}]
        return {"protocolVersion": 1, "agentCapabilities": capabilities, "authMethods": methods}

    async def new_session(self, cwd, mcp_servers, **_):
        if "signed-out" in TRAITS:
            raise RequestError.auth_required()
        record("servers", [server.model_dump(exclude_none=True) for server in mcp_servers])
        return {"sessionId": "one"} | options("auto" if "auto" in TRAITS else "small")

    async def resume_session(self, session_id, **_):
        if session_id != "one":
            raise RequestError.resource_not_found()
        return schema.ResumeSessionResponse.model_validate(options("small"))

    async def load_session(self, session_id, **_):
        await self.resume_session(session_id)
        await self.say("old text")
        await self.update("tool_call", {"toolCallId": "0", "title": "old", "status": "completed"})
        return schema.LoadSessionResponse.model_validate(options("small"))

    async def set_config_option(self, config_id, session_id, value, **_):
        if value != "large":
            raise RequestError.invalid_params()
        return schema.SetSessionConfigOptionResponse.model_validate(options(value))

    async def cancel(self, session_id, **_):
        if "deaf" not in TRAITS:
            self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        self.cancelled, self.reply = asyncio.Event(), {"stopReason": "end_turn"}
        record("prompt", prompt[0].text)
        steps = list(steps_in(prompt[0].text))
        for name, *arguments in steps or [["say", f"heard: {prompt[0].text}"]]:
            await getattr(self, name)(*arguments)
        return self.reply | ({"stopReason": "cancelled"} if self.cancelled.is_set() else {})

    async def update(self, kind, fields):
        message = {"sessionId": "one", "update": {"sessionUpdate": kind, **fields}}
        await self.client.session_update(
            "one", schema.SessionNotification.model_validate(message).update
        )

    async def say(self, text):
        await self.update("agent_message_chunk", {"content": {"type": "text", "text": text}})

    async def cost(self, amount):
        cost = {"amount": amount, "currency": "USD"}
        await self.update("usage_update", {"used": 1, "size": 9, "cost": cost})

    async def ask(self, call, kinds=("allow_always", "allow_once", "reject_always", "reject_once")):
        await self.update("tool_call", {"toolCallId": "1", **call})
        reply = await self.client.request_permission(
            session_id="one",
            tool_call=schema.ToolCallUpdate(tool_call_id="1"),
            options=[schema.PermissionOption(option_id=k, name=k, kind=k) for k in kinds],
        )
        record("chosen", getattr(reply.outcome, "option_id", "cancelled"))

    async def variables(self):
        record("variables", list(os.environ))

    async def end(self, fields):
        self.reply |= fields

    async def hold(self):
        await self.cancelled.wait()

    async def fail(self, code, message):
        raise RequestError(code, message)

    async def crash(self):
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(3)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent(), use_unstable_protocol=True))
