"""An agent's request to use a tool, as the message that the operator gets.

The console shows only the request, with buttons, if the body says no more than `question`.
"""

import re
from enum import Enum
from typing import Any, Self

from attrs import asdict, frozen

_YES = {"y", "yes", "ok", "okay", "allow", "approve", "grant"}
_FILLERS = re.compile(r"\b(please|and|it|(for )?(this|the) job|this|that)\b|[,.!;]")


class Verdict(Enum):
    NO = "no"
    YES = "yes"
    ALWAYS = "always"


def verdict_of(answer: str) -> Verdict:
    """Any word that is not understood, such as "but", makes it a refusal."""
    words = set(_FILLERS.sub(" ", answer.casefold()).split())
    if not words or words - _YES - {"always"}:
        return Verdict.NO
    return Verdict.ALWAYS if "always" in words else Verdict.YES


def refusal_in(answer: str) -> str:
    """What the model is told of an answer that is no yes."""
    return f"The operator refused, saying: {answer}"


@frozen
class PermissionRequest:
    tool: str
    summary: str
    arguments: Any
    diff: str = ""  # of an edit
    leaves_sandbox: bool = False
    always: str = ""  # in words, the rule that this answer would grant for the job

    @property
    def question(self) -> str:
        """The message's body."""
        where = "\nThis leaves the sandbox." if self.leaves_sandbox else ""
        always = f' "always" allows {self.always}, for this job.' if self.always else ""
        return f"May I use {self.tool}: {self.summary}{where}\nReply yes or no.{always}"

    def to_data(self) -> dict[str, Any]:
        return {"permission": asdict(self, recurse=False)}

    @classmethod
    def from_data(cls, data: object) -> Self | None:
        """Any session can send such data, so a field may be missing or of another type."""
        asked = data.get("permission") if isinstance(data, dict) else None
        if not isinstance(asked, dict):
            return None
        return cls(
            str(asked.get("tool")),
            str(asked.get("summary")),
            asked.get("arguments"),
            str(asked.get("diff") or ""),
            bool(asked.get("leaves_sandbox")),
            str(asked.get("always") or ""),
        )
