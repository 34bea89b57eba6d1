"""Runs Terminal-Bench tasks, in Harbor's format and in version 1. Start with `trial.py`."""
