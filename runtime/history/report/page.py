"""The files in `assets/`, put together as one page that may load nothing else."""

import base64
import hashlib
import json
from importlib import resources
from string import Template

from callboard.actors.plain_json import Json

_STYLES = (
    "base.css",
    "parts.css",
    "bodies.css",
    "desk.css",
    "graph.css",
    "agents.css",
    "jobs.css",
    "spending.css",
    "threads.css",
    "steps.css",
)
# Plain scripts that share one global scope, in the order that they run.
_SCRIPTS = (
    "dom.js",
    "theme.js",
    "pointer.js",
    "clicks.js",
    "format.js",
    "state.js",
    "address.js",
    "budgets.js",
    "headline.js",
    "markdown.js",
    "bodies.js",
    "diffs.js",
    "messages.js",
    "queues.js",
    "permissions.js",
    "whatif.js",
    "findings.js",
    "models.js",
    "layout.js",
    "graph.js",
    "axes.js",
    "timeline.js",
    "highlight.js",
    "search.js",
    "steps.js",
    "thread_filters.js",
    "conversation.js",
    "threads.js",
    "activity.js",
    "controls.js",
    "alerts.js",
    "withdrawals.js",
    "sessions.js",
    "jobs.js",
    "job_list.js",
    "accounts.js",
    "branches.js",
    "job_controls.js",
    "retry.js",
    "requests.js",
    "outcome.js",
    "compose.js",
    "sign_in.js",
    "live.js",
    "main.js",
)

to_text = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def report_page(data: Json) -> str:
    return _page(data, "'none'")[0]


def console_page() -> tuple[str, str]:
    """The page with no data in it, and its content security policy."""
    return _page(None, "'self'")


def _page(data: Json | None, connect: str) -> tuple[str, str]:
    style = "".join(map(_asset, _STYLES))
    scripts = [f'"use strict";\n{_asset(name)}' for name in _SCRIPTS]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_hash, scripts))}; "
        f"style-src {_hash(style)}; connect-src {connect}; img-src data:; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )
    html = Template(_asset("page.html")).substitute(
        policy=policy,
        style=style,
        data=to_text(data).replace("<", "\\u003c"),  # so that no text can end its element
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )
    return html, policy


def _asset(name: str) -> str:
    return (resources.files("callboard.history.report") / "assets" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
