"""The defaults that `create_app` and `callboard serve` share."""

LEASE_SECONDS = 120.0
MAX_REQUEST_BYTES = 2 << 20  # room for the default `body_bytes`, escaped as JSON at its worst
REQUESTS_PER_MINUTE = 6000
MOST_CHARGES = 200  # in one request
RUN_AGENT_TOKEN_VARIABLE = "CALLBOARD_AGENT_BEARER"  # set only in a program that callboard runs
LOG_VARIABLE = "CALLBOARD_LOG"
# With these, the operator's commands call a server that may be on another machine.
URL_VARIABLE = "CALLBOARD_URL"
OPERATOR_TOKEN_VARIABLE = "CALLBOARD_OPERATOR_TOKEN"
