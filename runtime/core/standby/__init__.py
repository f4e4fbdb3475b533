"""Several processes on one log in PostgreSQL: one is active, and the others stand by.

Every process has the same engine and the same operations. `calls.py` takes a command to whichever
process decides it, and `shared_log.py` follows the log and changes roles.
"""
