"""Tokens in, tokens out. Nothing here knows of tools or messages."""
