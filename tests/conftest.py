"""Which tests are integration tests, when to start workers, and fixtures for a running board."""

import contextlib
import threading
from pathlib import Path

import pytest
from databases import Postgres
from hosting import Gate, Watch

from callboard import Runtime
from callboard.core.base.clock import ManualClock

# A test is marked `integration` if it is in one of these places, or uses one of these fixtures.
INTEGRATION_PATHS = [
    Path(__file__).parent / path
    for path in (
        "runtime/adapters",
        "runtime/agents",
        "runtime/cluster",
        "runtime/mcp",
        "runtime/server",
        "runtime/api/test_process.py",
        "runtime/core/log/test_interruptions.py",
        "runtime/core/log/test_lasting_locks.py",
        "runtime/core/log/test_sharing.py",
        "runtime/core/log/test_sigkill.py",
        "runtime/tools/test_strict_modes.py",
        "test_examples.py",
        "test_pydantic_example.py",
        "test_review_example.py",
        "test_service_example.py",
    )
]
INTEGRATION_FIXTURES = {"browser", "postgres", "project", "server"}
# Here, a test that uses `store` runs on PostgreSQL as well, unless it is marked `sqlite_only`.
BOTH_STORES_PATHS = [
    Path(__file__).parent / path
    for path in (
        "actors/jobs",
        "runtime/cli/test_prune.py",
        "runtime/core/log",
        "runtime/core/operations/test_ask.py",
        "runtime/core/operations/test_handlers.py",
        "runtime/core/operations/test_paid_work.py",
        "runtime/core/operations/test_waiting_handlers.py",
    )
]


def is_integration(path):
    return any(map(path.is_relative_to, INTEGRATION_PATHS))


def pytest_itemcollected(item):
    if is_integration(item.path) or INTEGRATION_FIXTURES.intersection(item.fixturenames):
        item.add_marker("integration")


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    is_listed = any(map(test.path.is_relative_to, BOTH_STORES_PATHS))
    if (
        is_listed
        and "store" in metafunc.fixturenames
        and not test.get_closest_marker("sqlite_only")
    ):
        postgres = pytest.param("postgres", marks=pytest.mark.integration)
        metafunc.parametrize("store", ["default", postgres])


def pytest_ignore_collect(collection_path, config):
    """Merely importing these tests' frameworks takes seconds, in every worker."""
    if config.option.markexpr == "not integration" and is_integration(collection_path):
        return True
    return None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """No workers for one file or for tests picked by name, nor with -s, whose output they hide."""
    first, *others = config.args
    one_file = not others and first.endswith(".py")
    by_name = config.option.keyword or all("::" in argument for argument in config.args)
    return 0 if one_file or by_name or config.option.capture == "no" else None


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture
def store():
    return "default"


@pytest.fixture
def new_log(request, store, tmp_path):
    """Name a log that does not exist yet, in the test's store."""
    if store == "postgres":
        server = request.getfixturevalue("postgres")
        return lambda name="": server.url(server.new_schema())
    return lambda name="team.db": tmp_path / name


@pytest.fixture
def optional_log(store, new_log):
    """For a test that needs no log: it has one only in PostgreSQL."""
    return lambda: new_log() if store == "postgres" else None


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def make_board(clock, optional_log):
    """Open runtimes on the test's clock, and close them when the test ends."""
    with contextlib.ExitStack() as boards:
        yield lambda config=None: boards.enter_context(
            Runtime(config, log=optional_log(), clock=clock)
        )


@pytest.fixture
def board(make_board):
    return make_board()


@pytest.fixture
def lead(board):
    return board.join("lead")


@pytest.fixture
def watch(board):
    return Watch(board)


@pytest.fixture
def gate(make_board):
    """It depends on `make_board`, so that it opens before the boards are closed."""
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def uncaught(monkeypatch):
    """Exceptions that ended a thread, which Python would have printed."""
    errors = []
    monkeypatch.setattr(threading, "excepthook", lambda args: errors.append(args.exc_value))
    return errors
