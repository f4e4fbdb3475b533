"""What a log's file is, and which files are turned away."""

import os
import signal
import stat

import pytest
from logfiles import contents, logged, run_to_end, sql
from mailroom import bodies, team

from callboard import BadArgument, ConfigError, LogError, Runtime, read_log

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def closed_log(open_log, log):
    with open_log() as board:
        a, _ = team(board, "a b")
        for number in range(40):
            a.send("b", f"{number} " + "x" * 500)
    return log


def test_a_log_is_in_wal_mode_and_names_its_application_and_format(closed_log):
    assert sql(closed_log, "PRAGMA journal_mode") == [("wal",)]
    assert sql(closed_log, "PRAGMA application_id") == [(int.from_bytes(b"CALL"),)]
    assert sql(closed_log, "PRAGMA user_version") == [(3,)]


@pytest.mark.parametrize("touched", [False, True])
def test_only_the_owner_can_read_the_log_and_its_side_files(open_log, log, touched):
    before = os.umask(0)
    try:
        if touched:
            log.touch()
        open_log().join("a")
    finally:
        os.umask(before)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in log.parent.iterdir()}
    assert modes == dict.fromkeys(["team.db", "team.db-wal", "team.db-shm", "team.db.lock"], 0o600)


def test_a_closed_log_leaves_only_its_empty_lock_file_beside_it(closed_log):
    others = {f.name: f.stat().st_size for f in closed_log.parent.iterdir() if f != closed_log}
    assert others == {"team.db.lock": 0}


def test_each_command_is_numbered_and_has_its_time(open_log, log, clock):
    start, board = clock(), open_log()
    clock.advance(1.5)
    board.join("a")
    assert sql(log, "SELECT n, at FROM records") == [(1, start), (2, start + 1.5)]
    assert logged(log) == ["configure", "join"]


def test_a_group_send_is_one_record_that_holds_its_body_and_data_once(open_log, log):
    sender, *others = team(open_log(), "a b c d e")
    sender.send("#team", "the-body", data={"the-data": 1}, key="k")
    for session in others:
        session.ack(*session.inbox())
    sender.close()
    text = "".join(entry for (entry,) in sql(log, "SELECT entry FROM records"))
    assert (text.count("the-body"), text.count("the-data")) == (1, 1)
    assert logged(log).count("send") == 1


def test_content_refused_for_its_size_stays_out_of_the_log(open_log, log):
    board = open_log({"limits": {"body_bytes": 1000}})
    a = board.join("a")
    board.join("b", on_message=lambda session, message: "y" * 100_000)
    assert a.send("b", "x" * 100_000).refusal.reason == "too_large"
    assert sql(log, "SELECT max(length(entry)) FROM records")[0][0] < 5000


@pytest.mark.parametrize("name", ["a b.db", "what?mode=ro#x.db", "100%25.db", "файл", "file:x"])
def test_any_file_name_is_taken_as_it_is(open_log, tmp_path, name):
    with open_log(path=tmp_path / name) as board:
        board.join("a")
    assert list(contents(tmp_path)) == [name]
    assert [peer.alias for peer in open_log(path=str(tmp_path / name)).peers()] == ["a"]


