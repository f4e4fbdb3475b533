"""What is over leaves the state for the log's archive, and comes back when a command needs it.

Both ways are commands. `Archive` takes out the ended jobs, quiet threads and idle conversations,
and the runtime stores them in the same commit. Before any other command, the runtime asks what that
`needs`, reads it, and gives it in a `Recall`. So no rule does I/O, and a replay sees the same state
as the run did. Say that the operator replies to a message from last month:

1. `needs` does not find the message, and names it.
2. The runtime finds its thread, and executes a `Recall` with that.
3. `needs` now sees the thread's job and conversation, which are recalled in turn.
4. The send is decided as it would have been last month.

The one thing that a `Recall` leaves out is a conversation's text, which no rule reads. So that is
not logged again each time that a customer comes back: the runtime supplies it afterwards.
"""
