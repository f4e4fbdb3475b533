"""Ready-made configs, one for each topology."""
