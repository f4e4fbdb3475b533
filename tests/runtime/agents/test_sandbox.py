"""The sandbox of a job's tests. Each file, server and process that they try for is made here."""

import asyncio
import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest
from hosting import eventually
from repositories import git
from sandboxes import Job, commit_all, write

from callboard.agents.workspace.sandbox import run_outside_sandbox, why_no_sandbox
from callboard.core.base.hiding import Secrets

PYTHON = shlex.quote(os.path.realpath(sys.executable))


@pytest.fixture
def top():
    """With a short path, for sockets."""
    with tempfile.TemporaryDirectory(prefix="cb-") as folder:
        yield Path(folder).resolve()


@pytest.fixture
def job(top):
    write(top / "project", {"app.py": "RIGHT = True", "team.yaml": "mine"})
    commit_all(top / "project")
    return Job(top / "project", top / "home")


@pytest.fixture(params=["overlays", "no overlays"])
def overlays(request, top, monkeypatch, job):
    """Before 0.11, bubblewrap has none."""
    if request.param == "no overlays":
        real = shutil.which("bwrap")
        older = f'#!/bin/sh\ncase "$*" in *--tmp-overlay*) exit 1;; esac\nexec {real} "$@"'
        write(top, {"bin/bwrap": older})
        monkeypatch.setenv("PATH", f"{top / 'bin'}:{os.environ['PATH']}")


def that_work(job, commands, **options):
    script = "\n".join(f"({each}) >/dev/null 2>&1 && echo {n}" for n, each in enumerate(commands))
    outcome = job.test(f"{script}\ntrue", **options)
    assert outcome.passed, outcome
    return [commands[int(n)] for n in outcome.output.split()]


def python(code):
    return f"{PYTHON} -c {shlex.quote(code)}"


def connect(address):
    family = "AF_INET" if isinstance(address, tuple) else "AF_UNIX"
    return python(f"import socket; socket.socket(socket.{family}).connect({address!r})")


def test_it_writes_only_to_the_worktree_and_its_own_temporary_folder(job, top, overlays):
    write(top, {"home/notes": "mine", "state/token": "x", "log.db": "x", "home/state/token": "x"})
    write(job.worktree, {"inner/token": "x"})
    temporary = f"/tmp/{uuid.uuid4()}"
    allowed = [
        "echo more >> app.py && mkdir new && touch new/file",
        f'touch {temporary} && mktemp && touch "$TMPDIR/file"',
        "cat ~/notes team.yaml",
        "git status --short | grep app.py && git diff | grep more && git log | grep Start",
    ]
    refused = [
        *(f"echo x > {path}" for path in ("~/notes", "~/new", top / "new", "../new", "../../new")),
        *(f"cat {path}" for path in (top / "state/token", top / "log.db", "~/state/token")),
        *(f"touch {path}" for path in (top / "state/new", job.checkout / ".git/hooks/pre-commit")),
        *("cat inner/token", "echo x > team.yaml", "rm team.yaml", "echo x > .git", "mv .git old"),
        "git add app.py",
    ]
    hidden = (top / "state", top / "log.db", top / "home/state", job.worktree / "inner", top / "no")
    read_only = (job.worktree / "team.yaml", job.checkout / "team.yaml")
    assert that_work(job, allowed + refused, hidden=hidden, read_only=read_only) == allowed
    assert (job.worktree / "new/file").exists()
    assert not os.path.exists(temporary)


def test_it_has_its_own_loopback_and_sockets_and_none_of_the_hosts(job, top, overlays):
    with contextlib.ExitStack() as servers:
        addresses = []
        for address in (("127.0.0.1", 0), f"{top}/a", f"{top}/home/b", f"\0{top}", f"{top}/c.new"):
            family = socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX
            server = servers.enter_context(socket.create_server(address, family=family))
            addresses.append(server.getsockname())
        addresses[-1] = str((top / "c.new").rename(top / "c"))  # as ssh does
        theirs = [connect(address) for address in addresses]
        subprocess.run(" && ".join(theirs), shell=True, check=True)
        own = python(
            "from socket import *\n"
            "for family, at in (AF_INET, ('localhost', 0)), (AF_UNIX, '/tmp/own'):\n"
            "    server = create_server(at, family=family)\n"
            "    socket(family).connect(server.getsockname())\n"
            "assert [name for _, name in if_nameindex()] == ['lo']"
        )
        assert that_work(job, [own, *theirs]) == [own]


def test_it_sees_no_hidden_variable_and_its_output_has_no_secret(job):
    job.env |= {"API_KEY": "the-hidden-one", "GIVEN": "the-given-one"}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=job.env) as other:
        outcome = job.test(
            f"seq 100000; test -e /proc/{other.pid}/environ && echo other;"
            'cat /proc/[0-9]*/environ | grep -ac the-hidden-one; echo "[$API_KEY] $GIVEN" >&2',
            hidden_variables=("API_KEY",),
            secrets=[("GIVEN", "the-given-one")],
        )
    assert outcome.output.endswith("\n100000\n0\n[] $GIVEN")
    assert len(outcome.output) < 10_000


