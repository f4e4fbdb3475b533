"""The files that commands write with a log's bodies, under a umask that hides nothing."""

import os
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hosting import PATIENCE
from recordings import cli

from callboard import Runtime

SECRET = "swordfish"
OLD = "<!doctype html>old"
REPORT, EXTRACT = ("report", "team.db"), ("extract", "team.db", "--job=m3")
REPLACING = pytest.mark.parametrize("words", [REPORT, (*EXTRACT, "--force")], ids=lambda w: w[0])


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0)
    with Runtime(log="team.db") as board:
        board.join("db", on_message=lambda session, message: "noted")
        board.operator.start("db", SECRET).result(PATIENCE)
    yield
    os.umask(umask)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def assert_private_copy(path):
    assert SECRET in Path(path).read_text()
    assert mode(path) == 0o600


def run(*words, **options):
    command = [sys.executable, "-m", "callboard", *words]
    return subprocess.run(command, timeout=PATIENCE, check=True, **options)


@REPLACING
def test_a_new_copy_is_private_and_leaves_no_draft(words):
    before = set(os.listdir())
    assert cli(*words, "-o", "copy").code == 0
    assert_private_copy("copy")
    assert set(os.listdir()) - before == {"copy"}


@REPLACING
def test_a_reader_of_the_replaced_file_sees_nothing_new(words):
    Path("copy").write_text(OLD)
    with open("copy") as opened_earlier:
        assert cli(*words, "-o", "copy").code == 0
        assert opened_earlier.read() == OLD
    assert_private_copy("copy")


@REPLACING
@pytest.mark.parametrize("exists", [True, False])
def test_a_link_stays_a_link_to_the_private_copy(words, exists):
    if exists:
        Path("copy").write_text(OLD)
    Path("link").symlink_to("copy")
    assert cli(*words, "-o", "link").code == 0
    assert Path("link").is_symlink()
    assert_private_copy("copy")


@pytest.mark.parametrize("words", [REPORT, EXTRACT], ids=lambda words: words[0])
def test_a_named_pipe_is_written_and_left_as_it_is(words):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(Path("pipe").read_text)
        with open("pipe", "w"):  # so that the read ends even if the command writes nothing
            assert cli(*words, "-o", "pipe").code == 0
        assert SECRET in read.result(PATIENCE)
    assert (Path("pipe").is_fifo(), mode("pipe")) == (True, 0o666)


@pytest.mark.parametrize("name", ["nowhere/copy", "loop"])
def test_an_error_names_the_file_that_was_given(name):
    Path("loop").symlink_to("loop")
    ran = cli(*EXTRACT, "-o", name)
    assert (ran.code, name in ran.err) == (2, True)


@pytest.mark.integration
@pytest.mark.parametrize(
    "words",
    [
        ("export", "team.db"),
        EXTRACT,
        (*EXTRACT, "-o", "/dev/stdout"),
        (*REPORT, "-o", "-"),
        (*REPORT, "-o", "/dev/stdout"),
    ],
    ids=" ".join,
)
def test_standard_output_gets_the_copy_alone_and_its_file_becomes_private(words):
    piped = run(*words, stdout=subprocess.PIPE).stdout
    assert b"Wrote " not in piped
    Path("copy").write_bytes(b"earlier\n")
    with open("copy", "ab") as file:
        run(*words, stdout=file)
    assert Path("copy").read_bytes() == b"earlier\n" + piped
    assert_private_copy("copy")


@REPLACING
def test_a_file_named_by_its_descriptor_is_written_through_it(words):
    with open("copy", "w+") as file:
        assert cli(*words, "-o", f"/dev/fd/{file.fileno()}").code == 0
        file.seek(0)
        assert SECRET in file.read()
    assert_private_copy("copy")


def test_a_scenarios_log_is_private():
    cli(*EXTRACT, "-o", "job.yaml")
    assert cli("run", "job.yaml", "--log", "run.db").code == 0
    assert {mode(path) for path in Path().glob("run.db*")} == {0o600}


@pytest.mark.integration
@pytest.mark.skipif(os.geteuid() != 0, reason="it needs files of two users")
@pytest.mark.parametrize(
    ("owner", "before", "after", "content", "error"),
    [
        (1, 0o644, 0o600, "new", ""),
        (1, 0o444, 0o444, OLD, "Permission denied"),
        (0, 0o666, 0o666, OLD, "cannot be made private"),
    ],
)
def test_a_file_that_cannot_be_replaced_is_made_private_or_left_alone(
    owner, before, after, content, error
):
    code = (
        "import os, pathlib, sys; from callboard.core.base.private_files import write_private\n"
        "os.setuid(1); write_private(pathlib.Path(sys.argv[1]), b'new')"
    )
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        (path := Path(folder, "copy")).write_text(OLD)
        os.chown(path, owner, owner)
        path.chmod(before)
        ran = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
        assert error in ran.stderr
        assert (mode(path), path.read_text()) == (after, content)
