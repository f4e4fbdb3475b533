import asyncio
import contextlib
import os
import subprocess
import sys

import psutil
import pytest
from hosting import eventually

from callboard.agents.driver import ProgramUnavailable
from callboard.agents.process import Process
from callboard.core.base.hiding import Secrets

# It prints the ids of itself and of children that each got away in another manner. All of them
# hold its pipes.
PROGRAM = """
import os, subprocess, sys, time
def orphan(**options):
    command = ["/bin/sh", "-c", "/bin/sleep 100 >&2 & echo $!"]
    return int(subprocess.check_output(command, **options))
ids = [os.getpid(), orphan(start_new_session=True), orphan(env={}, process_group=0)]
if "hidden" in sys.argv:
    ids.append(subprocess.Popen(["/bin/sleep", "100"], env={}, start_new_session=True).pid)
print("out of memory", file=sys.stderr, flush=True)
print(*ids, flush=True)
time.sleep(100) if "hidden" in sys.argv else sys.stdin.read()
"""

HOST = """
import asyncio, pathlib, sys
from callboard.agents.process import Process
from callboard.core.base.hiding import Secrets
async def main():
    process = await Process.start(sys.argv[1:], {}, pathlib.Path.cwd(), Secrets())
    print((await process.stdout.readline()).decode(), flush=True)
    await process.wait()
asyncio.run(main())
"""


def running(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


async def start(folder, *arguments):
    process = await Process.start(
        [sys.executable, "-c", PROGRAM, *arguments], {}, folder, Secrets()
    )
    return process, [psutil.Process(int(id)) for id in (await process.stdout.readline()).split()]


def test_a_killed_program_leaves_nothing_and_its_output_ends(tmp_path):
    async def main():
        process, family = await start(tmp_path)
        family[0].kill()
        assert await process.stdout.read() == b""
        assert await process.wait() == -9
        assert str(await process.crash()).endswith("ended with status -9: out of memory")
        eventually(lambda: not running(family))

    asyncio.run(main())


@pytest.mark.parametrize(("arguments", "status"), [((), 0), (("hidden",), -9)])
def test_stop_ends_its_own_processes_and_no_others(tmp_path, arguments, status):
    async def main():
        before = set(psutil.Process().children())
        process, family = await start(tmp_path, *arguments)
        other, others = await start(tmp_path)
        await asyncio.gather(process.stop(), process.stop())
        assert await process.wait() == status
        eventually(lambda: not running(family))
        assert running(others) == others
        await other.stop()
        assert set(psutil.Process().children()) <= before

    asyncio.run(main())


def test_a_killed_host_leaves_nothing(tmp_path):
    command = [sys.executable, "-c", HOST, sys.executable, "-c", PROGRAM, "hidden"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path, process_group=0) as host:
        family = [psutil.Process(int(id)) for id in host.stdout.readline().split()]
        (watchdog,) = set(psutil.Process(host.pid).children()) - set(family)
        assert len(running(family)) == 4
        assert watchdog.memory_info().rss < 5_000_000
        os.killpg(host.pid, 9)
    eventually(lambda: not running([*family, watchdog]))


def test_a_missing_program_is_named_and_leaves_no_watchdog(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(ProgramUnavailable, match=r"cannot run .*absent"):
        asyncio.run(Process.start([str(tmp_path / "absent")], {}, tmp_path, Secrets()))
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("after", [340, 1990])
def test_a_crash_shows_no_part_of_a_secret_that_is_cut_or_reflowed(tmp_path, after):
    async def crash():
        env = {"KEY": "sk-0123  456789-0123456789"}
        command = ["/bin/sh", "-c", f'echo "$KEY""{"x" * 340}{" " * (after - 340)}" >&2']
        process = await Process.start(command, env, tmp_path, Secrets(env.items()))
        await process.wait()
        return str(await process.crash())

    assert asyncio.run(crash()).endswith(f"status 0: $KEY{'x' * 340}")
