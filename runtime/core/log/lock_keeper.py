"""A program that holds file locks for its parent, on a system with no OFD locks.

Each line of input sets one lock, and each line of output is its `errno`, or 0. It ends with its
input, and so with its parent. It is run as a script, and imports nothing from callboard.
"""

import fcntl
import json
import os
import signal
import sys

_KINDS = {
    "shared": fcntl.LOCK_SH | fcntl.LOCK_NB,
    "exclusive": fcntl.LOCK_EX | fcntl.LOCK_NB,
    "unlocked": fcntl.LOCK_UN,
}


def _lock(descriptors: dict[str, int], path: str, kind: str, start: int, size: int) -> int:
    try:
        if path not in descriptors:
            descriptors[path] = os.open(path, os.O_RDWR)
        fcntl.lockf(descriptors[path], _KINDS[kind], size, start)
    except OSError as error:
        return error.errno or -1
    return 0


def _serve() -> None:
    # A parent that is told to stop still writes until it has closed its log.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    descriptors: dict[str, int] = {}
    for line in sys.stdin:
        print(_lock(descriptors, *json.loads(line)), flush=True)


if __name__ == "__main__":
    _serve()
