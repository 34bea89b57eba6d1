"""A model that runs in this process, on the embedded engine."""
