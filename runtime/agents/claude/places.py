"""The folders that one run of Claude Code is set up from."""

import fcntl
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self, TextIO

from attrs import frozen

from callboard.server.project.worktrees import worktree_of

from ..driver import Settings
from .placeholders import clear_placeholders

_TEMPORARY = Path("/tmp")  # short, since sockets are made in it
_LOCK = "lock"


@frozen(kw_only=True)
class Places:
    """All are resolved."""

    cwd: Path
    folder: Path  # the agent's: the top of its worktree, or else `cwd`
    top: Path  # of the worktree or the repository that it works in, or else `cwd`
    checkout: Path | None  # the user's own twin of `top`
    git: tuple[Path, ...]
    home: Path
    config: Path  # Claude Code's
    generated: Path  # settings for this run. Not in /tmp, where other agents may write.
    temporary: Path
    _lock: TextIO  # held while the run lasts. It names `temporary`.

    @classmethod
    def make(cls, settings: Settings) -> Self:
        cwd, own = settings.cwd.resolve(), settings.confinement.worktree
        own = own and own.resolve()
        top = own or next((p for p in (cwd, *cwd.parents) if _is_repository(p)), cwd)
        linked = worktree_of(top)
        main = linked.main if linked and linked.root == top else None
        git = [top / ".git"]
        if main:
            git.append(main / ".git" if (main / ".git").exists() else main)
        (config := config_folder(settings)).mkdir(parents=True, exist_ok=True)
        _remove_abandoned(config)
        generated = Path(tempfile.mkdtemp(prefix="callboard-", dir=config)).resolve()
        temporary = Path(tempfile.mkdtemp(prefix="cb-", dir=_TEMPORARY)).resolve()
        lock = (generated / _LOCK).open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(temporary.name, end="", file=lock, flush=True)
        return cls(
            cwd=cwd,
            folder=own or cwd,
            top=top,
            checkout=main if own else top,
            git=tuple(path for path in git if path.exists()),
            home=_home(settings).resolve(),
            config=config.resolve(),
            generated=generated,
            temporary=temporary,
            lock=lock,
        )

    @property
    def project(self) -> Path | None:
        """The twin of `cwd` in the user's checkout."""
        return self.checkout and self.checkout / self.cwd.relative_to(self.top)

    def clear_placeholders(self) -> None:
        for folder in {self.cwd, self.folder}:
            clear_placeholders(folder)

    def remove(self) -> None:
        self.clear_placeholders()
        for folder in (self.generated, self.temporary):
            shutil.rmtree(folder, ignore_errors=True)
        self._lock.close()


def config_folder(settings: Settings) -> Path:
    return settings.cwd / (settings.env.get("CLAUDE_CONFIG_DIR") or _home(settings) / ".claude")


def _remove_abandoned(config: Path) -> None:
    """The folders of runs whose callboard was killed."""
    for file in config.glob(f"callboard-*/{_LOCK}"):
        with suppress(OSError, ValueError), file.open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (name := lock.read()).startswith("cb-") and "/" not in name:
                for folder in (_TEMPORARY / name, file.parent):
                    shutil.rmtree(folder, ignore_errors=True)


def _home(settings: Settings) -> Path:
    return Path(settings.env.get("HOME") or Path.home())


def _is_repository(folder: Path) -> bool:
    return (folder / ".git").is_file() or (folder / ".git" / "HEAD").exists()
