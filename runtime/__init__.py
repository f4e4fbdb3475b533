"""A coordination runtime for AI agent sessions."""
