"""A headless Firefox with a throwaway profile, driven over WebDriver BiDi.

Playwright drives only its own patched build of Firefox.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess

from programs import require
from serving import PATIENCE, eventually
from websockets.sync.client import connect

_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.type": 1,
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
}


class Tab:
    """`errors` has what the page's scripts threw."""

    def __init__(self, connection):
        self.errors = []
        self._connection = connection
        self._ids = itertools.count()
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.create", type="tab")["context"]
        self._call("session.subscribe", events=["log.entryAdded"], contexts=[self._context])

    def open(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        return json.loads(self._evaluate(f"JSON.stringify({expression} ?? null)")["value"])

    def await_text(self, selector, text):
        expression = f"{_query(selector)}?.innerText"
        eventually(lambda: text in (self.evaluate(expression) or ""), f"{text!r} in {selector}")

    def click(self, selector):
        eventually(lambda: self.evaluate(f"{_query(selector)}?.checkVisibility()"), selector)
        self._evaluate(f"{_query(selector)}.scrollIntoView({{block: 'center'}})")
        origin = {"type": "element", "element": self._evaluate(_query(selector))}
        self._perform(
            "pointer",
            {"type": "pointerMove", "x": 0, "y": 0, "origin": origin},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        )

    def type(self, selector, text):
        self.click(selector)
        self._perform("key", *({"type": t, "value": k} for k in text for t in ("keyDown", "keyUp")))

    def _perform(self, device, *actions):
        source = {"type": device, "id": device, "actions": actions}
        self._call("input.performActions", context=self._context, actions=[source])

    def _evaluate(self, expression):
        target = {"context": self._context}
        ran = self._call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert ran["type"] == "success", ran
        return ran["result"]

    def _call(self, method, **params):
        id = next(self._ids)
        self._connection.send(json.dumps({"id": id, "method": method, "params": params}))
        while (answer := json.loads(self._connection.recv(2 * PATIENCE))).get("id") != id:
            if answer["params"].get("level") == "error":
                self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]


@contextlib.contextmanager
def firefox_tab(folder):
    """`folder` becomes Firefox's home and its profile."""
    found = shutil.which("firefox-esr") or shutil.which("firefox")
    program = require(found, "install Firefox: apt-get install firefox-esr")
    with socket.socket() as proxy:
        # It never listens, so a request that no preference turns off still reaches nobody.
        proxy.bind(("127.0.0.1", 0))
        ports = {f"network.proxy.{name}_port": proxy.getsockname()[1] for name in ("http", "ssl")}
        _write_preferences(folder / "user.js", _PREFERENCES | ports)
        with _running(program, folder) as url, connect(url, proxy=None) as connection:
            yield Tab(connection)


def _write_preferences(path, preferences):
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items())
    path.write_text("".join(lines))


@contextlib.contextmanager
def _running(program, folder):
    with (folder / "firefox.out").open("wb") as output:
        process = subprocess.Popen(
            [
                program,
                "--headless",
                "--no-remote",
                "--profile",
                folder,
                "--remote-debugging-port=0",
            ],
            env={"PATH": os.environ["PATH"], "HOME": str(folder), "MOZ_CRASHREPORTER_DISABLE": "1"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        file = folder / "WebDriverBiDiServer.json"
        eventually(lambda: file.exists() and file.stat().st_size, "Firefox")
        yield "ws://{ws_host}:{ws_port}/session".format_map(json.loads(file.read_text()))
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _query(selector):
    return f"document.querySelector({json.dumps(selector)})"
