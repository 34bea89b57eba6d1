"""Whole jobs through this runtime and through its alternatives, on the same weights."""
