"""The only way to read a board's state. Nothing that it returns can change the board.

On a live board, read it under the engine's lock.
"""

from .handlers import FinishedSteps, HandlersView, KeptResult
from .jobs import BranchStatus, JobListing, JobsView, KeptReply
from .mail import Lineage, Mail, MailView
from .nodes import NodesView
from .sessions import SessionStatus, SessionsView
from .usage import UsageView

__all__ = [
    "BoardView",
    "BranchStatus",
    "FinishedSteps",
    "JobListing",
    "KeptReply",
    "KeptResult",
    "Lineage",
    "Mail",
    "SessionStatus",
]


class BoardView(SessionsView, MailView, HandlersView, JobsView, UsageView, NodesView):
    """Every query of a board. Each part has one subject, and calls no other part."""
