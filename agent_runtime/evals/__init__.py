"""Scoring of models, retrieval and agents."""
