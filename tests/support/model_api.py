"""A scripted model on loopback, which speaks Anthropic's Messages API and OpenAI's Responses API.

def script(request):
    return Say("done") if request.result else Call("peer_list")

with ModelApi(script) as model:
    ...  # point a program at model.url("lead")
    assert model.tokens("lead") > 0
"""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from attrs import Factory, define, evolve, frozen


@frozen
class Say:
    text: str


class Call:
    """A call of the offered tool whose name ends in `tool`."""

    def __init__(self, tool, /, **arguments):
        self.tool, self.arguments = tool, arguments


@frozen
class Fail:
    """An API error. Claude Code tries a 400 a few times, at once, and Codex once."""

    status: int = 400


@frozen
class Stall:
    """A response that begins, and sends no more until the event is set."""

    until: threading.Event
    after: Say | None = None  # a whole block that it sends first, in Anthropic's dialect


@define
class Request:
    agent: str  # the name given to `ModelApi.url`
    body: dict
    tools: dict  # each offered tool's name, to its namespace if it has one
    prompts: list  # every text of the user's, oldest first
    prompt: str  # those since the model last ended a turn
    calls: list  # (tool, result text) since the last of those
    tokens: int = 0  # as served: input, cached input included, plus output
    padding: int = 0  # input tokens that a script adds, to fill the context and cause a compaction
    more_usage: dict = Factory(dict)  # what a script adds to the usage of an Anthropic response

    @property
    def result(self):
        """The text of the tool result that this request brings, if it brings one."""
        return self.calls[-1][1] if self.calls else None

    def tool(self, ending):
        return next((name for name in self.tools if name.endswith(ending)), None)


class ModelApi:
    """`script` maps a `Request` to `Say`, `Call` or `Fail`. It may block, to hold a turn open."""

    def __init__(self, script):
        self.script = script
        self.requests = []
        self._numbers = itertools.count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.api = self

    def url(self, agent):
        return f"http://127.0.0.1:{self._server.server_port}/{agent}"

    def requests_of(self, agent):
        return [request for request in self.requests if request.agent == agent]

    def tokens(self, agent):
        return sum(request.tokens for request in self.requests_of(agent))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api = self.server.api
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        _, agent, path = self.path.partition("?")[0].split("/", 2)
        if path == "v1/messages/count_tokens":
            return self._send(200, "application/json", '{"input_tokens": 1}')
        if path not in _DIALECTS:
            return self.send_error(404)
        read, write = _DIALECTS[path]
        request = _request(agent, body, *read(body))
        api.requests.append(request)
        answer = api.script(request)
        if isinstance(answer, Fail):
            error = {"type": "invalid_request_error", "message": "scripted failure"}
            text = json.dumps({"type": "error", "error": error})
            return self._send(answer.status, "application/json", text)
        # Each call's counts differ, so that one counted twice cannot hide one that was missed.
        number = next(api._numbers)
        usage = _Usage(fresh=1000 + number, cached=200 + number, output=30 + number)
        usage = evolve(usage, fresh=usage.fresh + request.padding)
        if isinstance(answer, Stall):
            request.tokens = usage.fresh + usage.cached + 1
            events = write(request, answer.after or Say(""), number, usage)
            if path == "v1/responses":
                begun = events[1] | {"type": "response.output_item.added"}
                return self._stall([events[0], begun], answer.until)
            return self._stall(events[: 4 if answer.after else 1], answer.until)
        events = write(request, answer, number, usage)
        text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
        request.tokens = usage.fresh + usage.cached + usage.output
        return self._send(200, "text/event-stream", text)

    def _stall(self, events, until):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
        until.wait()

    def _send(self, status, kind, text):
        try:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())
        except ConnectionError:
            pass  # the program was killed or interrupted

    def log_message(self, *_):
        pass


@frozen
class _Usage:
    fresh: int
    cached: int
    output: int


def _request(agent, body, tools, steps):
    """`steps` are ("user", text), ("said", text), ("call", name) and ("result", text)."""
    prompts, turn, calls, called = [], [], [], None
    for kind, text in steps:
        if kind == "user":
            prompts.append(text)
            turn.append(text)
        elif kind == "said":
            turn, calls = [], []
        elif kind == "call":
            called = text
        else:
            calls.append((called, text))
    return Request(agent, body, tools, prompts, "\n".join(turn), calls)


def _text(content):
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content)


def _read_messages(body):
    steps = []
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "text":
                steps.append(("said" if message["role"] == "assistant" else "user", block["text"]))
            elif block["type"] == "tool_use":
                steps.append(("call", block["name"]))
            elif block["type"] == "tool_result":
                steps.append(("result", _text(block.get("content", ""))))
    return {tool["name"]: None for tool in body.get("tools", ())}, steps


def _write_message(request, answer, number, usage):
    if isinstance(answer, Call):
        name = request.tool(answer.tool) or answer.tool
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(answer.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer.text}
    message = {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": [],
        "stop_reason": None,
        "usage": {
            "input_tokens": usage.fresh - 100,
            "cache_creation_input_tokens": 100,
            "cache_read_input_tokens": usage.cached,
            "output_tokens": 1,
            **request.more_usage,
        },
    }
    stop = {"stop_reason": "tool_use" if isinstance(answer, Call) else "end_turn"}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": usage.output}},
        {"type": "message_stop"},
    ]


def _read_responses(body):
    tools, steps = {}, []
    for tool in body.get("tools", ()):
        if tool["type"] == "namespace":
            tools |= {inner["name"]: tool["name"] for inner in tool["tools"]}
        elif "name" in tool:
            tools[tool["name"]] = None
    for item in body["input"]:
        if item["type"] == "message" and item["role"] in ("user", "assistant"):
            steps.append(("user" if item["role"] == "user" else "said", _text(item["content"])))
        elif item["type"] == "function_call":
            steps.append(("call", item["name"]))
        elif item["type"] == "function_call_output":
            steps.append(("result", _text(item["output"])))
    return tools, steps


def _write_response(request, answer, number, usage):
    if isinstance(answer, Call) and "javascript" in answer.arguments:  # as its own models do
        item = {"type": "custom_tool_call", "call_id": f"call_{number}", "name": answer.tool}
        item["input"] = answer.arguments["javascript"]
    elif isinstance(answer, Call):
        name = request.tool(answer.tool) or answer.tool
        item = {"type": "function_call", "call_id": f"call_{number}", "name": name}
        item["arguments"] = json.dumps(answer.arguments)
        if namespace := request.tools.get(name):
            item["namespace"] = namespace
    else:
        content = [{"type": "output_text", "text": answer.text}]
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}
    counts = {
        "input_tokens": usage.fresh + usage.cached,
        "input_tokens_details": {"cached_tokens": usage.cached},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 7},
        "total_tokens": usage.fresh + usage.cached + usage.output,
    }
    return [
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": counts}},
    ]


_DIALECTS = {
    "v1/messages": (_read_messages, _write_message),
    "v1/responses": (_read_responses, _write_response),
}
