"""The operations on a running board. Each is written once, and any driver can run it."""
