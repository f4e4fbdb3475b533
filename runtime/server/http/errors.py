"""How a request is turned down: an HTTP status, and JSON with `error` and `detail`."""

from starlette.responses import JSONResponse

from callboard.actors import errors
from callboard.server.project.home import HomeError
from callboard.server.project.tokens import TokenRefused


class HttpError(errors.CallboardError):
    def __init__(
        self, status: int, reason: str, detail: str, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.reason = reason
        self.headers = headers or {}


# The first that matches is used.
_MEANINGS: tuple[tuple[type[errors.CallboardError], int, str], ...] = (
    (errors.BadArgument, 400, "bad_argument"),
    (errors.GroupNotAllowed, 403, "group_not_allowed"),
    (errors.NotFound, 404, "not_found"),
    (errors.AliasTaken, 409, "alias_taken"),
    (errors.ClusterError, 409, "cluster"),
    (errors.RuntimeStopped, 503, "stopping"),
    (errors.LogError, 503, "log_unavailable"),
    (errors.SessionClosed, 409, "session_closed"),
    (HomeError, 503, "tokens_unreadable"),
    (errors.CallboardError, 500, "failed"),
)


def stopping() -> HttpError:
    return HttpError(503, "stopping", "the server is stopping: try again once it is back")


def cancelled() -> HttpError:
    return HttpError(409, "cancelled", "the client cancelled this wait, so no mail was read")


def refusal_of(error: errors.CallboardError) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, TokenRefused):
        return HttpError(401, error.reason, str(error), {"WWW-Authenticate": "Bearer"})
    status, reason = next(row[1:] for row in _MEANINGS if isinstance(error, row[0]))
    return HttpError(status, reason, str(error))


def response_to(refused: HttpError) -> JSONResponse:
    body = {"error": refused.reason, "detail": str(refused)}
    return JSONResponse(body, refused.status, refused.headers)
