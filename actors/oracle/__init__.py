"""The fragment oracle: catalog, routes and scope."""
