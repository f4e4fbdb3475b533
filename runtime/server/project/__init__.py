"""A project's state folder, and the client of the server that runs there."""
