"""Reading what happened, from a log, its export or a plain transcript. Private."""

from .history import History, LogWarning
from .opening import open_history, read_log

__all__ = ["History", "LogWarning", "open_history", "read_log"]
