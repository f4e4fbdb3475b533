"""Records from a log, its export or a transcript, and what reads them. Private."""

from .open import open_history, read_log
from .source import History, LogWarning, in_order

__all__ = ["History", "LogWarning", "in_order", "open_history", "read_log"]
