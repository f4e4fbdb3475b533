"""A log has one writer, and any number of readers that change nothing."""

import shutil
import subprocess
import sys

import pytest
from logfiles import back_up, contents, engine_of, logged, process, run_to_end
from mailroom import bodies, team

import callboard
from callboard import LogError, Runtime, events

pytestmark = pytest.mark.sqlite_only
HOLD = """
    import sys
    from callboard import Runtime

    board = Runtime(log=sys.argv[1])
    board.join("b")
    board.join("a").send("b", "hello")
    print("open")
    sys.stdin.read()
"""
TRY = """
    import sys
    from callboard import LogError, Runtime

    try:
        Runtime(log=sys.argv[1]).close()
    except LogError as error:
        print(error)
"""


def test_a_second_writer_is_refused_and_the_first_carries_on(open_log, log):
    a, b = team(open_log(), "a b")
    before = logged(log)
    with pytest.raises(LogError, match="one writer"):
        Runtime(log=log)
    assert logged(log) == before
    a.send("b", "hello")
    assert bodies(b) == ["hello"]


def test_a_refused_writer_and_a_reader_in_this_process_do_not_loosen_the_lock(open_log, log):
    open_log()
    with pytest.raises(LogError):
        Runtime(log=log)
    list(callboard.read_log(log))
    assert "one writer" in run_to_end(TRY, log)[1][0]


@pytest.mark.parametrize("first", ["team.db", "link.db", "folder/team.db"])
def test_a_link_to_the_file_or_its_folder_is_the_same_log(open_log, log, tmp_path, first):
    (tmp_path / "link.db").symlink_to(log)
    (tmp_path / "folder").symlink_to(tmp_path)
    open_log(path=tmp_path / first)
    for name in ["team.db", "link.db", "folder/team.db"]:
        with pytest.raises(LogError, match="one writer"):
            Runtime(log=tmp_path / name)


def test_another_process_holds_the_log_until_it_dies(open_log, log):
    with process(HOLD, log) as child:
        assert child.stdout.readline() == "open\n"
        with pytest.raises(LogError, match="one writer"):
            Runtime(log=log)
    assert bodies(open_log().join("b")) == ["hello"]


def test_a_forked_child_that_outlives_the_writer_does_not_keep_the_lock(open_log, log):
    program = """
        import os, sys, warnings
        from callboard import Runtime

        warnings.simplefilter("ignore")
        Runtime(log=sys.argv[1]).join("a")
        if os.fork() == 0:
            sys.stdin.read()
        os._exit(0)
    """
    with process(program, log) as child:
        child.wait()
        assert [peer.alias for peer in open_log().peers()] == ["a"]


def test_of_writers_that_race_for_a_new_log_exactly_one_gets_it(log):
    program = """
        import sys
        from callboard import LogError, Runtime

        print("ready")
        sys.stdin.readline()
        try:
            board = Runtime(log=sys.argv[1])
            print("won")
        except LogError as error:
            print("lost" if "one writer" in str(error) else error)
        sys.stdin.read()
    """
    with process(program, log) as a, process(program, log) as b, process(program, log) as c:
        assert [child.stdout.readline() for child in (a, b, c)] == ["ready\n"] * 3
        for child in (a, b, c):
            print(file=child.stdin, flush=True)
        assert sorted(child.stdout.readline() for child in (a, b, c)) == ["lost\n"] * 2 + ["won\n"]


def read_in_every_way(log):
    assert [e.message.body for e in callboard.read_log(log) if isinstance(e, events.Sent)] == [
        "hello"
    ]
    assert not callboard.replay(log).differences
    for verb in ("log", "usage", "export", "replay"):
        ran = subprocess.run([sys.executable, "-m", "callboard", verb, log], capture_output=True)
        assert (ran.returncode, ran.stderr) == (0, b"")


@pytest.mark.parametrize("writer", ["live", "dead", "closed"])
def test_readers_change_no_byte(log, writer):
    with process(HOLD, log) as child:
        child.stdout.readline()
        if writer != "live":
            child.kill()
            child.wait()
        if writer == "closed":
            Runtime(log=log).close()
        before = contents(log.parent)
        read_in_every_way(log)
        assert contents(log.parent) == before


def test_a_reader_that_outlives_a_killed_writer_changes_no_byte(log):
    Runtime(log=log).close()
    reading = callboard.read_log(log)
    next(reading)
    with process(HOLD, log) as child:
        child.stdout.readline()
    before = log.stat().st_mtime_ns, log.stat().st_size
    list(reading)
    assert (log.stat().st_mtime_ns, log.stat().st_size) == before


def test_a_reader_part_way_through_holds_up_no_writer(open_log, log):
    a, _ = team(open_log(), "a b")
    reading = callboard.read_log(log)
    next(reading)
    assert a.send("b", "hello").ok
    reading.close()


def test_a_closed_log_is_whole_in_its_one_file_though_a_reader_had_it_open(open_log, log, tmp_path):
    board = open_log()
    team(board, "a b")[0].send("b", "hello")
    reading = callboard.read_log(log)
    next(reading)
    board.close()
    reading.close()
    copy = shutil.copy(log, tmp_path / "copy.db")
    assert bodies(open_log(path=copy).join("b")) == ["hello"]


def test_a_backup_beside_a_live_writer_opens_as_a_log(open_log, log, tmp_path):
    board = open_log()
    team(board, "a b")[0].send("b", "hello")
    copy = open_log(path=back_up(log, tmp_path / "copy.db"))
    assert bodies(copy.join("b")) == ["hello"]
    assert not engine_of(board).stopped
