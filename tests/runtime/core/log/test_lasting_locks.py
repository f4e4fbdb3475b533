"""A process that reads its own log's files, as a search tool does, loses no lock and no commit."""

import select
import sqlite3
from contextlib import closing, contextmanager

import psutil
import pytest
from logfiles import process, run_to_end, sql
from mailroom import bodies

import callboard
from callboard import LogError, Runtime
from callboard.server.project.home import Home

pytestmark = pytest.mark.sqlite_only
# It runs each line that it is given.
WRITER = """
    import fcntl, os, pathlib, subprocess, sys, threading, warnings
    from callboard import Runtime, read_log

    warnings.simplefilter("ignore")
    if sys.argv[2] == "no OFD locks":
        vars(fcntl).pop("F_OFD_SETLK", None)
    if sys.argv[2] == "OFD locks refused":
        fcntl.F_OFD_SETLK = fcntl.F_OFD_GETLK = 9999

    def search():
        for file in log.parent.iterdir():
            with file.open("rb") as opened:
                opened.read(100)

    def search_for_ever():
        while True:
            search()

    log = pathlib.Path(sys.argv[1])
    board = Runtime(dict(limits=dict(rate_per_minute=None, mailbox=None)), log=log)
    board.join("b")
    a = board.join("a")
    for line in sys.stdin:
        exec(line)
        print("done")
"""
LAST_USER = """
    import sqlite3, sys

    db = sqlite3.connect(sys.argv[1])
    db.execute("SELECT * FROM records").fetchall()
    db.close()
"""


@pytest.fixture(params=["this system", "no OFD locks", "OFD locks refused"])
def writer(request, log):
    @contextmanager
    def writer():
        """Gives a function that runs a line in the writer's process, which crashes at the end."""
        with process(WRITER, log, request.param) as child:

            def run(line, wait=True):
                print(line, file=child.stdin, flush=True)
                assert not wait or child.stdout.readline() == "done\n"

            run.child = child
            run("pass")
            yield run

    return writer


def side_files(log):
    return sorted(file.name.removeprefix(log.name) for file in log.parent.iterdir() if file != log)


def descriptors():
    return psutil.Process().num_fds()


def test_a_backup_and_a_crash_lose_no_confirmed_send(writer, open_log, log):
    with writer() as run:
        run("a.send('b', 'first'); list(read_log(log)); search()")
        sql(log, "SELECT * FROM records")
        assert side_files(log) == ["-shm", "-wal", ".lock"]
        run("a.send('b', 'second')")
    assert bodies(open_log().join("b")) == ["first", "second"]


