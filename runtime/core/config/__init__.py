"""Reads the files that people write: configs and catalogs. Private."""
