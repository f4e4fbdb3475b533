"""The driver of Codex."""
