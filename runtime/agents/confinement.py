"""What an agent's commands, and a job's tests, may reach. Each sandbox is set up from this."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from attrs import frozen

from callboard.core.config.files import config_files
from callboard.core.operations.live_board import LiveBoard
from callboard.server.project.autostart import OUTPUT
from callboard.server.project.defaults import RUN_AGENT_TOKEN_VARIABLE
from callboard.server.project.home import Home

from .secret_variables import secret_variables

_LOG_ENDINGS = ("", "-wal", "-shm", ".lock")
# A command needs no approval to read, and all that it prints goes to the model's provider.
_SIGN_INS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".pgpass", ".pypirc", ".password-store"),
    *(".aws", ".azure", ".kube", ".docker/config.json", ".config/gcloud", ".config/gh"),
    *(".claude/.credentials.json", ".codex/auth.json", ".bash_history", ".zsh_history"),
)


@frozen(kw_only=True)
class Confinement:
    """Besides its `worktree`, they may write only to a temporary folder, and have no network."""

    worktree: Path | None = None  # its top. Without one, an agent asks before it changes anything.
    hidden: tuple[Path, ...] = ()  # neither read nor changed: the state folder and the log
    read_only: tuple[Path, ...] = ()  # never changed, whatever `allow` says: the config file
    hidden_variables: tuple[str, ...] = ()  # the program may have these, but not its commands
    # Commands can read the whole disk, where other accounts' conversations are. So it gets none.
    for_one_account: bool = False


def confinement_on(
    board: LiveBoard,
    cwd: Path,
    env: Mapping[str, str],
    *,
    own: Collection[str] = (),
    worktree: Path | None = None,
) -> Confinement:
    """For commands that run in `cwd` with `env`, of which the user has set `own` for them.

    Its paths exist and are resolved, and none of `hidden` is inside another.
    """
    homes = {*board.state_folders, Home.find().path}  # another server's tokens are as good
    hidden = [path for home in homes for path in _state_in(Home(home.resolve()), cwd.resolve())]
    if isinstance(board.log, Path):
        hidden += [Path(f"{board.log.resolve()}{ending}") for ending in _LOG_ENDINGS]
    elif board.log and (passwords := env.get("PGPASSFILE")):
        hidden.append(Path(passwords))
    # The file may have come to name another catalog since it was first read.
    configs = [file for each in tuple(board.config_files) for file in config_files(each)]
    return Confinement(
        worktree=worktree,
        hidden=_outermost(hidden),
        read_only=_outermost(configs),
        hidden_variables=tuple(sorted({*secret_variables(env, own), RUN_AGENT_TOKEN_VARIABLE})),
    )


def sign_ins(cwd: Path, env: Mapping[str, str]) -> list[Path]:
    """Where well-known tools keep the user's keys, unless the agent's own folder is in there."""
    home, folder = Path(env.get("HOME") or Path.home()), cwd.resolve()
    found = ((home / name).resolve() for name in _SIGN_INS if os.path.exists(home / name))
    # A history may be a link to /dev/null.
    kept = (path for path in found if path.is_file() or path.is_dir())
    return [path for path in kept if not folder.is_relative_to(path)]


def _state_in(home: Home, cwd: Path) -> Iterator[Path]:
    if cwd.is_relative_to(home.path):  # as with `--home .`: the work itself is in there
        yield from (home.tokens, home.server_file, home.path / OUTPUT)
        yield from home.path.glob(f"{home.log.name}*")
    else:
        yield home.path


def _outermost(paths: Iterable[Path]) -> tuple[Path, ...]:
    real = {path.resolve() for path in paths if path.exists()}
    return tuple(sorted(path for path in real if real.isdisjoint(path.parents)))
