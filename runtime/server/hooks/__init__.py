"""Claude Code and Codex as a person starts them: their settings, hooks and transcripts. Private."""
