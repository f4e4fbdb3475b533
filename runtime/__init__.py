"""A coordination runtime for AI agent sessions.

The public API is what this module, `callboard.events`, `callboard.testing` and `callboard.tools`
list in `__all__`. Each name is imported on first use, so that commands and hooks start quickly.
"""

# isort: skip_file

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `X as X` tells a type checker that X is exported
    from . import events as events
    from .actors.card import Card as Card
    from .actors.errors import (
        AliasTaken as AliasTaken,
        AskFailed as AskFailed,
        BadArgument as BadArgument,
        CallboardError as CallboardError,
        ClusterError as ClusterError,
        ConfigError as ConfigError,
        GroupNotAllowed as GroupNotAllowed,
        Halted as Halted,
        JobFailed as JobFailed,
        LogError as LogError,
        NotFound as NotFound,
        RetryLater as RetryLater,
        RuntimeStopped as RuntimeStopped,
        SessionClosed as SessionClosed,
        WouldDeadlock as WouldDeadlock,
    )
    from .actors.jobs import JobState as JobState
    from .actors.messages import (
        Message as Message,
        Mode as Mode,
        Reason as Reason,
        Status as Status,
        WaitsFor as WaitsFor,
    )
    from .actors.oracle.catalog import Catalog as Catalog
    from .actors.oracle.execute.run import (
        Execution as Execution,
        ExecutionReason as ExecutionReason,
        Step as Step,
    )
    from .actors.oracle.scope import Fragment as Fragment, Scope as Scope, ScopedTool as ScopedTool
    from .actors.outcomes import (
        Activity as Activity,
        Answers as Answers,
        DeadLetter as DeadLetter,
        Delivery as Delivery,
        Held as Held,
        Node as Node,
        Outcome as Outcome,
        Peer as Peer,
        Pin as Pin,
        Refusal as Refusal,
        Reply as Reply,
        Update as Update,
    )
    from .actors.usage import Counts as Counts, JobStatus as JobStatus, Usage as Usage
    from .api.job import AsyncJob as AsyncJob, Job as Job
    from .api.runtime import AsyncRuntime as AsyncRuntime, Runtime as Runtime
    from .api.session import AsyncSession as AsyncSession, Session as Session
    from .cluster.settings import Cluster as Cluster, ClusterWarning as ClusterWarning
    from .core.config.catalog import CatalogWarning as CatalogWarning, load_catalog as load_catalog
    from .history import LogWarning as LogWarning, read_log as read_log
    from .history.audit.result import (
        Audit as Audit,
        CarriedResult as CarriedResult,
        Finding as Finding,
        KindTotal as KindTotal,
        Pair as Pair,
    )
    from .history.audit.run import audit as audit
    from .history.replay.result import (
        Compared as Compared,
        Comparison as Comparison,
        Difference as Difference,
        Replay as Replay,
        ReplayState as ReplayState,
        LostAnswer as LostAnswer,
        Range as Range,
        Unheard as Unheard,
        WhatIf as WhatIf,
    )
    from .history.replay.run import replay as replay
    from .tools import (
        AgentTool as AgentTool,
        ToolDefinition as ToolDefinition,
        ToolResult as ToolResult,
    )
    from .core.views.views import Views as Views

_NAMES_BY_MODULE = {
    ".actors.card": ("Card",),
    ".actors.errors": (
        "AliasTaken",
        "AskFailed",
        "BadArgument",
        "CallboardError",
        "ClusterError",
        "ConfigError",
        "GroupNotAllowed",
        "Halted",
        "JobFailed",
        "LogError",
        "NotFound",
        "RetryLater",
        "RuntimeStopped",
        "SessionClosed",
        "WouldDeadlock",
    ),
    ".actors.jobs": ("JobState",),
    ".actors.messages": ("Message", "Mode", "Reason", "Status", "WaitsFor"),
    ".actors.oracle.catalog": ("Catalog",),
    ".actors.oracle.execute.run": ("Execution", "ExecutionReason", "Step"),
    ".actors.oracle.scope": ("Fragment", "Scope", "ScopedTool"),
    ".actors.outcomes": (
        "Activity",
        "Answers",
        "DeadLetter",
        "Delivery",
        "Held",
        "Node",
        "Outcome",
        "Peer",
        "Pin",
        "Refusal",
        "Reply",
        "Update",
    ),
    ".actors.usage": ("Counts", "JobStatus", "Usage"),
    ".api.job": ("AsyncJob", "Job"),
    ".cluster.settings": ("Cluster", "ClusterWarning"),
    ".core.config.catalog": ("CatalogWarning", "load_catalog"),
    ".history": ("LogWarning", "read_log"),
    ".api.runtime": ("AsyncRuntime", "Runtime"),
    ".api.session": ("AsyncSession", "Session"),
    ".history.replay.result": (
        "Compared",
        "Comparison",
        "Difference",
        "Replay",
        "ReplayState",
        "LostAnswer",
        "Range",
        "Unheard",
        "WhatIf",
    ),
    ".history.replay.run": ("replay",),
    ".history.audit.result": ("Audit", "CarriedResult", "Finding", "KindTotal", "Pair"),
    ".history.audit.run": ("audit",),
    ".core.views.views": ("Views",),
    ".tools": ("AgentTool", "ToolDefinition", "ToolResult"),
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __all__ = sorted(["events", *(name for names in _NAMES_BY_MODULE.values() for name in names)])

    def __getattr__(name: str) -> object:
        if name in ("events", "tools"):
            return import_module(f".{name}", __name__)
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                value = globals()[name] = getattr(import_module(module, __name__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
