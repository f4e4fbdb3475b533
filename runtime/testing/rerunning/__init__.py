"""Runs today's handlers in step with a log, while everyone else answers from the record.

The log's commands are executed again in order, under their own numbers, so ids and races come out
as they did. Where a command was a rerun handler's, today's code is to supply it.
"""
