"""Runs commands one at a time, commits them, and drives operations."""
