"""The user's own git filters, such as LFS and git-crypt, for git commands on a worktree's files.

Each runs as it does for the user: in the checkout, with the checkout's git folder and config. So a
script that it names is never one that an agent wrote.
"""

import os
import re
from collections.abc import Iterable, Mapping

from .repository import Repository

_COMMAND = re.compile(r"filter\.(.+)\.(?:clean|smudge|process)")
_USERS_OWN = re.compile(r"GIT_(CONFIG_|LFS_|SSH|SSL_|ASKPASS|PROXY_).*")
_CHECKOUT, _KEPT = "CALLBOARD_CHECKOUT", "CALLBOARD_USERS_"  # variables


def filter_names(settings: Mapping[str, str]) -> set[str]:
    return {
        found[1] for key, value in settings.items() if value and (found := _COMMAND.fullmatch(key))
    }


def filter_variables(repository: Repository) -> dict[str, str]:
    """What `filter_options` needs in git's environment."""
    own = {_KEPT + name: os.environ[name] for name in _users_variables()}
    is_there = (repository.top / ".git").exists()  # a submodule may not be
    return own | {_CHECKOUT: str(repository.top if is_there else repository.git_dir)}


def filter_options(settings: Mapping[str, str], variables: Iterable[str]) -> list[str]:
    """`variables` are those of callboard's git."""
    ours = {name for name in variables if name.startswith("GIT_")}
    ours |= {"GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_CONFIG_PARAMETERS"}
    steps = [
        f"unset {' '.join(sorted(ours))}",
        *(f'export {name}="${_KEPT}{name}"' for name in _users_variables()),
        f'cd "${_CHECKOUT}" || exit',
        "export GIT_TERMINAL_PROMPT=0",
    ]
    options = []
    for name in sorted(filter_names(settings)):
        # LFS cuts its input short if its folder has a smaller file of that name.
        away = ['cd "$(git rev-parse --git-common-dir)/refs" || exit'] if name == "lfs" else []
        for kind in ("clean", "smudge", "process"):
            if command := settings.get(f"filter.{name}.{kind}"):
                options.append(f"filter.{name}.{kind}={'; '.join([*steps, *away, command])}")
            elif kind != "process":
                options.append(f"filter.{name}.{kind}=cat")
        # Otherwise git stores a file as it is when its filter fails.
        options.append(f"filter.{name}.required=true")
    return options


def _users_variables() -> list[str]:
    return [name for name in os.environ if _USERS_OWN.fullmatch(name) and name.isidentifier()]
