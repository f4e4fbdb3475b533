"""The driver of any agent that speaks ACP."""
