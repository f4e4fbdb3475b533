"""Work in a job or thread that got nowhere. `loss_tracking.py` says how it comes and goes."""

from enum import StrEnum

from attrs import define

from ..messages import Letter, Reason


class LossKind(StrEnum):
    REFUSED = "refused"  # a send that nobody took
    UNHANDLED = "unhandled"  # mail that one recipient refused, or took and did not handle
    REPLY = "reply"  # a provisional reply that was withdrawn, for the losses `behind` it
    CHILD = "child"  # a child job that failed, or that another than its starter cancelled
    REMOTE = "remote"  # something that a send caused on another node


@define
class Loss:
    kind: LossKind
    id: str  # of the message, or the child job
    sender: str
    recipient: str
    cause: str | None
    reason: Reason
    detail: str
    letter: Letter | None = None
    is_open: bool = True  # if not, someone waited for it and heard, and only a retry needs it
    behind: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()  # the ids of those that report it
    told: tuple[str, ...] = ()  # who has been handed one of them
    in_outcome: bool = False  # its sender was given the refusal, as the outcome of its send
    moved_on: bool = False  # one who knows of it has since sent something else
    made_up_by: str = ""  # in a call beside its notice's, which counts once that has finished
    debt: str | None = None  # see `Debts`

    def untell(self, alias: str) -> None:
        self.told = tuple(each for each in self.told if each != alias)
        self.made_up_by = "" if self.made_up_by == alias else self.made_up_by

    def __str__(self) -> str:
        if self.kind is LossKind.REMOTE and self.detail.startswith("Work on "):
            return self.detail  # it has crossed between nodes before, and the cause must still fit
        what = {
            LossKind.CHILD: f"The job {self.id}, which {self.sender} started, stopped",
            LossKind.REPLY: f"{self.sender} could not finish its answer to {self.cause}",
            LossKind.REMOTE: f"Work on {self.id} from {self.sender} was cut off on another node",
        }.get(self.kind, f"{self.id} from {self.sender} to {self.recipient} was not handled")
        return f"{what}: {self.detail.rstrip('.')}."
