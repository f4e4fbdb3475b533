"""The durable log: its format, and its place in SQLite or PostgreSQL. Private."""
