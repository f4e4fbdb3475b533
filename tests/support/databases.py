"""A real PostgreSQL server on loopback, and a proxy that can cut or stall its connections."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from hosting import eventually
from programs import require

PASSWORD = "s3cret-pw"
_SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
shared_buffers = 32MB
max_connections = 200
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def server_programs():
    """Debian keeps them off PATH."""
    on_path = shutil.which("initdb")
    folders = [Path(on_path).resolve().parent] if on_path else []
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return require(folders and folders[0], "install PostgreSQL's server, such as `postgresql`")


class Postgres:
    """With `fsync=False` it is quicker, and still loses nothing unless the machine stops."""

    def __init__(self, *, fsync=False):
        self._programs, self._schemas = server_programs(), count(1)
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="callboard-pg-")), free_port()
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, self.user)
        options = "-U app -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        self.run("initdb", "-D", "data", *options.split())
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"{_SETTINGS}port = {self.port}\nfsync = {fsync}\n")
        self.start()

    def run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, user=self.user, capture_output=True, text=True, env={}
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        self.run("pg_ctl", "-D", "data", "-l", "server.log", "start")

    def stop(self, mode="immediate"):
        """`immediate` is a crash."""
        self.run("pg_ctl", "-D", "data", "-m", mode, "stop")

    def close(self):
        with suppress(AssertionError):
            self.stop()
        shutil.rmtree(self.folder)

    def url(self, schema=None, *, port=None, database="postgres", login=f"app:{PASSWORD}"):
        query = f"?schema={schema}" if schema else ""
        return f"postgresql://{login}@127.0.0.1:{port or self.port}/{database}{query}"

    def new_schema(self):
        return f"board_{next(self._schemas)}"

    def sql(self, query, *values, schema=None):
        import psycopg

        options = f"-c search_path={schema}" if schema else ""
        with psycopg.connect(self.url(), autocommit=True, options=options) as connection:
            cursor = connection.execute(query, values or None)
            return cursor.fetchall() if cursor.description else None


@contextmanager
def pgbouncer(server, mode):
    """The port of a real PgBouncer in front of the server."""
    found = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    program, port = require(found, "install `pgbouncer`"), free_port()
    (server.folder / "users.txt").write_text(f'"app" "{PASSWORD}"\n')
    (settings := server.folder / f"pgbouncer-{port}.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = users.txt\npool_mode = {mode}\n"
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [program, "--quiet", settings]
    with subprocess.Popen(command, cwd=server.folder, user=server.user, env={}) as pooler:
        try:
            eventually(is_listening, "PgBouncer")
            yield port
        finally:
            pooler.kill()


class Proxy:
    """The network between one process and the server."""

    def __init__(self, server_port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._server_port = self._listener.getsockname()[1], server_port
        self._sockets, self._is_refusing = [], False
        self._passes = {"requests": threading.Event(), "replies": threading.Event()}
        self.held = {"requests": [], "replies": []}  # what was read while stalled
        self.restore()
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self, *directions):
        """Hold back `requests`, `replies` or both, with the connections left open."""
        for direction in directions or self._passes:
            self._passes[direction].clear()

    def until_holding(self, direction, text):
        eventually(lambda: any(text in data for data in self.held[direction]), f"{text} held")

    def cut(self, *, refuse=False):
        """Drop each connection, and what it holds. With `refuse`, new ones too."""
        self._is_refusing, (sockets, self._sockets) = refuse, (self._sockets, [])
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._pass_all()

    def restore(self):
        self._is_refusing = False
        self._pass_all()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut(refuse=True)

    def _pass_all(self):
        for direction, passes in self._passes.items():
            self.held[direction].clear()
            passes.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._link, args=self._listener.accept(), daemon=True
                ).start()

    def _link(self, client, _):
        with suppress(OSError), client:
            if self._is_refusing:
                return
            with socket.create_connection(("127.0.0.1", self._server_port)) as server:
                self._sockets += [client, server]
                back = threading.Thread(
                    target=self._copy, args=(server, client, "replies"), daemon=True
                )
                back.start()
                self._copy(client, server, "requests")
                back.join()

    def _copy(self, source, target, direction):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if not self._passes[direction].is_set():
                    self.held[direction].append(data)
                    self._passes[direction].wait()
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
