"""The rules. Nothing here does I/O, starts a thread, reads a clock or calls user code. Private."""
