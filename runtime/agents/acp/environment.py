"""An ACP agent's commands see all that it sees, so it gets only the secrets that it needs."""

from collections.abc import Callable

from ..driver import TOKEN_VARIABLE, Settings
from ..secret_variables import secret_variables


def environment(
    settings: Settings, needs: Callable[[str], bool] = lambda name: False
) -> dict[str, str]:
    hidden = {
        *settings.confinement.hidden_variables,
        *secret_variables(settings.env, settings.secret_names),  # `check` has no confinement
    }
    return {
        name: value
        for name, value in settings.env.items()
        if name != TOKEN_VARIABLE  # it gets that with the board's address
        if name not in hidden or name.upper().endswith("_PROXY") or needs(name)
    }
