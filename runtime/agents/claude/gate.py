"""Answers Claude Code's two ways of asking whether a tool may run, with one question at most."""

from attrs import evolve

from ..driver import Listener, Permission, ToolUse
from .connection import Frame
from .permissions import Policy, chooses_permission_mode, seems_to_change_nothing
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
        try:
            decision = await self._hook_decision(hook)
        except Exception as error:  # after a hook's error, Claude Code would go on without it
            decision = Permission(False, f"callboard cannot check that call: {error}")
        if decision is None:
            return {}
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

    async def _hook_decision(self, hook: Frame) -> Permission | None:
        """`None` leaves it to Claude Code, which runs it or goes on to `can_use_tool`."""
        decision = self._policy.decide(hook["tool_name"], hook["tool_input"], hook.get("cwd"))
        if isinstance(decision, Permission):
            return decision
        if chooses_permission_mode(self._policy.settings) or seems_to_change_nothing(decision):
            return None
        permission = await self._listener.ask_permission(decision)
        if permission.granted:
            self._granted[hook["tool_use_id"]] = hook["tool_input"]
        return permission

    async def _permission(self, request: Frame) -> Permission:
        name, arguments = request["tool_name"], request["input"]
        if name == "SandboxNetworkAccess":
            return Permission(False, "The sandbox has no network.")
        if self._granted.pop(request.get("tool_use_id", ""), None) == arguments:
            return Permission(True)
        decision = self._policy.decide(name, arguments)
        if decision == Permission(True) and request.get("decision_reason_type") == "rule":
            decision = tool_use(name, arguments)
        if isinstance(decision, ToolUse):
            return await self._listener.ask_permission(decision)
        return decision


def _why(refusal: Permission) -> str:
    return refusal.reason or "Permission refused."
