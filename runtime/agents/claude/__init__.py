"""The driver of Claude Code."""
