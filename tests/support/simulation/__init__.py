"""A seeded simulation of jobs: the real operations on a virtual clock, with crashes."""

from .trial import put_on_trial
from .world import simulate

__all__ = ["put_on_trial", "simulate"]
