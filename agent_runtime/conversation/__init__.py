"""Conversations, in memory and in the store."""
