"""A provider on loopback that keeps its own bill, priced by genai-prices and not by callboard.

It speaks OpenAI's Chat Completions, Responses and embeddings APIs, and Anthropic's Messages API.
"""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
from attrs import frozen
from genai_prices import Usage, calc_price
from model_api import Call, Fail

from callboard.actors.model_call import TOKEN_KINDS


@frozen
class CutOff:
    """A response that used all its output on reasoning."""


@frozen
class Refused:
    pass


@frozen
class Empty:
    """A chat completion with usage and no choices."""


@frozen
class Reporting:
    """A text whose response has exactly this usage. It is left off the bill."""

    usage: dict


@frozen
class Dropped:
    """It is billed, and the connection is closed with no response."""


@frozen
class Searched:
    """A text, after two searches of the web and, on the Responses API, one of files."""


class Held:
    """It is billed as it arrives, and answered once released. A stream begins before that.

    A stream goes as far as the word `after`, if there is one. With `breaks`, it never goes on.
    """

    def __init__(self, answer, after=None, breaks=False):
        self.answer, self.arrived, self.released = answer, threading.Event(), threading.Event()
        self.after, self.breaks = after, breaks

    def wait(self):
        self.arrived.set()
        self.released.wait()


class BillingProvider:
    """`scripts` has each model's answers in order: a text, `Call`, `Fail` or one of the above.

    On Chat Completions, a list of `Call`s is one response.
    """

    def __init__(self, scripts, provider="openai", tier=None):
        self.scripts = {model: iter(answers) for model, answers in scripts.items()}
        self.provider, self.tier = provider, tier
        self.requests = []  # the body of each
        self.bill = []  # the tokens and dollars of each that was served
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def tokens(self):
        return sum(tokens for tokens, _ in self.bill)

    @property
    def cost(self):
        return sum(cost for _, cost in self.bill)

    def http_client(self):
        """It sends every request here, so a client's `base_url` only names a provider."""
        return httpx2.AsyncClient(transport=_ToLoopback(self._server.server_port), trust_env=False)

    def answer(self, path, body):
        """The status and the JSON of the response, and its `Held`, if any."""
        with self._lock:
            answer = next(self.scripts[body["model"]])
            held = answer if isinstance(answer, Held) else None
            return *self._served(path, body, held.answer if held else answer), held

    def _served(self, path, body, answer):
        self.requests.append(body)
        model, number = body["model"], len(self.requests)
        if isinstance(answer, Fail):
            return answer.status, {"error": {"type": "error", "message": "scripted failure"}}
        write = _DIALECTS[path.partition("?")[0].rpartition("/")[2]]
        if isinstance(answer, Reporting):
            unused = Usage(**{f"{kind}_tokens": 0 for kind in TOKEN_KINDS})
            response = write("done", unused, self.tier, number)
            return 200, response | {"id": f"r{number}", "model": model, "usage": answer.usage}
        # Each call's counts differ, so that one counted twice cannot hide one that was missed.
        writes, searches = write is _message, isinstance(answer, Searched)
        used = Usage(
            input_tokens=20_000 + 7 * number,
            cache_read_tokens=5000 + number,
            cache_write_tokens=9000 if writes else 0,
            cache_write_1h_tokens=6000 if writes else 0,
            output_tokens=1000 + number,
            web_searches=2 * searches,
            storage_searches=int(searches and write is _response),
        )
        if write is _embedding:
            used = Usage(input_tokens=used.input_tokens, output_tokens=0)
        self.bill.append((used.input_tokens + used.output_tokens, self._price(used, model)))
        if isinstance(answer, Dropped):
            return None, None
        return 200, {"id": f"r{number}", "model": model} | write(answer, used, self.tier, number)

    def _price(self, used, model):
        context = self.tier and {"speed" if self.tier == "fast" else "service_tier": self.tier}
        try:
            price = calc_price(used, model, provider_id=self.provider, price_context=context)
        except LookupError:
            return 0
        return float(price.total_price)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _ToLoopback(httpx2.AsyncHTTPTransport):
    def __init__(self, port):
        super().__init__()
        self._port = port

    async def handle_async_request(self, request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=self._port)
        return await super().handle_async_request(request)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, answer, held = self.server.provider.answer(self.path, body)
        if status is None:
            return
        streams = status == 200 and body.get("stream")
        text = _as_stream(answer) if streams else json.dumps(answer)
        if held and not streams:
            held.wait()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.send_header("Retry-After", "0.01")
        self.end_headers()
        with suppress(ConnectionError):
            if held and streams:
                start = _start_of_stream(answer, text, held.after)
                self.wfile.write(start.encode())
                held.wait()
                text = "" if held.breaks else text.removeprefix(start)
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _words(text):
    return re.findall(r"\S+|\s+", text or "")


def _start_of_stream(answer, text, after):
    """Only Anthropic's has any usage before its end."""
    if after:
        return text[: text.index("\n\n", text.index(json.dumps(after))) + 2]
    return text[: text.index("event: content_block_stop")] if "content" in answer else ""


