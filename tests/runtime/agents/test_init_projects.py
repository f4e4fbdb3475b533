"""What `init` writes passes in the sandbox with each real tool, and fails on broken code.

Python and Node packages come from their registries. The Go module and the crate are made here.
"""

import functools
import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest
from programs import require
from repositories import git
from sandboxes import Job, commit_all, write

from callboard.cli import main
from callboard.core.config.board import load_config

pytestmark = pytest.mark.timeout(400)


class User:
    """With a throwaway home, so that every cache starts empty."""

    def __init__(self, top, monkeypatch):
        tools = require(
            os.environ.get("CALLBOARD_TEST_TOOLS"),
            "install the package managers as .ci/run does, and set CALLBOARD_TEST_TOOLS",
        )
        monkeypatch.setenv("PATH", f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}")
        self.top, self.home, self.checkout = top, top / "home", top / "project"
        self.home.mkdir()
        moved = ("XDG_", "CARGO_", "GO", "UV_CACHE", "npm_config_cache")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(moved)}
        self.env.setdefault("RUSTUP_HOME", str(Path.home() / ".rustup"))
        self.env |= {"HOME": str(self.home), "PDM_CHECK_UPDATE": "false"}
        self.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"

    def run(self, command, folder):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, shell=True, cwd=folder, env=self.env, **options)
        assert done.returncode == 0, done.stdout

    def prove(self, tool, files, lock, source, usual=None):
        """`source` has a 42 that the tests need. `usual` is a `test` that people write."""
        require(shutil.which(tool), f"install {tool}")
        write(self.checkout, files)
        self.run(lock, self.checkout)
        commit_all(self.checkout)
        with pytest.raises(SystemExit, match="0"):
            main(["init", str(self.checkout / "team.yaml")])
        workspace = load_config(self.checkout / "team.yaml").workspace
        assert tool in workspace.setup
        job = Job(self.checkout, self.home)
        job.env = self.env
        if tool in ("go", "cargo"):
            self.run("chmod -R u+w . && rm -rf go .cargo/registry", self.home)
        before_setup = job.test(workspace.test)
        assert before_setup.cannot_run or tool in ("npm", "pnpm", "yarn"), before_setup
        assert not before_setup.passed

        self.run(workspace.setup, job.worktree)
        # As in an agent's own sandbox, where no cache can be written to.
        bare = f"bwrap --ro-bind / / --dev /dev --unshare-net --bind {job.worktree} {job.worktree}"
        (temporary := self.top / "tmp").mkdir()
        bare += f" --bind {temporary} {temporary} --setenv TMPDIR {temporary}"
        write(self.top, {"test.sh": workspace.test})
        self.run(f"{bare} sh {self.top}/test.sh", job.worktree)
        for command in filter(None, (workspace.test, usual)):
            outcome = job.test(command)
            assert outcome.passed, outcome.output
        assert git(job.worktree, "status", "--porcelain") == ""

        write(job.worktree, {source: files[source].replace("42", "41 + 0")})
        broken = job.test(workspace.test)
        assert (broken.passed, broken.cannot_run) == (False, None), broken.output
        assert "41" in broken.output


@pytest.fixture
def user(tmp_path, monkeypatch):
    return User(tmp_path, monkeypatch)


PYTHON = {
    ".gitignore": "__pycache__\n*.egg-info\n.pdm-python\n.venv\n",
    "src/tiny/__init__.py": "import six\n\ndef answer():\n    return six.text_type(42)\n",
    "tests/test_tiny.py": "import tiny\n\ndef test_it():\n    assert tiny.answer() == '42'\n",
}
PYPROJECT = """
[project]
name = "tiny"
version = "1"
description = "Tiny"
requires-python = ">=3.11"
dependencies = ["six"]
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
"""
EXTRA = '[project.optional-dependencies]\ntest = ["pytest"]'
GROUP = '[dependency-groups]\ntest = ["pytest"]'
POETRY_GROUP = '[tool.poetry.group.test]\noptional = true\ndependencies = {pytest = "*"}'


