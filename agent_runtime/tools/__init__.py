"""Tools: their definitions, sources, retrieval and execution."""
