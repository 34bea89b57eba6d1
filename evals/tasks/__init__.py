"""Whole tasks with deterministic scoring, for this runtime and its peers."""
