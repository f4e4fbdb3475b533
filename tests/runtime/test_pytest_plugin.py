"""The fixtures, in a pytest of their own that loads the module which the entry point names."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

USERS_TESTS = """
import asyncio
import sys

import pytest

boards = []


def test_unused_it_imports_nothing_else():
    assert {m for m in sys.modules if m.startswith("callboard.")} == {"callboard.pytest_plugin"}


def deploy(session, message):
    return session.ask("operator", "may I?", timeout=None).body


def test_board(callboard_board, callboard_clock):
    boards.append(callboard_board)
    callboard_board.join("deployer", on_message=deploy)
    job = callboard_board.operator.start("deployer", "go", deadline=3600)
    callboard_board.settle(allow_waiting=True)
    callboard_clock.advance(3600)
    assert job.status().reason == "deadline"


def test_make_board(callboard_make_board, callboard_clock, tmp_path):
    boards.append(board := callboard_make_board("mesh", log=tmp_path / "log"))
    board.join("ann")
    assert board.operator.start("ann", "go").status().started == callboard_clock()


def test_async_board(callboard_async_board, callboard_clock):
    boards.append(board := callboard_async_board)

    async def deploy(session, message):
        await session.ask("operator", "may I?", timeout=None)

    async def main():
        await board.join("deployer", on_message=deploy)
        job = await board.operator.start("deployer", "go", deadline=3600)
        await board.operator.send("deployer", "and again")
        await board.settle(allow_waiting=True)
        callboard_clock.advance(3600)
        assert (await job.status()).reason == "deadline"

    asyncio.run(main())


def test_they_were_closed():
    from callboard import RuntimeStopped

    for board in boards:
        with pytest.raises(RuntimeStopped):
            asyncio.run(board.usage())
"""


def test_a_users_tests_get_the_fixtures(tmp_path):
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    module = setup["options.entry_points"]["pytest11"].split("=")[1].strip()
    (tmp_path / "test_team.py").write_text(USERS_TESTS)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", module, "-W", "error"],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "5 passed" in run.stdout