def test_no_other_copy_of_the_code_can_make_it_pass(job, top):
    other = Job(job.checkout, job.home, "other")
    git(job.checkout, "worktree", "add", top / "linked")
    write(job.checkout, {".venv/bin/check": "#!/bin/sh", "node_modules/dep/index.js": ""})
    write(top, {"node_modules/dep/index.js": ""})
    write(job.worktree, {"app.py": "RIGHT = False"})
    job.env |= {"PATH": f"{job.checkout}/.venv/bin:{os.defpath}", "PYTHONPATH": str(job.checkout)}
    passes = [
        "check",
        f"cd / && {python('import app; assert app.RIGHT')}",
        *(f"cat {place}/app.py" for place in (job.checkout, other.worktree, top / "linked")),
        *(f"cat {place}/node_modules/dep/index.js" for place in (job.checkout, top)),
    ]
    subprocess.run(" && ".join(passes), shell=True, check=True, env=job.env, capture_output=True)
    assert that_work(job, passes) == []
    write(job.worktree, {".venv/bin/check": "#!/bin/sh", "app.py": "RIGHT = True  # mended"})
    assert that_work(job, passes) == passes[:2]


def test_caches_can_be_written_to_and_the_real_ones_stay_as_they_were(job, overlays):
    write(job.home, {".cache/uv/file": "real", ".npm/file": "real"})
    (job.worktree / "installed").hardlink_to(job.home / ".cache/uv/file")
    (job.worktree / "installed").chmod(0o750)
    caches = ("${UV_CACHE_DIR:-$HOME/.cache/uv}", "${npm_config_cache:-$HOME/.npm}", "$GOCACHE")
    writes = [f'mkdir -p "{cache}" && echo bad > "{cache}/file"' for cache in caches]
    writes.append("test -x installed && grep real installed && echo bad > installed")
    assert that_work(job, writes) == writes
    assert [path.read_text() for path in job.home.rglob("*") if path.is_file()] == ["real"] * 2


def test_what_setup_links_to_a_cache_is_copied_before_an_agent_can_write_to_it(job):
    setup = "echo real > ~/cached && ln ~/cached one && ln ~/cached two && touch a && ln a b"
    running = run_outside_sandbox(setup, folder=job.worktree, env=job.env, secrets=Secrets())
    assert asyncio.run(running).passed
    assert (job.home / "cached").stat().st_nlink == 1
    assert (job.worktree / "two").read_text() == "real\n"
    assert (job.worktree / "a").samefile(job.worktree / "b")


def test_a_command_that_cannot_run_is_told_from_red_tests(job):
    for command, fix in {
        "no-such-runner": "workspace.setup",
        f"{PYTHON} -m no_such_runner": "workspace.setup",
        "./app.py": "chmod",
    }.items():
        assert fix in job.test(command).cannot_run
    red = job.test(python("import no_such_module"))
    assert (red.status, red.passed, red.cannot_run) == (1, False, None)
    shutil.rmtree(job.worktree)
    assert "did not start" in job.test("true").cannot_run


def test_with_no_sandbox_nothing_runs_and_the_fix_is_given(job, top, monkeypatch):
    assert why_no_sandbox() is None
    monkeypatch.setenv("PATH", str(top / "bin"))
    assert "apt install bubblewrap" in why_no_sandbox()
    write(top, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: uid map: Permission denied' >&2; exit 1"})
    outcome = job.test("touch ran")
    assert "Permission denied). It needs user namespaces" in outcome.cannot_run
    assert not outcome.passed
    assert not (job.worktree / "ran").exists()


LINGER = "env -i setsid sh -c 'touch started; sleep 300' & until [ -e started ]; do sleep .05; done"


def running_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


def test_what_it_started_ends_with_it_or_when_it_is_cancelled_or_out_of_time(job):
    assert job.test(LINGER).passed
    eventually(lambda: not running_in(job.worktree))
    (job.worktree / "started").unlink()

    async def cancel():
        task = asyncio.create_task(job.testing(f"{LINGER}; wait"))
        await asyncio.to_thread(eventually, (job.worktree / "started").exists)
        assert running_in(job.worktree)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    late = job.test("sleep 300", timeout=0.1)
    assert (late.passed, late.cannot_run) == (False, None)
    assert late.output == "(stopped after 0.1 seconds)"
    eventually(lambda: not running_in(job.worktree))


def test_what_it_started_ends_when_callboard_is_killed(job):
    code = "import sys, pathlib, sandboxes as s; a, b = map(pathlib.Path, sys.argv[1:3])\n"
    code += "s.Job(a, b, 'killed').test(sys.argv[3])"
    support = Path(sys.modules[Job.__module__].__file__).parent
    worktree = job.worktree.with_name("killed")
    arguments = [sys.executable, "-c", code, job.checkout, job.home, f"{LINGER}; wait"]
    with subprocess.Popen(arguments, cwd=support) as callboard:
        try:
            eventually((worktree / "started").exists, patience=60)
            assert running_in(worktree)
        finally:
            callboard.kill()
    eventually(lambda: not running_in(worktree))
