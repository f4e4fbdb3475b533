"""An agent's request to use a tool, as the message that the operator gets.

The console shows only the request, with buttons, if the body says no more than `question`.
"""

from typing import Any, Self

from attrs import asdict, frozen


@frozen
class PermissionRequest:
    tool: str
    summary: str
    arguments: Any

    @property
    def question(self) -> str:
        """The message's body."""
        return f"May I use {self.tool}: {self.summary}\nReply yes or no."

    def to_data(self) -> dict[str, Any]:
        return {"permission": asdict(self, recurse=False)}

    @classmethod
    def from_data(cls, data: object) -> Self | None:
        """Any session can send such data, so a field may be missing or of another type."""
        asked = data.get("permission") if isinstance(data, dict) else None
        if not isinstance(asked, dict):
            return None
        return cls(str(asked.get("tool")), str(asked.get("summary")), asked.get("arguments"))
