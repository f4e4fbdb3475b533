"""What a run of the tests may reach, whichever sandbox enforces it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from attrs import frozen

from ..confinement import Confinement

# The caches that tools write to as they run: the variable that moves each, and its usual place.
# Go's modules, cargo's registry, and pnpm's and yarn's stores are not here: they work read-only.
CACHES = {
    "UV_CACHE_DIR": "{cache}/uv",
    "PIP_CACHE_DIR": "{cache}/pip",
    "PDM_CACHE_DIR": "{cache}/pdm",
    "PDM_LOG_DIR": "{home}/.local/state/pdm/log",
    "npm_config_cache": "{home}/.npm",
    "GOCACHE": "{cache}/go-build",
    "CCACHE_DIR": "{cache}/ccache",
}

# So that tools use what `setup` fetched, and say at once if something is missing.
_OFFLINE = {
    "UV_OFFLINE": "1",
    "UV_NO_SYNC": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_offline": "true",
    "npm_config_update_notifier": "false",
    "GOPROXY": "off",
    "CARGO_NET_OFFLINE": "true",
    "RUSTC_WRAPPER": "",  # sccache has its server and its cache outside
    "GIT_OPTIONAL_LOCKS": "0",
}

# These lead to another checkout's files or builds, or to something that is out of reach.
_DROPPED = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "OLDPWD"),
    *("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "GOTMPDIR", "PYTHONPYCACHEPREFIX"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS"),
    *("TMUX", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR"),
}
_FIND_CODE = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "GOWORK")


@frozen(kw_only=True)
class Reach:
    """Paths are resolved. Where one lies in another, the rule for the inner one holds."""

    folder: Path
    worktree: Path
    read_only: tuple[Path, ...]
    other_code: tuple[Path, ...]  # out of sight, so that it cannot make the tests pass
    hidden: tuple[Path, ...]
    env: Mapping[str, str]

    @classmethod
    def of(
        cls,
        folder: Path,
        confinement: Confinement,
        checkout: Path,
        git_dir: Path,
        env: Mapping[str, str],
    ) -> Self:
        assert confinement.worktree
        folder, worktree = folder.resolve(), confinement.worktree.resolve()
        checkout, git_dir = checkout.resolve(), git_dir.resolve()
        others = {checkout, *_checkouts(git_dir), *(p / "node_modules" for p in worktree.parents)}
        kept = {
            name: value
            for name, value in env.items()
            if name not in confinement.hidden_variables and name.upper() not in _DROPPED
        }
        for name in kept.keys() & _FIND_CODE:
            places = kept[name].split(os.pathsep)
            kept[name] = os.pathsep.join(_moved(place, checkout, worktree) for place in places)
        own = (path.resolve() for path in (worktree / ".git", *confinement.read_only))
        return cls(
            folder=folder,
            worktree=worktree,
            read_only=(git_dir, *(p for p in own if p.is_relative_to(worktree))),
            other_code=tuple({path.resolve() for path in others} - {worktree}),
            hidden=tuple(path.resolve() for path in confinement.hidden),
            env={**kept, **_OFFLINE, "PWD": str(folder)},
        )

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home()).resolve()

    def caches(self) -> dict[str, Path]:
        """The user's own, by the variable that moves each."""
        cache = self.env.get("XDG_CACHE_HOME") or self.home / ".cache"
        return {
            name: (
                self.folder / (self.env.get(name) or usual.format(home=self.home, cache=cache))
            ).resolve()
            for name, usual in CACHES.items()
        }


def _checkouts(git_dir: Path) -> Iterator[Path]:
    if git_dir.name == ".git":
        yield git_dir.parent
    for link in git_dir.glob("worktrees/*/gitdir"):
        with suppress(OSError):
            yield (link.parent / os.fsdecode(link.read_bytes().rstrip(b"\n"))).parent


def _moved(place: str, checkout: Path, worktree: Path) -> str:
    """A place in the checkout, such as its .venv/bin, becomes the same place in the worktree."""
    if os.path.isabs(place):
        path = Path(os.path.realpath(place))
        if path.is_relative_to(checkout) and not path.is_relative_to(worktree):
            return str(worktree / path.relative_to(checkout))
    return place
