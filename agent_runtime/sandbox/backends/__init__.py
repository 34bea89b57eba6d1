"""Starts containers, and processes in them, with Docker or bubblewrap."""
