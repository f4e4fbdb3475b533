"""What runs the actors: config files, the log, the engine and the operations."""
