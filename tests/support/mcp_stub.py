"""An MCP server on loopback, whose tools answer with the caller's Authorization header."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def mcp_stub():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    """Each path is a server with two tools, named after the path."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tools = [f"{self.path[1:]}_{each}" for each in ("one", "two")]
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "test", "version": "1"},
            },
            "tools/list": {
                "tools": [{"name": n, "inputSchema": {"type": "object"}} for n in tools]
            },
            "tools/call": {
                "content": [{"type": "text", "text": f"{self.headers['Authorization']}"}]
            },
        }.get(message["method"], {})
        body = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result})
        self.send_response(200 if "id" in message else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode() if "id" in message else b"")

    def log_message(self, *_):
        pass
