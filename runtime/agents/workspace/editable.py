"""How a Python project is installed, which decides whose code its tests import."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .environment import away_from

_MOST_SECONDS = 30
# setuptools maps some packages to their folders in a module of its own, and not on sys.path.
_PROGRAM = """
import sys
del sys.path[0]
import json, os
places = [p for p in sys.path if not (p + os.sep).startswith(sys.prefix + os.sep)]
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__"):
        places += map(os.path.dirname, getattr(module, "MAPPING", {}).values())
print(json.dumps(places))
"""


def imported_from(folder: Path, command: str, checkout: Path, env: Mapping[str, str]) -> list[Path]:
    """The places in `folder` that a Python of the user's imports, if `command` may run that one."""
    outside = away_from(checkout, {k: v for k, v in env.items() if k != "PYTHONPATH"})
    places = (
        Path(place).resolve()
        for python in dict.fromkeys(_pythons(command, outside.get("PATH", "")))
        for place in _places_of(python, checkout, outside)
    )
    return [place for place in dict.fromkeys(places) if place.is_relative_to(folder)]


def is_installed_as_a_copy(folder: Path) -> bool:
    """Whether a virtualenv in `folder` has the project that is there, and not as editable."""
    for file in folder.glob("*/lib/python*/site-packages/*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError):
            origin = json.loads(file.read_bytes())
            source = Path(unquote(urlsplit(origin["url"]).path))
            if not origin["dir_info"].get("editable") and source.resolve() == folder.resolve():
                return True
    return False


def _pythons(command: str, path: str) -> Iterator[str]:
    words = ["python", "python3"]
    with suppress(ValueError):  # a quote that only the shell can follow
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = [*lexer, *words]
    for word in words:
        if ("/" not in word or os.path.isabs(word)) and (found := shutil.which(word, path=path)):
            beside = (shutil.which(n, path=os.path.dirname(found)) for n in ("python3", "python"))
            if python := next(filter(None, beside), None):
                yield python


def _places_of(python: str, cwd: Path, env: Mapping[str, str]) -> list[str]:
    with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
        done = subprocess.run(
            [python, "-B", "-c", _PROGRAM],
            cwd=cwd,  # where pyenv looks for the version
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_MOST_SECONDS,
            check=True,
        )
        return list(json.loads(done.stdout.splitlines()[-1]))
    return []