def _as_stream(answer):
    if "choices" in answer:
        (choice,) = answer["choices"]
        chunk = answer | {"object": "chat.completion.chunk"}
        message = choice["message"]
        calls = [each | {"index": n} for n, each in enumerate(message.get("tool_calls", ()))]
        deltas = [{"role": "assistant", "content": word} for word in _words(message["content"])]
        events = [chunk | {"usage": None, "choices": [{"index": 0, "delta": d}]} for d in deltas]
        last = message | {"content": None, "tool_calls": calls or None}
        events.append(chunk | {"choices": [choice | {"delta": last}]})
    elif "output" in answer:
        begun = answer | {"status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": begun}]
        for index, item in enumerate(answer["output"]):
            empty = item | ({"content": []} if "content" in item else {})
            events.append(
                {"type": "response.output_item.added", "output_index": index, "item": empty}
            )
            for part in item.get("content", ()):
                where = {"item_id": item["id"], "output_index": index, "content_index": 0}
                for word in _words(part.get("text")):
                    text = {"delta": word, "logprobs": []}
                    events.append({"type": "response.output_text.delta", **where, **text})
        events.append({"type": f"response.{answer['status']}", "response": answer})
    else:
        # As at Anthropic, only the start has the speed, and the lengths of the cache writes.
        totals = {k: v for k, v in answer["usage"].items() if k not in ("speed", "cache_creation")}
        events = [
            {"type": "message_start", "message": answer | {"content": []}},
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "text", "text": ""},
            },
            *(
                {
                    "type": "content_block_delta",
                    "index": 0,
                    "delta": {"type": "text_delta", "text": w},
                }
                for w in _words(answer["content"][0]["text"])
            ),
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "end_turn"},
                "usage": totals,
            },
            {"type": "message_stop"},
        ]
    return "".join(f"event: {e.get('type', 'message')}\ndata: {json.dumps(e)}\n\n" for e in events)


def _completion(answer, used, tier, number):
    message, reason = {"role": "assistant", "content": None}, "stop"
    match answer:
        case Call() | list():
            message["tool_calls"] = [
                {
                    "id": f"c{number}" + "+" * n,
                    "type": "function",
                    "function": {"name": call.tool, "arguments": json.dumps(call.arguments)},
                }
                for n, call in enumerate(answer if isinstance(answer, list) else [answer])
            ]
            reason = "tool_calls"
        case CutOff():
            reason = "length"
        case Refused():
            message["refusal"] = "I will not."
        case str():
            message["content"] = answer
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return {
        "object": "chat.completion",
        "created": 1,
        "service_tier": tier,
        "choices": [] if isinstance(answer, Empty) else [choice],
        "usage": {
            "prompt_tokens": used.input_tokens,
            "prompt_tokens_details": {"cached_tokens": used.cache_read_tokens},
            "completion_tokens": used.output_tokens,
            "total_tokens": used.input_tokens + used.output_tokens,
        },
    }


def _response(answer, used, tier, number):
    item = {"id": f"m{number}", "type": "message", "role": "assistant", "status": "completed"}
    ending, hosted = {"status": "completed"}, []
    match answer:
        case Searched():
            item["content"] = [{"type": "output_text", "text": "done", "annotations": []}]
            actions = [*[{"type": "search", "query": "it"}] * 2, {"type": "open_page", "url": "u"}]
            hosted = [{"type": "web_search_call", "action": each} for each in actions]
            hosted.append({"type": "file_search_call", "queries": ["it"]})
            hosted = [h | {"id": f"h{n}", "status": "completed"} for n, h in enumerate(hosted)]
        case Call():
            item = {"type": "function_call", "call_id": f"c{number}", "name": answer.tool}
            item["arguments"] = json.dumps(answer.arguments)
        case CutOff() | Empty():
            item = {"id": f"t{number}", "type": "reasoning", "summary": []}
            ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        case Refused():
            item["content"] = [{"type": "refusal", "refusal": "I will not."}]
        case str():
            item["content"] = [{"type": "output_text", "text": answer, "annotations": []}]
    return ending | {
        "object": "response",
        "created_at": 1,
        "service_tier": tier,
        "output": [*hosted, item],
        "usage": {
            "input_tokens": used.input_tokens,
            "input_tokens_details": {
                "cached_tokens": used.cache_read_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": used.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 500},
            "total_tokens": used.input_tokens + used.output_tokens,
        },
    }


def _message(answer, used, tier, _):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": "done" if used.web_searches else answer}],
        "stop_reason": "end_turn",
        "usage": {
            "input_tokens": used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
            "cache_read_input_tokens": used.cache_read_tokens,
            "cache_creation_input_tokens": used.cache_write_tokens,
            "cache_creation": {
                "ephemeral_5m_input_tokens": used.cache_write_tokens - used.cache_write_1h_tokens,
                "ephemeral_1h_input_tokens": used.cache_write_1h_tokens,
            },
            "output_tokens": used.output_tokens,
            "server_tool_use": {"web_search_requests": used.web_searches, "web_fetch_requests": 0},
            "service_tier": "standard",
            "speed": tier or "standard",
        },
    }


def _embedding(answer, used, *_):
    usage = {"prompt_tokens": used.input_tokens, "total_tokens": used.input_tokens}
    return {"data": [{"object": "embedding", "index": 0, "embedding": answer}], "usage": usage}


_DIALECTS = {
    "embeddings": _embedding,
    "completions": _completion,
    "responses": _response,
    "messages": _message,
}