@pytest.mark.parametrize("other", ["SELECT 1 FROM records", "PRAGMA wal_checkpoint(TRUNCATE)"])
def test_no_send_is_lost_while_searches_commits_and_another_program_overlap(
    writer, open_log, log, other
):
    with writer() as run:
        run("threading.Thread(target=search_for_ever, daemon=True).start()")
        run("for n in range(200): assert a.send('b', f'{n} ' + 'x' * 30_000).ok", wait=False)
        while not select.select([run.child.stdout], [], [], 0.001)[0]:
            sql(log, other)
        assert run.child.stdout.readline() == "done\n"
    assert [int(body.split()[0]) for body in bodies(open_log().join("b"))] == list(range(200))
    assert sql(log, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize(("sends", "size"), [(3000, 10), (150, 100_000)])
def test_the_wal_file_stays_small(open_log, log, sends, size):
    board = open_log({"limits": {"rate_per_minute": None, "mailbox": None}}, durability="process")
    a, _ = board.join("a"), board.join("b")
    assert all(a.send("b", f"{n} " + "x" * size).ok for n in range(sends))
    assert log.with_name(f"{log.name}-wal").stat().st_size < 6_000_000


def test_no_reader_rebuilds_the_index_under_the_writer(writer, log):
    index = log.with_name(f"{log.name}-shm")
    program = f"""
        import fcntl
        for byte in (122, 128):  # SQLite takes these to rebuild it, and to empty it
            try:
                fcntl.lockf(open({str(index)!r}, "r+b"), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            except OSError:
                print("refused")
    """
    with writer() as run:
        run("search()")
        assert run_to_end(program)[1] == ["refused"] * 2


@pytest.mark.parametrize("first", ["pass", "search()"])
def test_a_second_writer_is_refused_until_the_first_has_closed(writer, open_log, log, first):
    with writer() as run:
        run(first)
        with pytest.raises(LogError, match="one writer"):
            Runtime(log=log)
        run("a.send('b', 'hello'); board.close()")
        assert side_files(log) == [".lock"]
        assert psutil.Process(run.child.pid).children() == []
        assert bodies(open_log().join("b")) == ["hello"]


def older_writers_lock(log):
    lock = sqlite3.connect(f"{log}.lock", timeout=0, isolation_level=None)
    try:
        return lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE").connection
    except sqlite3.OperationalError:
        lock.close()
        raise


def test_this_version_and_the_one_that_wrote_format_2_keep_each_other_out(writer, log):
    with writer() as run:
        run("search()")
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            older_writers_lock(log)
        run("board.close()")
    program = "import sys, callboard\ntry: callboard.Runtime(log=sys.argv[1])\n"
    program += "except callboard.LogError as error: print('one writer' in str(error))"
    with closing(older_writers_lock(log)):
        assert run_to_end(program, log)[1] == ["True"]


CHILDREN = {
    "fork": "os.fork() or (os.read(0, 1), os._exit(0))",
    "subprocess": "subprocess.Popen(['cat'], close_fds=False)",
}


@pytest.mark.parametrize("child", CHILDREN)
def test_a_child_does_not_keep_the_locks_of_a_writer_that_has_crashed(writer, open_log, log, child):
    with writer() as run:
        run(f"a.send('b', 'hello'); {CHILDREN[child]}; os._exit(0)", wait=False)
        run.child.wait()
        with open_log() as board:
            assert bodies(board.join("b")) == ["hello"]
        assert side_files(log) == [".lock"]


def test_a_forked_child_that_closes_and_exits_does_not_free_the_locks(writer, log):
    with writer() as run:
        run("os.waitpid(os.fork() or sys.exit(board.close()), 0); search()")
        sql(log, "SELECT * FROM records")
        assert side_files(log) == ["-shm", "-wal", ".lock"]
        with pytest.raises(LogError, match="one writer"):
            Runtime(log=log)


@pytest.mark.skipif(not psutil.LINUX, reason="a reader's locks last only with OFD locks")
def test_a_reader_that_outlives_its_processes_writer_keeps_the_side_files(open_log, log):
    with open_log() as board:
        board.join("a")
        next(reading := callboard.read_log(log))
    for file in log.parent.iterdir():
        file.read_bytes()
    run_to_end(LAST_USER, log)
    assert side_files(log) == ["-shm", "-wal", ".lock"]
    reading.close()
    assert side_files(log) == [".lock"]


def test_the_programs_own_connection_keeps_its_locks_when_the_log_is_closed(open_log, log):
    open_log().close()
    with closing(sqlite3.connect(log)) as own:
        own.execute("SELECT * FROM records").fetchall()
        open_log().close()
        list(callboard.read_log(log))
        run_to_end(LAST_USER, log)
        assert side_files(log) == ["-shm", "-wal", ".lock"]


def test_readers_and_writers_leave_no_descriptor_open(open_log, log):
    open_log().close()
    before = descriptors()
    with open_log():
        list(callboard.read_log(log))
        beside_a_writer = descriptors()
        for _ in range(20):
            list(callboard.read_log(log))
        assert descriptors() <= beside_a_writer
    assert descriptors() <= before


def test_a_copy_that_is_not_in_wal_mode_opens_beside_a_reader(open_log, log, tmp_path):
    open_log().close()
    sql(log, "VACUUM INTO ?", str(copy := tmp_path / "copy.db"))
    with closing(callboard.read_log(copy)) as reading:
        next(reading)
        open_log(path=copy).join("a")
    assert sql(copy, "PRAGMA journal_mode") == [("wal",)]


def test_the_state_folders_locks_outlast_a_search_too(tmp_path):
    program = """
        import pathlib, sys
        from callboard.server.project.home import Home

        with (home := Home(pathlib.Path(sys.argv[1]))).claimed():
            print(len([file.read_bytes() for file in home.path.glob("*.lock")]))
            sys.stdin.read()
    """
    with process(program, tmp_path / "home") as child:
        assert child.stdout.readline() == "1\n"
        assert Home(tmp_path / "home").is_locked("server")
