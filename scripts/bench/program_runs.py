"""One run of a program: its CPU time with its children's, its peak memory and its output."""

import os
import subprocess
import sys
from collections.abc import Mapping

from attrs import frozen
from harness import expect


@frozen
class Run:
    seconds: float
    megabytes: float
    output: bytes


def run_program(*words: object, env: Mapping[str, str] | None = None) -> Run:
    with subprocess.Popen(
        [*map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    expect("the exit status", os.waitstatus_to_exitcode(status), 0)
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(used.ru_utime + used.ru_stime, used.ru_maxrss * unit / 1e6, output)
