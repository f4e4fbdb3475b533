"""Use the installed callboard as the README does, in the working folder.

Anything on standard error is a failure, since a warning raised in a finalizer or in another
thread does not change the exit code.
"""

import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 120
CALLBOARD = [sys.executable, "-m", "callboard"]
IMPORT_EVERYTHING = """
import importlib, pkgutil, callboard
for module in pkgutil.walk_packages(callboard.__path__, "callboard."):
    # The plugin imports pytest, and an adapter's private modules its framework. Neither is here.
    if not module.name.endswith(("__main__", "pytest_plugin")) and ".adapters._" not in module.name:
        importlib.import_module(module.name)
"""


def expect(what: str, code: int, errors: str) -> None:
    if code or errors:
        sys.exit(f"{what}: exit code {code}\n{errors}")
    print(f"ok  {what}", flush=True)


def run(what: str, command: list[str]) -> str:
    ran = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=PATIENCE)
    expect(what, ran.returncode, ran.stderr)
    return ran.stdout


def callboard(*arguments: str) -> str:
    return run(f"callboard {' '.join(arguments)}", [*CALLBOARD, *arguments])


def readme_example() -> None:
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.M | re.S
    )
    printed = run("the README's example", [sys.executable, "-c", "\n".join(blocks)])
    promised = re.findall(r"print\(.*\)  # (.*?)(?: \.\.\.)?$", "\n".join(blocks), re.M)
    if not promised or not all(line in printed for line in promised):
        sys.exit(f"the README promises {promised}, but its example printed:\n{printed}")


def call_a_tool(url: str, token: str) -> None:
    call = {"name": "peer_list", "arguments": {}}
    request = urllib.request.Request(
        url,
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}).encode(),
        {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        },
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=PATIENCE) as response:
        answer = json.load(response)
    failed = "result" not in answer or answer["result"].get("isError", False)
    expect("a tool call", failed, str(answer) if failed else "")


def serve() -> None:
    home = "--home=state"
    command = [*CALLBOARD, "serve", home, "--port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, encoding="utf-8", **pipes) as server:
        try:
            if line := server.stdout.readline():
                token = json.loads(callboard("token", "api", home, "--json"))["token"]
                call_a_tool(line.split()[-1], token)
                callboard("peers", home)
        finally:
            server.terminate()
        errors = server.communicate(timeout=PATIENCE)[1]
    expect("callboard serve", server.returncode, errors)


def main() -> None:
    readme_example()
    run("importing every module", [sys.executable, "-c", IMPORT_EVERYTHING])
    callboard("--help")
    callboard("serve", "--help")
    callboard("demo")
    callboard("run", str(ROOT / "scripts/scenarios/star-team.yaml"), "--config", "star")
    for reading in ("log", "usage", "replay"):
        callboard(reading, "team.db")
    callboard("report", "team.db", "-o", "report.html")
    serve()


if __name__ == "__main__":
    main()
