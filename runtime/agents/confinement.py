"""What an agent's commands, and a job's tests, may reach. Each sandbox is set up from this."""

from pathlib import Path

from attrs import frozen


@frozen(kw_only=True)
class Confinement:
    """Besides its `worktree`, they may write only to a temporary folder, and have no network."""

    worktree: Path | None = None  # its top. Without one, an agent asks before it changes anything.
    hidden: tuple[Path, ...] = ()  # neither read nor changed: the state folder and the log
    read_only: tuple[Path, ...] = ()  # never changed, whatever `allow` says: the config file
    hidden_variables: tuple[str, ...] = ()  # the program may have these, but not its commands
