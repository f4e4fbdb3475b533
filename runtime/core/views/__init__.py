"""`Views`: a catalog and its bindings, made from typed functions and MCP servers."""
