"""A model's call, from its reported usage to its charge, and a model's turn."""
