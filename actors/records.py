"""A command as the log has it."""

from . import commands as cmd
from . import events as ev
from .messages import CALLBOARD
from .values import value


@value
class Record:
    """One command, with its number, its time and all that it decided."""

    n: int
    at: float
    command: cmd.Command
    events: tuple[ev.Event, ...]
    erased: bool = False  # its texts are gone, so it can be applied but not decided again

    def as_configure(self) -> cmd.Configure | None:
        """If it changed the config, a command that gives the same one with nothing to work out."""
        if not isinstance(self.command, cmd.Configure | cmd.RaiseBudget):
            return None
        event = next(each for each in self.events if isinstance(each, ev.Configured))
        return cmd.Configure(CALLBOARD, event.config, event.revision, event.run_id)
