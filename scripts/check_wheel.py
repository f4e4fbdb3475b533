"""Fail unless a wheel holds exactly the tracked files of the packaged folders.

A package or data file that is missing from setup.cfg is otherwise left out without a word.
"""

import configparser
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).resolve().parent.parent


def expected_files() -> set[str]:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    expected = set()
    for mapping in setup["options"]["package_dir"].strip().splitlines():
        package, folder = map(str.strip, mapping.split("="))
        tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT / folder, text=True)
        expected |= {f"{package.replace('.', '/')}/{file}" for file in tracked.splitlines()}
    return expected


def problems(wheel: str) -> list[str]:
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    expected = expected_files()
    return [
        *(f"{name} is not in the wheel: list it in setup.cfg" for name in sorted(expected - held)),
        *(f"{name} is in the wheel, but not in git" for name in sorted(held - expected)),
    ]


if __name__ == "__main__":
    sys.exit("\n".join(problems(sys.argv[1])) or 0)
