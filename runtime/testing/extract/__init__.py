"""From one job or thread of a log to a scenario that reproduces it."""