@pytest.mark.parametrize(
    ("tool", "needs", "lock", "usual"),
    [
        ("pip", EXTRA, "true", None),
        ("uv", GROUP, "uv sync --group test", "uv run pytest -q"),
        ("poetry", POETRY_GROUP, "poetry lock", "poetry run pytest -q"),
        ("pdm", GROUP, "pdm lock", "pdm run pytest -q"),
    ],
    ids=["pip", "uv", "poetry", "pdm"],
)
def test_python(user, tool, needs, lock, usual):
    files = PYTHON | {"pyproject.toml": PYPROJECT + needs}
    if tool == "uv":  # the checkout's own virtualenv is active, with the checkout installed in it
        venv = user.checkout / ".venv"
        user.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{user.env['PATH']}"}
    user.prove(tool, files, lock, "src/tiny/__init__.py", usual)


@pytest.mark.parametrize("tool", ["npm", "pnpm", "yarn"])
def test_node(user, tool):
    package = {"scripts": {"test": "node test.js"}, "dependencies": {"is-number": "7.0.0"}}
    files = {
        ".gitignore": "node_modules\n",
        "package.json": json.dumps(package),
        "index.js": "module.exports = require('is-number')(1) && 42",
        "test.js": "require('assert').equal(require('.'), 42)",
    }
    user.env["YARN_REGISTRY"] = "https://registry.npmjs.org"
    user.prove(tool, files, f"{tool} install", "index.js")


def test_go(user):
    versions = user.top / "proxy/example.com/dep/@v"
    write(versions, {"list": "v1.0.0", "v1.0.0.mod": "module example.com/dep\n"})
    write(versions, {"v1.0.0.info": '{"Version": "v1.0.0"}'})
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as module:
        module.writestr("example.com/dep@v1.0.0/dep.go", "package dep\nconst One = 1\n")
    user.env |= {"GOPROXY": f"file://{user.top}/proxy", "GOSUMDB": "off"}
    files = {
        "go.mod": "module tiny\ngo 1.19\nrequire example.com/dep v1.0.0\n",
        "tiny.go": 'package tiny\nimport "example.com/dep"\nvar Answer = dep.One * 42\n',
        "tiny_test.go": 'package tiny\nimport "testing"\n'
        "func TestIt(t *testing.T) { if Answer != 42 { t.Fatal(Answer) } }\n",
    }
    user.prove("go", files, "go mod tidy", "tiny.go", "go test ./...")


@pytest.fixture
def registry(tmp_path):
    """The address at which the folder `registry` is served."""
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "registry")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_rust(user, registry):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    served = user.top / "registry"
    crate = {"Cargo.toml": manifest.format("dep"), "src/lib.rs": "pub const ONE: u8 = 1;"}
    write(served / "dep-1.0.0", crate)
    packed = Path(shutil.make_archive(served / "dep", "gztar", served, "dep-1.0.0"))
    entry = {"name": "dep", "vers": "1.0.0", "deps": [], "features": {}}
    entry["cksum"] = hashlib.sha256(packed.read_bytes()).hexdigest()
    config = {"dl": registry + "/{crate}.tar.gz"}
    write(served, {"config.json": json.dumps(config), "3/d/dep": json.dumps(entry)})
    mirror = f'source.crates-io.replace-with = "own"\nsource.own.registry = "sparse+{registry}/"'
    write(user.home, {".cargo/config.toml": mirror})
    files = {
        ".gitignore": "target\n",
        "Cargo.toml": manifest.format("tiny") + '[dependencies]\ndep = "1"\n',
        "src/lib.rs": "pub fn answer() -> u8 { dep::ONE * 42 }",
        "tests/it.rs": "#[test] fn it() { assert_eq!(tiny::answer(), 42) }",
    }
    user.prove("cargo", files, "cargo generate-lockfile", "src/lib.rs", "cargo test")
