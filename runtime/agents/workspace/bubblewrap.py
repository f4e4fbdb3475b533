"""The sandbox on Linux: the machine's files read-only, with its own network and processes."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from .reach import Reach

_ISOLATED = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--new-session"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_TEMPORARY, _RUN = Path("/tmp"), Path("/run")


class _Mount(Enum):
    WRITABLE = auto()
    READ_ONLY = auto()
    HIDDEN = auto()
    PRIVATE = auto()  # starts empty, and ends with the sandbox
    COPY = auto()  # has the real files, and its changes end with the sandbox
    READ_ONLY_COPY = auto()  # unlike READ_ONLY, it leads to no socket, even one made later


def why_unavailable() -> str | None:
    if not shutil.which("bwrap"):
        return (
            "bubblewrap is not installed: run `sudo apt install bubblewrap socat`, "
            "or the same with dnf or pacman"
        )
    if refusal := _refusal():
        return (
            f"bubblewrap cannot make a sandbox here ({refusal}). It needs user namespaces. "
            "On Ubuntu, give bwrap an AppArmor profile with `userns`, or run "
            "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere, see the "
            "sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone. "
            "A container must be started with leave to make them"
        )
    return None


def prepare(reach: Reach) -> tuple[list[str], dict[str, str]]:
    """What goes before the command, and its environment. Blocks."""
    env = {**reach.env, **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(_TEMPORARY))}
    if "PATH" in env:  # NixOS and fnm have links in /run
        env["PATH"] = os.pathsep.join(
            os.path.realpath(place) if Path(place).is_relative_to(_RUN) else place
            for place in env["PATH"].split(os.pathsep)
        )
    mounts = {Path("/"): _Mount.READ_ONLY, Path("/dev"): _Mount.PRIVATE}
    private = (path.resolve() for path in (_TEMPORARY, Path("/var/tmp"), _RUN))
    mounts |= {path: _Mount.PRIVATE for path in private if path.is_dir()}
    mounts |= dict.fromkeys(_tools_in_temporary(reach), _Mount.READ_ONLY)
    if _can_copy(reach.home):
        mounts[reach.home] = _Mount.READ_ONLY_COPY
    mounts |= {path: _Mount.HIDDEN for path in reach.other_code if os.path.isdir(path)}
    mounts[reach.worktree] = _Mount.WRITABLE
    mounts |= {path: _Mount.READ_ONLY for path in reach.read_only if os.path.exists(path)}
    for path in sorted(reach.hidden):
        if os.path.exists(path) and _mount_of(path, mounts) not in (_Mount.HIDDEN, _Mount.PRIVATE):
            mounts[path] = _Mount.HIDDEN

    for name, path in reach.caches().items():
        around = _mount_of(path, mounts)
        if around in (_Mount.READ_ONLY, _Mount.READ_ONLY_COPY) and _can_copy(path):
            mounts[path] = _Mount.COPY
        elif around is not _Mount.WRITABLE:
            env[name] = str(_TEMPORARY / ".caches" / name.lower())
    # A socket takes connections even on a read-only mount.
    for path in _sockets():
        if _mount_of(path, mounts) in (_Mount.READ_ONLY, _Mount.WRITABLE):
            mounts[path] = _Mount.HIDDEN

    del mounts[Path("/")], mounts[Path("/dev")]
    program = shutil.which("bwrap") or "bwrap"
    return [program, *_ISOLATED, *_options(mounts), "--chdir", str(reach.folder), "--"], env


def _mount_of(path: Path, mounts: dict[Path, _Mount]) -> _Mount:
    return next(mounts[place] for place in (path, *path.parents) if place in mounts)


def _options(mounts: dict[Path, _Mount]) -> list[str]:
    options: list[str] = []
    last: list[str] = []  # once the mounts inside them have been made
    for path, mount in sorted(mounts.items()):
        place = str(path)
        match mount:
            case _Mount.WRITABLE:
                options += ["--bind", place, place]
            case _Mount.READ_ONLY:
                options += ["--ro-bind", place, place]
            case _Mount.HIDDEN if not path.is_dir():
                options += ["--ro-bind", os.devnull, place]
                continue
            case _Mount.HIDDEN | _Mount.PRIVATE:
                options += ["--tmpfs", place]
            case _Mount.COPY | _Mount.READ_ONLY_COPY:
                options += ["--overlay-src", place, "--tmp-overlay", place]
        if mount in (_Mount.HIDDEN, _Mount.READ_ONLY_COPY):
            last += ["--remount-ro", place]
    return options + last


def _tools_in_temporary(reach: Reach) -> Iterator[Path]:
    """The folders of the real /tmp that hold the home folder or programs. They stay readable."""
    for place in (str(reach.home), sys.prefix, *reach.env.get("PATH", "").split(os.pathsep)):
        path = Path(os.path.normpath(place))
        if _TEMPORARY in path.parents and os.path.isdir(path):
            yield Path(*path.parts[:3])


def _can_copy(folder: Path) -> bool:
    """That takes bubblewrap 0.11 and Linux 5.11, and a folder with no mount inside it."""
    if folder in (Path("/"), _TEMPORARY) or not os.path.isdir(folder):
        return False
    return not _refusal(*_options({folder: _Mount.COPY}))


def _sockets() -> Iterator[Path]:
    """Whole folders are searched, since ssh and others rename a socket after they bind it."""
    rows = (row.split(None, 7) for row in Path("/proc/net/unix").read_bytes().splitlines())
    bound = (os.fsdecode(row[7]) for row in rows if row[7:] and row[7].startswith(b"/"))
    for folder in {os.path.realpath(os.path.dirname(path)) for path in bound}:
        with suppress(OSError):
            yield from (p for p in Path(folder).iterdir() if not p.is_symlink() and p.is_socket())


def _refusal(*options: str) -> str | None:
    command = ["bwrap", *_ISOLATED, *options, "--", "/bin/sh", "-c", ":"]
    try:
        ran = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", check=False
        )
    except OSError as error:
        return str(error)
    said = " ".join(ran.stderr.decode(errors="replace").split())
    return (said or f"status {ran.returncode}") if ran.returncode else None
