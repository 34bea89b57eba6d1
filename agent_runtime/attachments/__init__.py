"""Reads the files that users attach."""
