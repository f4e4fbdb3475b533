"""A job's branch, its worktrees, and the run of its tests."""
