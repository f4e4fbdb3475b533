"""The model calls in Claude Code's and Codex's files, for run agents, hooks and transcripts.

Claude Code writes a line for each block of a reply, and an early one may undercount its output. A
call of its own, such as a compaction, is two lines: what was sent, and what came. Some releases
echo a subagent's replies in the session's own file, which may be the only record of them.

Codex writes one line for each call, and names the provider and the tier only when a thread's
settings change.
"""

import re

from attrs import define

from callboard.actors.model_call import ModelCall

from .program_files import Fields
from .usage import read_usage

# It is found in every line that a `CallReader` needs.
CALL_LINES = re.compile(
    rb'"(?:assistant|model_call|token_usage_record|session_meta|turn_context|thread_settings)"'
)


@define
class CallReader:
    """Give it one file's lines in order. Its fields are what those so far say of the next call."""

    provider: str | None = None
    model: str | None = None
    tier: str | None = None

    def read(self, line: Fields) -> ModelCall | None:
        """The call that the line records, if any."""
        match line.get("type"):
            case "assistant":
                return claude_call(line.part("message"))
            case "progress" if reply := echoed(line):
                return claude_call(reply.part("message"))
            case "attachment" if line.get("attachment", "type") == "model_call":
                self.model = line.text("attachment", "sent", "model") or self.model
                if came := line.get("attachment", "came"):
                    return claude_call(Fields(came), self.model)
            case "token_usage_record":
                return self.codex_call(line.part("payload", "usage"), line.text("payload", "model"))
            case "session_meta":
                self.provider = self.provider or line.text("payload", "model_provider")
            case "turn_context":
                self.model = line.text("payload", "model") or self.model
            case "event_msg" if line.get("payload", "thread_settings"):
                settings = line.part("payload", "thread_settings")
                self.provider = settings.text("model_provider_id") or self.provider
                self.model = settings.text("model") or self.model
                tier = settings.text("service_tier")
                self.tier = "priority" if tier == "fast" else tier  # as the API calls it
        return None

    def codex_call(self, counts: Fields, model: str | None = None) -> ModelCall:
        return read_usage(
            counts.value, provider=self.provider, model=model or self.model, tier=self.tier
        )


def claude_call(response: Fields, model: str | None = None) -> ModelCall:
    """Claude Code does not say which provider served it, so the model's name decides."""
    return read_usage(response.get("usage"), model=response.text("model") or model)


def call_id(line: Fields) -> str | None:
    """What makes a call count once: it is the same in each of its lines, and in every copy.

    A request's id is not. A side question's copy of the conversation has new ones.
    """
    line = echoed(line) or line
    return line.text("message", "id") or line.text("payload", "response_id") or line.text("uuid")


def echoed(line: Fields) -> Fields | None:
    """The line of a subagent's reply that a `progress` line of its parent's holds."""
    if line.get("type") == "progress" and line.get("data", "message", "type") == "assistant":
        return line.part("data", "message")
    return None
