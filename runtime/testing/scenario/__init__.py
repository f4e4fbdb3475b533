"""Scenarios: scripted teams that run on the real runtime, under a virtual clock."""