def test_a_relative_log_stays_where_it_was_opened(open_log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_log(path="team.db") as board:
        monkeypatch.chdir(tmp_path.parent)
        board.join("a")
    assert logged(tmp_path / "team.db") == ["configure", "join", "shutdown"]


@pytest.mark.parametrize("name", ["", ":memory:", 7, True, b"team.db", "a\0b"])
def test_log_must_be_the_path_of_a_file(name):
    with pytest.raises(BadArgument, match="path of a file"):
        Runtime(log=name)


def test_a_missing_folder_and_a_folder_are_named(tmp_path):
    with pytest.raises(LogError, match=r"missing.*No such file or directory"):
        Runtime(log=tmp_path / "missing" / "team.db")
    with pytest.raises(LogError, match="is a folder"):
        Runtime(log=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_bad_options_create_no_file(log):
    with pytest.raises(BadArgument, match="'disk' or 'process'"):
        Runtime(log=log, durability="fast")
    with pytest.raises(ConfigError):
        Runtime({"limts": {}}, log=log)
    assert list(log.parent.iterdir()) == []


def refusal(log):
    """The message, once it is known that the file is untouched and that no lock was kept."""
    before, messages = contents(log.parent), set()
    for _ in range(2):
        with pytest.raises(LogError) as raised:
            Runtime(log=log)
        messages.add(str(raised.value))
    assert contents(log.parent) == before
    (message,) = messages
    assert str(log) in message
    return message.replace(str(log), "LOG")


@pytest.mark.parametrize(
    "data", [b"\n", b"hi", b"limits: {}\n" * 200, b'{"from":"a"}\n', bytes(8192)]
)
def test_a_file_that_is_not_sqlite_is_foreign(log, data):
    log.write_bytes(data)
    assert "not a callboard log" in refusal(log)
    assert list(log.parent.iterdir()) == [log]


@pytest.mark.parametrize("mode", ["delete", "wal"])
@pytest.mark.parametrize("change", ["CREATE TABLE records (n)", "PRAGMA application_id = 7"])
def test_another_programs_database_is_foreign(log, mode, change):
    sql(log, f"PRAGMA journal_mode = {mode}")
    sql(log, change)
    log.chmod(0o644)
    assert "another program's" in refusal(log)
    assert list(log.parent.iterdir()) == [log]
    assert stat.S_IMODE(log.stat().st_mode) == 0o644


def test_a_newer_format_asks_for_an_upgrade(closed_log):
    sql(closed_log, "PRAGMA user_version = 4")
    message = refusal(closed_log)
    assert "newer" in message
    assert "upgrade" in message


@pytest.mark.parametrize(
    "changes",
    [
        ["DROP TABLE records"],
        ["DROP TABLE snapshots"],
        ["UPDATE snapshots SET state = x'00ff'"],
        ["UPDATE snapshots SET state = 'text'"],
        ["UPDATE snapshots SET n = 'text'"],
        ["DELETE FROM records WHERE n > 20"],
        ["DELETE FROM snapshots", "DELETE FROM records WHERE n = 1"],
        ["DELETE FROM snapshots", "DELETE FROM records WHERE n = 20"],
        ["DELETE FROM snapshots", "UPDATE records SET entry = substr(entry, 1, 50) WHERE n = 20"],
        ["DELETE FROM snapshots", "UPDATE records SET entry = '[]' WHERE n = 20"],
        ["DELETE FROM snapshots", "UPDATE records SET entry = CAST(x'ff' AS TEXT) WHERE n = 20"],
        ["DELETE FROM snapshots", "UPDATE records SET entry = replace(entry, 'sent', 'sant')"],
        ["DELETE FROM snapshots", "UPDATE records SET at = 'noon' WHERE n = 44"],
    ],
    ids=lambda changes: changes[-1],
)
def test_a_log_with_broken_rows_is_damaged(closed_log, changes):
    for change in changes:
        sql(closed_log, change)
    assert "is damaged" in refusal(closed_log)


@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(lambda data: data[:50], id="cut in the header"),
        pytest.param(lambda data: data[:4096], id="cut after a page"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut in half"),
        pytest.param(lambda data: data[:4096] + bytes(len(data) - 4096), id="zeroed"),
        pytest.param(lambda data: data[:100] + b"\xff" * 200 + data[300:], id="schema overwritten"),
        pytest.param(lambda data: data[:16] + b"\x00\x03" + data[18:], id="page size overwritten"),
    ],
)
def test_a_log_with_broken_bytes_is_damaged(closed_log, harm):
    closed_log.write_bytes(harm(closed_log.read_bytes()))
    assert "is damaged" in refusal(closed_log)


@pytest.mark.parametrize("size", [0, 300, 1000, 4096, 10_000, 33_000])
def test_a_writer_that_dies_while_creating_its_log_leaves_one_that_opens(open_log, log, size):
    program = """
        import resource, signal, sys
        from callboard import Runtime

        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
        board = Runtime(log=sys.argv[1])
        board.join("x").send("operator", "x" * 50_000)
    """
    assert run_to_end(program, log, size)[0] == -signal.SIGXFSZ
    a, b = team(open_log(), "a b")
    a.send("b", "hello")
    assert bodies(b) == ["hello"]


@pytest.mark.parametrize("cut", [1, 100, 3000, None])
def test_a_log_that_has_lost_its_end_is_damaged_for_readers_too(closed_log, cut):
    if cut:
        closed_log.write_bytes(closed_log.read_bytes()[:-cut])
    else:
        sql(closed_log, "DELETE FROM records WHERE n > 20")
    assert "is damaged" in refusal(closed_log)
    with pytest.raises(LogError, match="is damaged"):
        list(read_log(closed_log))


def test_a_broken_snapshot_is_mended_as_its_message_says(closed_log, open_log):
    sql(closed_log, "UPDATE snapshots SET state = x'00'")
    assert "deleting that row" in refusal(closed_log)
    sql(closed_log, "DELETE FROM snapshots WHERE role = 'latest'")
    assert len(open_log().join("b").inbox()) == 40
