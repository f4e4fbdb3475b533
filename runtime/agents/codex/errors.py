"""What a failed Codex turn means for its mail."""

import re
from typing import Any

from callboard.actors.errors import CallboardError, RetryLater
from callboard.core.base.hiding import Secrets

from ..driver import TurnFailed

_WAIT_SECONDS = {
    "rateLimitExceeded": 30,
    "serverOverloaded": 30,
    "flexUnavailable": 30,
    "usageLimitExceeded": 300,
}


def turn_error(error: dict[str, Any], model: str, secrets: Secrets) -> CallboardError:
    text = " ".join(filter(None, [error.get("message"), error.get("additionalDetails")]))
    kind, status = error.get("codexErrorInfo"), None
    if isinstance(kind, dict):
        kind, details = next(iter(kind.items()))
        status = details.get("httpStatusCode") if isinstance(details, dict) else None
    # An account with no credit has the same code as a plan's limit, but waiting does not help.
    if (status == 429 or kind in _WAIT_SECONDS) and "quota exceeded" not in text.lower():
        if wait := re.search(r"try again in (\d+(?:\.\d+)?) ?(ms|s)", text):
            return RetryLater(float(wait[1]) / (1000 if wait[2] == "ms" else 1))
        return RetryLater(_WAIT_SECONDS.get(str(kind), 30))
    failure = f"Codex failed with the model {model}: {secrets.hide(text)[:500].rstrip('.')}."
    if kind == "unauthorized" or status == 401:
        return TurnFailed(f"{failure} Run `codex login`, or check its API key.")
    if kind == "modelNotFound" or status == 404 or (model in text and "model" in text):
        return TurnFailed(f"{failure} Check the agent's `model`.")
    return TurnFailed(failure)
