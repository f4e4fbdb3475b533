"""Real processes on one board in PostgreSQL, under load, through one fault after another.

`program.py` is each process, and `trial.py` does them harm. `ledger.py` keeps books outside
callboard, and `judge.py` holds the board to them.
"""
