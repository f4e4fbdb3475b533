"""Finding the spending that bought nothing, with no model."""
