"""The steps that a scenario can have."""
