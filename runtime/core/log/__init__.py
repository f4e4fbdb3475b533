"""The durable log: its format and its SQLite file. Private."""
