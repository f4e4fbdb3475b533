"""A coordination runtime for AI agent sessions.

The public API is what this module, `callboard.events`, `callboard.testing` and `callboard.tools`
list in `__all__`.
"""

from . import events
from .actors.card import Card
from .actors.errors import (
    AliasTaken,
    AskFailed,
    BadArgument,
    CallboardError,
    ClusterError,
    ConfigError,
    GroupNotAllowed,
    LogError,
    NotFound,
    RuntimeStopped,
    SessionClosed,
    WouldDeadlock,
)
from .actors.messages import Message, Mode, Reason, Status
from .actors.oracle.catalog import Catalog
from .actors.oracle.execution import Execution, ExecutionReason, Step
from .actors.oracle.scope import Fragment, Scope, ScopedTool
from .actors.outcomes import DeadLetter, Delivery, Held, Outcome, Peer, Refusal
from .actors.router.tally import Counts, Usage
from .cluster.settings import Cluster, ClusterWarning, Node
from .files.catalog import CatalogWarning, load_catalog
from .history import LogWarning, read_log
from .host.runtime import AsyncRuntime, Runtime
from .host.session import AsyncSession, Session
from .replays.result import Compared, Comparison, Difference, Replay, ReplayState, Unheard, WhatIf
from .replays.running import replay
from .tools import AgentTool, ToolDefinition, ToolResult

__all__ = [
    "AgentTool",
    "AliasTaken",
    "AskFailed",
    "AsyncRuntime",
    "AsyncSession",
    "BadArgument",
    "CallboardError",
    "Card",
    "Catalog",
    "CatalogWarning",
    "Cluster",
    "ClusterError",
    "ClusterWarning",
    "Compared",
    "Comparison",
    "ConfigError",
    "Counts",
    "DeadLetter",
    "Delivery",
    "Difference",
    "Execution",
    "ExecutionReason",
    "Fragment",
    "GroupNotAllowed",
    "Held",
    "LogError",
    "LogWarning",
    "Message",
    "Mode",
    "Node",
    "NotFound",
    "Outcome",
    "Peer",
    "Reason",
    "Refusal",
    "Replay",
    "ReplayState",
    "Runtime",
    "RuntimeStopped",
    "Scope",
    "ScopedTool",
    "Session",
    "SessionClosed",
    "Status",
    "Step",
    "ToolDefinition",
    "ToolResult",
    "Unheard",
    "Usage",
    "WhatIf",
    "WouldDeadlock",
    "events",
    "load_catalog",
    "read_log",
    "replay",
]
