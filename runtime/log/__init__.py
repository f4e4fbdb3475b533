"""The durable log: its format, its file, and the journal that commits to it. Private."""
