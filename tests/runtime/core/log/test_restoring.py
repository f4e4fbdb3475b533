"""Backing up and restoring, by the very commands in docs/guides/log.md."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mailroom import bodies

from callboard import LogError, Runtime, replay

DOCS = (Path(__file__).parents[4] / "docs/guides/log.md").read_text("utf-8")
# It ends without closing, so its -wal file stays. The first run fills the log itself.
WRITER = """
import os, sys
from callboard import Runtime

board = Runtime({"limits": {"rate_per_minute": None}}, log="team.db", durability="process")
a, _ = board.join("a"), board.join("b")
for n in range(int(sys.argv[2])):
    assert a.send("b", f"{sys.argv[1]} {n:0500}").ok
board.close() if sys.argv[3] == "closes" else os._exit(0)
"""


def block(heading):
    return re.search(rf"^## {heading}\n.*?^```\w+\n(.*?)^```", DOCS, re.DOTALL | re.MULTILINE)[1]


def run(folder, *command):
    subprocess.run(command, cwd=folder, check=True)


def write(folder, word, count, ending):
    run(folder, sys.executable, "-c", WRITER, word, str(count), ending)


@pytest.mark.parametrize("ending", ["crashes", "closes"])
def test_a_restored_log_has_just_what_its_backup_had(tmp_path, ending):
    log = tmp_path / "team.db"
    write(tmp_path, "kept", 3, "crashes")
    run(tmp_path, sys.executable, "-c", block("Backing up"))
    write(tmp_path, "lost", 100, "closes")
    write(tmp_path, "lost too", 20, ending)
    if ending == "crashes":
        shutil.copy(tmp_path / "backup.db", log)
        with pytest.raises(LogError, match=r"is damaged.*team\.db-wal and team\.db-shm"):
            Runtime(log=log)

    run(tmp_path, "sh", "-ec", block("Restoring"))
    with Runtime(log=log) as board:
        assert bodies(board.join("b")) == [f"kept {n:0500}" for n in range(3)]
    assert replay(log).differences == []
    assert log.stat().st_mode & 0o777 == 0o600
