"""Runs the actors for live callers: locking, time, waiting and user code. Private."""
