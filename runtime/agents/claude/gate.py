"""Answers Claude Code's two ways of asking whether a tool may run, with one question at most."""

from pathlib import Path

from attrs import evolve

from ..driver import Listener, Permission, ToolUse
from .connection import Frame
from .permissions import Policy, chooses_permission_mode
from .tools import tool_use


class Gate:
    def __init__(self, policy: Policy, listener: Listener) -> None:
        self._policy, self._listener = policy, listener
        self._granted: dict[str, Frame] = {}  # the arguments that the operator saw, by call

    def do_without_sandbox(self) -> None:
        self._policy = evolve(self._policy, sandbox=evolve(self._policy.sandbox, is_on=False))

    def forget(self) -> None:
        self._granted.clear()

    async def before_tool(self, hook: Frame) -> Frame:
        """The output of the PreToolUse hook, which every call passes, a subagent's too."""
        name, arguments = hook["tool_name"], hook["tool_input"]
        decision = self._decide(name, arguments, hook.get("cwd"))
        if isinstance(decision, ToolUse):
            if chooses_permission_mode(self._policy.settings):
                return {}
            decision = await self._listener.ask_permission(decision)
            if decision.granted:
                self._granted[hook["tool_use_id"]] = arguments
        output = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow" if decision.granted else "deny",
            "permissionDecisionReason": "" if decision.granted else _why(decision),
        }
        return {"hookSpecificOutput": output}

    async def can_use_tool(self, request: Frame) -> Frame:
        """It asks after the hook for a file that it guards itself, or for the user's ask rule."""
        if (permission := await self._permission(request)).granted:
            return {"behavior": "allow", "updatedInput": request["input"]}
        return {"behavior": "deny", "message": _why(permission)}

    async def _permission(self, request: Frame) -> Permission:
        name, arguments = request["tool_name"], request["input"]
        if name == "SandboxNetworkAccess":
            return Permission(False, "The sandbox has no network.")
        if self._granted.pop(request.get("tool_use_id", ""), None) == arguments:
            return Permission(True)
        decision = self._decide(name, arguments, None)
        if decision == Permission(True) and request.get("decision_reason_type") == "rule":
            decision = tool_use(name, arguments)
        if isinstance(decision, ToolUse):
            return await self._listener.ask_permission(decision)
        return decision

    def _decide(self, name: str, arguments: Frame, cwd: str | None) -> Permission | ToolUse:
        try:
            return self._policy.decide(name, arguments, Path(cwd or self._policy.settings.cwd))
        except Exception as error:  # after a hook's error, Claude Code would go on without it
            return Permission(False, f"callboard cannot check that call: {error}")


def _why(refusal: Permission) -> str:
    return refusal.reason or "Permission refused."
