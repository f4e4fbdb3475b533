"""`callboard up`: a served board, the agents of its file, and perhaps one task for them."""
