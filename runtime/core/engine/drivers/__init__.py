"""The ways to run an operation: on a thread, on an event loop, and in virtual time."""
