"""Checks that keep a model on track. Most are hooks, like the user's own."""
