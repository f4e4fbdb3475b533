"""Handlers that run an agent program: Claude Code, Codex, or any that speaks ACP."""
