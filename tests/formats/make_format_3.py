"""Wrote the samples in `3/`. Never run it again over them: they stand for users' logs.

    PYTHONPATH=tests/support python tests/formats/make_format_3.py FOLDER

The log is pruned in part. It has archived jobs, keys and conversations, a forgotten account, a job
that has failed, and one that waits for an approval.
"""

import subprocess
import sys
import time
from pathlib import Path

from archiving import archive_now
from format_3_shop import CONFIG, serve, start

from callboard import Runtime


def callboard(*arguments):
    command = [sys.executable, "-m", "callboard", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True).stdout


def main(folder):
    with Runtime(CONFIG, log=(log := folder / "shop.db")) as board:
        serve(board, [])
        for text, account, conversation in (
            ("hello", "acme", "jane"),
            ("secret", "globex", "joe"),
            ("hi", "acme", "bob"),
        ):
            start(board, text, account, conversation).result()
        board.settle()
        archive_now(board)
        callboard("prune", log, "--before", time.time())
        start(board, "again", "acme", "jane").result()
        start(board, "more", "globex", "joe").result()
        start(board, "fail", "acme", "ann")
        start(board, "refund", "acme", "sue")
        board.settle()
        archive_now(board)
        board.forget(account="globex")
    (folder / "shop.db.lock").unlink()
    (folder / "shop.jsonl").write_bytes(callboard("export", log))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
