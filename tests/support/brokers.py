"""Real nats-server processes on loopback, and ways to wait for the nodes that use them."""

import asyncio
import json
import os
import random
import shutil
import socket
import subprocess
import urllib.request

from attrs import evolve
from hosting import PATIENCE, eventually
from programs import require


def in_step(*boards, count=None):
    """Wait until these nodes are all online, and show the same sessions."""

    count = count or len(boards)  # of nodes, where some of these are standbys
    local = {"waiting": 0, "node": None, "activity": None, "since": None, "waiting_on": ()}

    def views():
        if not all(sum(node.online for node in board.nodes()) >= count for board in boards):
            return ()
        return [[evolve(p, **local) for p in board.peers()] for board in boards]

    eventually(lambda: (seen := views()) and all(view == seen[0] for view in seen))


def drained(*boards):
    """Wait until no handler is running and no send is pending."""

    def quiet():
        before = [board.usage() for board in boards]
        for board in boards:
            board.settle(PATIENCE)
        pending = any(node.pending for board in boards for node in board.nodes())
        return not pending and before == [board.usage() for board in boards]

    eventually(lambda: quiet() and quiet())


def seen_by(board, name):
    return next(node for node in board.nodes() if node.name == name)


# Below the ports that the system hands out, so that one stays free while its server is down.
# None is drawn twice, since a port looks free until its server has started.
# For the same reason, parallel workers have a share each.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_share = range(20_000 + _worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
_ports = iter(random.SystemRandom().sample(_share, len(_share)))


def _free_port():
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise AssertionError("no port is free for a broker")


class Broker:
    """`settings` are lines of nats-server's config file, and `store` of its jetstream block."""

    def __init__(self, folder, settings="", *, jetstream=True, store=""):
        path = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"
        self._program = require(
            shutil.which("nats-server", path=path),
            "the cluster tests need nats-server: apt-get install nats-server",
        )
        self.port, self._monitor = _free_port(), _free_port()
        self.name, self.url = f"s{self.port}", f"nats://127.0.0.1:{self.port}"
        self._store, self._config = folder / self.name, folder / f"{self.name}.conf"
        self._config.write_text(
            f"server_name: {self.name}\nlisten: 127.0.0.1:{self.port}\n"
            f"http: 127.0.0.1:{self._monitor}\n{settings}\n"
            + (f'jetstream {{store_dir: "{self._store}"\n{store}}}\n' if jetstream else "")
        )
        self._process = None

    def start(self):
        command = [self._program, "-c", self._config, "-l", self._config.with_suffix(".log")]
        self._process = subprocess.Popen(command)
        eventually(self._listens)
        return self

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def lose_data(self):
        shutil.rmtree(self._store)

    def log(self):
        return self._config.with_suffix(".log").read_text()

    def wait_for_its_hub(self):
        eventually(lambda: any(hub["subscriptions"] for hub in self._page("leafz")["leafs"] or ()))

    def leads(self, stream):
        accounts = self._page("jsz?streams=true").get("account_details", ())
        streams = [each for account in accounts for each in account.get("stream_detail", ())]
        return any(s["name"] == stream and s["cluster"].get("leader") == self.name for s in streams)

    def do(self, work):
        """Run `async work(jetstream)` as another client of this broker."""
        import nats

        async def connect_and_work():
            client = await nats.connect(self.url, allow_reconnect=False)
            try:
                return await work(client.jetstream())
            finally:
                await client.close()

        return asyncio.run(connect_and_work())

    def _page(self, name):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self._monitor}/{name}") as page:
            return json.load(page)

    def _listens(self):
        assert self._process.poll() is None, f"nats-server ended: see {self._config.parent}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()


def clustered_brokers(folder, count):
    """One NATS cluster, not yet started."""
    ports = [_free_port() for _ in range(count)]
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
    return [
        Broker(folder, f"cluster {{name: all, listen: 127.0.0.1:{port}, routes: [{routes}]}}")
        for port in ports
    ]


def three_brokers(folder):
    return clustered_brokers(folder, 3)


def hub_and_leaf(folder, *, hub="", hub_store="", leaf="", leaf_jetstream=True):
    """Not yet started. `hub` and `leaf` are more settings for each."""
    address = f"127.0.0.1:{_free_port()}"
    remote = f'leafnodes {{remotes: [{{url: "nats://{address}"}}]}}'
    return (
        Broker(folder, f"leafnodes {{listen: {address}}}\n{hub}", store=hub_store),
        Broker(folder, f"{remote}\n{leaf}", jetstream=leaf_jetstream),
    )
