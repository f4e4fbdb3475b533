"""The revisions of the rules. A log says which of them decided each of its commands.

Only the latest is code. What an earlier one decided is applied as it was recorded, and is never
decided again. Opening a log for writing moves it to the latest: see `upgrades.py`.
"""

FIRST = 1
LATEST = 3
